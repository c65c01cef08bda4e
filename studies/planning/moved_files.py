"""A task's file after it has moved. A folder goes on naming it, in its study and its runs' ids, by its first path."""

import tomllib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path, PurePath
from typing import Any

from ..source.task_files import FILE_OPTION, is_absolute
from .plan import Plan
from .planned_runs import PlannedRun


def with_first_paths(plan: Plan, stored_study: Path) -> Plan:
    """Only the runs' specs keep the present paths. The ids hash the examples too, and so still tell an edited file."""
    try:
        before = _paths(tomllib.loads(stored_study.read_text(encoding="utf-8")))
    except (OSError, ValueError):  # whoever reads the manifest says what is wrong with the folder
        return plan
    gone, come = before - _paths(plan.study), _paths([run.spec.task.get(FILE_OPTION) for run in plan.runs]) - before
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
    return {value} if is_absolute(value) else set()


def _swapped(value: Any, first: Mapping[str, str]) -> Any:
    if isinstance(value, dict):
        return {key: _swapped(each, first) for key, each in value.items()}
    if isinstance(value, list):
        return [_swapped(each, first) for each in value]
    return first.get(value, value) if isinstance(value, str) else value
