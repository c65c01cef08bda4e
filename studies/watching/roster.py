"""The list of a watched folder's runs, which any number of processes add to."""

import math
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from numbers import Integral, Real
from typing import Any

from ...core.errors import InputError
from ...core.files import KeptFile
from ...core.records.runs import MAIN
from ..planning.plan import Plan
from ..planning.planned_runs import PlannedRun
from ..planning.probe_requests import study_requests
from ..planning.spec import ResolvedStudy, RunSpec, hashed_id
from ..source.reading import SECTIONS
from ..store.folder import Folder
from ..store.manifest import NoStudyError, is_watched, main_entries, read_manifest, write_plan
from ..store.records import Manifest

Point = dict[str, Any]
NOTE = (
    "These runs were watched while another loop trained them. Only whoever trained them can say that the primary "
    "signals and the number of seeds were chosen before the curves were seen."
)


def point_of(condition: Mapping[str, Any] | None) -> Point:
    """A condition as a point of a sweep. A key without a section belongs to `train`."""
    if not isinstance(condition, Mapping | None):
        raise InputError(f'condition: got {condition!r}; give a dict of the settings that vary, as in {{"lr": 0.01}}')
    point = {}
    for key, value in (condition or {}).items():
        if not (found := re.fullmatch(rf"(?:({'|'.join(SECTIONS)})\.)?(\w+)", str(key))):
            raise InputError(f'condition: got the key {key!r}; use a word, such as "lr" or "model.width"')
        if isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value):
            value = int(value) if isinstance(value, Integral) else float(value)
        elif not isinstance(value, str | bool):
            raise InputError(f"condition: {key} is {value!r}; use a finite number, a word, True or False")
        point[f"{found[1] or 'train'}.{found[2]}"] = value
    return dict(sorted(point.items()))


def _order(value: Any) -> tuple[bool, Any]:
    return isinstance(value, str), value


class Roster:
    """One run's place in the folder. The manifest's order does not depend on which process came first."""

    def __init__(self, folder: Folder, study: ResolvedStudy, spec: RunSpec, point: Point) -> None:
        self._folder, self._point, self._requests = folder, point, study_requests(study)
        shared = {key: value for key, value in study["task"].items() if f"task.{key}" not in point}
        self._study = study | {"task": shared}
        place = (spec.seed, spec.regime, point)
        runs = (self._manifest() or Manifest(runs=[]))["runs"]
        held = (run["id"] for run in runs if (run["seed"], run["regime"], run["point"]) == place)
        self.spec = replace(spec, id=next(held, hashed_id([*place, str(folder.path)])))

    def _manifest(self) -> Manifest | None:
        if self._folder.is_vacant():
            return None
        with suppress(NoStudyError):
            if is_watched(manifest := read_manifest(self._folder)):
                return manifest
        raise InputError(f"out: {self._folder.path} holds something other than watched runs; name another folder")

    def peers(self) -> list[str]:
        """The ids of the other main runs of its condition. A control may differ from those in any way."""
        runs = (self._manifest() or Manifest(runs=[]))["runs"] if self.spec.regime == MAIN else []
        alike = (run["id"] for run in runs if (run["regime"], run["point"]) == (MAIN, self._point))
        return [each for each in alike if each != self.spec.id]

    @contextmanager
    def changing(self) -> Iterator[None]:
        """List the run, and keep reports out until the block ends. Findings of the runs as they were are removed."""
        folder = self._folder
        with folder.exclusively(wait=True):
            manifest = self._manifest() or Manifest(runs=[], judged=[])
            judged = manifest["judged"]
            if folder.findings_file.exists() and any(run["state"] == "done" for run in main_entries(manifest)):
                judged = manifest["looks"]
            plan = self._plan(manifest)
            if len(plan.runs) > 1 or folder.run(self.spec.id).record()["state"] == "done":
                self._check_fits(manifest, plan)
            write_plan(folder, plan.after(judged), Manifest(judged=judged))
            yield

    def _plan(self, manifest: Manifest) -> Plan:
        runs = [PlannedRun(self.spec, self._point, self._requests)]
        for each in manifest["runs"]:
            if each["id"] == self.spec.id or not self._folder.run(each["id"]).path.exists():  # its user deleted it
                continue
            if each["point"].keys() != self._point.keys():
                had, has = (", ".join(point) or "nothing" for point in (each["point"], self._point))
                raise InputError(
                    f"condition: the runs in {self._folder.path} set {had}, and this one {has}; match them"
                )
            spec = replace(self.spec, id=each["id"], seed=each["seed"], regime=each["regime"])
            runs.append(PlannedRun(spec, each["point"], self._requests))
        runs.sort(key=lambda run: (*map(_order, run.point.values()), run.spec.seed, run.spec.regime))
        runs.sort(key=lambda run: run.spec.regime != MAIN)
        sweep = {key: sorted({run.point[key] for run in runs}, key=_order) for key in self._point}
        return Plan(self._folder.path.name, self._study | {"sweep": sweep}, runs, None, [], remarks=[NOTE])

    def _check_fits(self, manifest: Manifest, plan: Plan) -> None:
        held, wanted = _settings(manifest["study"]), _settings(self._study)
        if isinstance(self._study["task"].get("path"), KeptFile):  # each seed may have its own split of the tensors
            held["task.path"] = wanted["task.path"]
        held |= {f"the code of {name}": each["digest"] for name, each in manifest["plugins"].items()}
        wanted |= {f"the code of {each}": each.digest for each in plan.plugins}
        for key in (key for key in wanted if key in held and held[key] != wanted[key]):
            also = f', or add "{key}" to every run\'s condition' * key.startswith("task.")
            raise InputError(
                f"{key}: the runs in {self._folder.path} have {held[key]!r}, and this one has {wanted[key]!r}; "
                f"keep that, or name another folder{also}"
            )


def _settings(study: ResolvedStudy) -> dict[str, Any]:
    tables = {"task": study["task"], "train": study["train"], **{f"probe.{n}": t for n, t in study["probe"].items()}}
    settings = {f"{table}.{key}": value for table, options in tables.items() for key, value in options.items()}
    return settings | {"probes": sorted(study["probes"]), "primary": sorted(study["primary"])}
