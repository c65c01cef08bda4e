"""Writing a folder's tables for a paper, and never over a file that is someone else's."""

import hashlib
import json
import os
from collections.abc import Mapping
from os import PathLike
from pathlib import Path

from ...core.errors import InputError, suggest
from ...core.files import absolute
from ...reports.export import latex, spreadsheet
from ...reports.report import Report
from ..store.files import write_file, write_json
from ..store.folder import Folder
from ..store.manifest import read_manifest
from .evidence import evidence
from .stored import StoredStudy

FORMATS = {"csv": spreadsheet.files, "latex": latex.files}
RECORD = ".reachlens-export.json"
"""The hashes of what was written. A file with another hash is the user's, or has their edits."""


def export(path: str | PathLike[str], format: str = "csv", out: str | PathLike[str] | None = None) -> list[Path]:
    """Write a folder's findings, flips and curves as three tables, and return their paths.

    All three are computed from the stored measurements of the finished runs, so they agree with each other.

    Args:
        path: The results folder.
        format: "csv", or "latex" for booktabs tables.
        out: The folder to write to; by default `export` in the results folder.

    Example:
        >>> findings, flips, curves = studies.export("results/quickstart", "latex", "paper/tables")  # doctest: +SKIP
    """
    if format not in list(FORMATS):
        raise InputError(f"format: unknown format {format!r}; {suggest(str(format), FORMATS)}")
    folder = Folder(path)
    read_manifest(folder)  # which refuses another folder before a lock is left in it
    target = folder.path / "export" if out is None else Path(os.path.realpath(absolute(out)))
    if out is None:
        folder.check_link(target)
    _check_writable(target)
    with folder.exclusively() if target.is_relative_to(folder.path) else folder.unchanging():
        found = evidence(StoredStudy(folder))
        files = dict(FORMATS[format](found, Report(found).findings()))
        _write_own(target, files)
    return [target / name for name in files]


def _check_writable(target: Path) -> None:
    nearest = next(each for each in (target, *target.parents) if os.path.lexists(each))
    if not nearest.is_dir():
        raise InputError(f"{nearest}: it is no folder; name another with --out")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(f"{nearest}: cannot write there; name another folder with --out")


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _recorded(target: Path) -> dict[str, list[str]]:
    try:
        return {name: list(hashes) for name, hashes in json.loads((target / RECORD).read_bytes()).items()}
    except (FileNotFoundError, ValueError, AttributeError, TypeError):
        return {}


def _write_own(target: Path, files: Mapping[str, bytes]) -> None:
    record = _recorded(target)
    for name, content in files.items():
        file, new = target / name, _hash(content)
        old = _hash(file.read_bytes()) if file.is_file() and not file.is_symlink() else None
        if os.path.lexists(file) and (old is None or old not in (new, *record.get(name, ()))):
            raise InputError(f"{file}: it is not as an export left it; move it, or name another folder with --out")
        record[name] = sorted({old or new, new})  # both, in case this command is interrupted
    write_json(target / RECORD, record)
    for name, content in files.items():
        write_file(target / name, content)
