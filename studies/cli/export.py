"""The body of `reachlens export`."""

from pathlib import Path

import typer

from ... import studies
from ...core.phrases import count


def write_tables(directory: Path, format: str, out: Path | None) -> None:
    for path in studies.export(directory, format, out):
        typer.echo(path)
    results = studies.load(directory)
    if missing := len(results.failed) + len(results.pending):
        typer.echo(f"left out: {count(missing, 'run')} that failed or did not finish", err=True)
