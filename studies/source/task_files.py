"""The file that a task reads: finding it beside a study, or near a results folder that has moved."""

from pathlib import Path, PurePath
from typing import Any

from ...core.files import exists, is_file

FILE_OPTION = "path"
"""The option by which any task names its file. A plug-in's may hold anything else."""


def is_absolute(path: Any) -> bool:
    return isinstance(path, str) and PurePath(path).is_absolute()


def present_path(path: Any, folder: Path) -> Any:
    """The path itself; or, if no file is there, the one that ends most like it in the folder or above it."""
    if not is_absolute(path):
        return path
    parts = PurePath(path).parts
    places = (home.joinpath(*parts[start:]) for start in range(1, len(parts)) for home in (folder, *folder.parents))
    return next(filter(is_file, map(str, (path, *places))), path)


def find_files(study: dict[str, Any], folder: Path, *, is_results: bool) -> None:
    """Point a study as written to its files. `folder` holds the study file, and may be a results folder."""

    def found(path: Any) -> Any:
        path = present_path(path, folder.resolve()) if is_results else path
        is_beside = isinstance(path, str) and is_file(folder / path) and not exists(path)
        return str(folder / path) if is_beside else path

    if FILE_OPTION in study["task"]:
        study["task"][FILE_OPTION] = found(study["task"][FILE_OPTION])
    if isinstance(swept := study["sweep"].get(f"task.{FILE_OPTION}"), list):
        swept[:] = map(found, swept)
    for part in study.get("part", {}).values():
        find_files(part, folder, is_results=is_results)
