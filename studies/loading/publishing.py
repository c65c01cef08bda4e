"""Writing a folder's table, findings and report from its runs' files."""

import shutil
from itertools import product
from os import PathLike

import tomli_w

from ..source.plugins import Trust
from ..store.files import DRAFTS, write_file, write_json
from ..store.folder import Folder
from ..store.manifest import read_manifest, write_manifest
from .evidence import evidence
from .results import Results
from .stored import StoredStudy


def report(path: str | PathLike[str]) -> Results:
    """Write a folder's table, findings and report again, from its stored measurements.

    Args:
        path: The results folder.

    Example:
        >>> studies.report("results/quickstart").report_path  # doctest: +SKIP
    """
    folder = Folder(path)
    read_manifest(folder)  # which refuses another folder before a lock is left in it
    with folder.exclusively():
        return publish(folder)


def publish(folder: Folder, trust: Trust | None = None) -> Results:
    """The caller holds the folder's lock."""
    from ...reports.report import Report

    stored = StoredStudy(folder, trust)
    table = stored.measurements.to_parquet(index=False)  # first, so that damaged rows cost no findings
    folder.findings_file.unlink(missing_ok=True)
    write_manifest(folder, stored.manifest)
    if not folder.study_file.exists():
        write_file(folder.study_file, tomli_w.dumps(stored.study))
    write_file(folder.path / "measurements.parquet", table)
    written = Report(evidence(stored))
    for draft in (*folder.path.glob(DRAFTS), *folder.path.glob(f"figures/{DRAFTS}")):
        draft.unlink()
    shutil.rmtree(folder.progress, ignore_errors=True)
    drawn_before = set(folder.figures())
    for name, content in written.files():
        write_file(folder.path / name, content)
    for stem, kind in product(drawn_before - set(folder.figures()), ("svg", "pdf")):
        (folder.path / "figures" / f"{stem}.{kind}").unlink(missing_ok=True)
    write_json(folder.path / "estimates.json", written.estimates())
    write_json(folder.findings_file, written.findings())
    return Results(stored)
