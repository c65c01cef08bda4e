"""The file that a task reads: finding it beside a study, or near a results folder that has moved."""

import tomllib
from collections.abc import Mapping
from pathlib import Path, PurePath
from typing import Any

from ...core.files import KEPT_NAME, KeptFile, exists, is_file

FILE_OPTION = "path"
"""The option by which any task names its file. A plug-in's may hold anything else."""


def spelt_out(table: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """`[task]`, or dotted keys, with a name and a file in the place of a task from `tasks.from_tensors`."""
    task: Any = table.get(f"{prefix}name")
    if not hasattr(task, "as_section"):
        return dict(table)
    own = {prefix + key: value for key, value in task.as_section().items()}
    return own | {key: value for key, value in table.items() if value is not task}


def _is_absolute(path: Any) -> bool:
    return isinstance(path, str) and PurePath(path).is_absolute()


def present_path(path: Any, folder: Path) -> Any:
    """The path itself; or, if no file is there, the one that ends most like it in the folder or above it."""
    if isinstance(path, str) and KEPT_NAME.fullmatch(path) and not isinstance(path, KeptFile):
        return str(folder / path)
    if not _is_absolute(path):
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


def first_paths(stored_study: Path, study: Mapping[str, Any], used: list[Any]) -> dict[str, str]:
    """For each of the `used` paths whose file has moved, the path by which a folder's study names it."""
    try:
        before = _paths(tomllib.loads(stored_study.read_text(encoding="utf-8")))
    except (OSError, ValueError):  # whoever reads the manifest says what is wrong with the folder
        return {}
    gone, come = before - _paths(study), _paths(used) - before
    first = {}
    for path in come:
        old, new = ([each for each in paths if PurePath(each).name == PurePath(path).name] for paths in (gone, come))
        if len(old) == len(new) == 1:
            first[path] = old[0]
    return first


def _paths(value: Any) -> set[str]:
    """The absolute paths at any depth."""
    if isinstance(value, dict | list):
        return set().union(*map(_paths, value.values() if isinstance(value, dict) else value))
    return {value} if _is_absolute(value) else set()


def with_paths(value: Any, first: Mapping[str, str]) -> Any:
    if isinstance(value, dict):
        return {key: with_paths(each, first) for key, each in value.items()}
    if isinstance(value, list):
        return [with_paths(each, first) for each in value]
    return first.get(value, value) if isinstance(value, str) else value
