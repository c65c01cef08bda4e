"""Writing a folder's table, findings and report from its runs' files."""

import re
import shutil
from itertools import product
from os import PathLike
from pathlib import Path

import tomli_w

from ..store.files import DRAFTS, write_file, write_json
from ..store.folder import Folder
from ..store.manifest import read_manifest, write_manifest
from ..source.plugins import Trust
from .results import Results


def report(path: str | PathLike[str]) -> Results:
    """Write a folder's table, findings and report again, from its stored measurements."""
    folder = Folder(Path(path).resolve())
    read_manifest(folder)
    with folder.exclusively():
        return publish(folder)


def _figures(folder: Folder) -> set[str]:
    """The stems of the figures that the stored report shows. Any other file beside them is the user's."""
    page = folder.path / "report.md"
    text = page.read_text(encoding="utf-8", errors="replace") if page.exists() else ""
    return set(re.findall(r"\(figures/([a-z0-9.-]+)\.svg\)", text))


def publish(folder: Folder, trust: Trust | None = None) -> Results:
    """The caller holds the folder's lock."""
    from ...reports.report import Report

    results = Results(folder.path, trust)
    table = results.measurements.to_parquet(index=False)  # first, so that damaged rows cost no findings
    folder.findings_file.unlink(missing_ok=True)
    write_manifest(folder, results._manifest)
    if not folder.study_file.exists():
        write_file(folder.study_file, tomli_w.dumps(results.study))
    write_file(folder.path / "measurements.parquet", table)
    written = Report(results._evidence())
    for draft in (*folder.path.glob(DRAFTS), *folder.path.glob(f"figures/{DRAFTS}")):
        draft.unlink()
    shutil.rmtree(folder.progress, ignore_errors=True)
    drawn_before = _figures(folder)
    for name, content in written.files():
        write_file(folder.path / name, content)
    for stem, kind in product(drawn_before - _figures(folder), ("svg", "pdf")):
        (folder.path / "figures" / f"{stem}.{kind}").unlink(missing_ok=True)
    write_json(folder.findings_file, written.findings())
    return results
