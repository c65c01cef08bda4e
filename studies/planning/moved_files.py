"""A task's file after it has moved. A folder goes on naming it, in its study and its runs' ids, by its first path."""

from __future__ import annotations

import tomllib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Any

from ...core.files import is_file
from ..store.folder import Folder

if TYPE_CHECKING:
    from ..planning.plan import Plan, PlannedRun


def present_path(path: Any, folder: Path) -> Any:
    """The path itself; or, if no file is there, the one that ends most like it in the folder or above it."""
    if not (isinstance(path, str) and PurePath(path).is_absolute()):  # a plug-in's `path` may be anything
        return path
    parts = PurePath(path).parts
    places = (home.joinpath(*parts[start:]) for start in range(1, len(parts)) for home in (folder, *folder.parents))
    return next(filter(is_file, map(str, (path, *places))), path)


def with_first_paths(plan: Plan, folder: Folder) -> Plan:
    """Only the runs' specs keep the present paths. The ids hash the examples too, and so still tell an edited file."""
    try:
        before = _paths(tomllib.loads(folder.study_file.read_text(encoding="utf-8")))
    except (OSError, ValueError):  # whoever reads the manifest says what is wrong with the folder
        return plan
    gone, come = before - _paths(plan.study), _paths([run.spec.task.get("path") for run in plan.runs]) - before
    first = {}
    for path in come:
        old, new = ([each for each in paths if PurePath(each).name == PurePath(path).name] for paths in (gone, come))
        if len(old) == len(new) == 1:
            first[path] = old[0]
    if not first:
        return plan
    return replace(plan, study=_swapped(plan.study, first), runs=[_renamed(run, first) for run in plan.runs])


def _renamed(run: PlannedRun, first: Mapping[str, str]) -> PlannedRun:
    renamed = run.identified_by(_swapped(run.identity, first))
    return replace(renamed, point=_swapped(run.point, first), shared=_swapped(run.shared, first))


def _paths(value: Any) -> set[str]:
    """The absolute paths at any depth."""
    if isinstance(value, dict | list):
        return set().union(*map(_paths, value.values() if isinstance(value, dict) else value))
    return {value} if isinstance(value, str) and PurePath(value).is_absolute() else set()


def _swapped(value: Any, first: Mapping[str, str]) -> Any:
    if isinstance(value, dict):
        return {key: _swapped(each, first) for key, each in value.items()}
    if isinstance(value, list):
        return [_swapped(each, first) for each in value]
    return first.get(value, value) if isinstance(value, str) else value
