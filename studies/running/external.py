"""Checkpoints that were trained elsewhere, taken through the probes into an ordinary results folder."""

import hashlib
import shutil
import warnings
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from numbers import Integral
from os import PathLike
from pathlib import Path
from time import perf_counter
from typing import Any

import torch

from ...core.errors import InputError
from ...core.options import parse_options
from ...core.plugins.plugin import blaming, short_traceback
from ...core.records.runs import MAIN, Look
from ...models.own.user_model import UserModel
from ...models.training.schedule import MAX_CHECKPOINTS, TrainOptions
from ...probes.recorder import DivergedError
from ..loading.results import Results, publish
from ..planning.plan import Plan, check_primary, checked_signals
from ..planning.planned_runs import PlannedRun, hashed_id
from ..planning.probe_requests import recorder_for, study_requests
from ..planning.spec import (
    EXTERNAL_MODEL,
    ResolvedStudy,
    RunSpec,
    create_task,
    digests,
    is_external,
    without_newer_defaults,
)
from ..planning.study_file import StudyFile, resolve
from ..source.plugins import Trust
from ..source.reading import StudySource, read_study, study_name
from ..store.folder import Folder
from ..store.manifest import NoStudyError, read_manifest, write_plan
from ..store.records import RunRecord
from ..store.run_files import RunFiles
from .jobs import write_probes
from .workers import progress_console

Models = Mapping[int, Any]
"""By step: a hooked model, or a function that loads one."""
Checkpoints = Mapping[int, Models]

KEYS = ("task", "probes", "probe", "primary", "train", "looks")
TRAIN_KEYS = ("keep", "cooldown")
NOTE = (
    "These models were trained elsewhere, and this folder does not hold their weights. Only whoever trained them "
    "can say that the primary signals were named before training."
)


@short_traceback
def analyse(
    study: StudySource,
    checkpoints: Checkpoints,
    out: str | PathLike[str],
    *,
    controls: Mapping[str, Checkpoints] | None = None,
    task_seed: int | None = None,
    quiet: bool = False,
) -> Results:
    """Probe checkpoints that were trained elsewhere, and write the report.

    Args:
        study: A study file or a dict, with the task and the probes.
        checkpoints: `{seed: {step: model}}`. In a model's place may stand a function that loads it, to save memory.
        out: The results folder. An earlier analysis in it is replaced.
        controls: By name, the checkpoints of runs that should not generalise.
        task_seed: The task's seed, where all runs share one split. By default each has its own seed's.
        quiet: Print no progress.

    Example:
        >>> studies.analyse({"task": {"name": "fixed"}}, {0: {0: untrained, 900: trained}}, "mine")  # doctest: +SKIP
    """
    folder, console = Folder(out), progress_console(quiet)
    by_regime = _checked_regimes(checkpoints, {} if controls is None else controls)
    resolved, written_looks = _resolved(study)
    _replaced_runs(folder)
    runs: list[ExternalRun] = []
    with folder.exclusively():
        for regime, by_seed in by_regime.items():
            for seed, models in by_seed.items():
                run = ExternalRun(resolved, regime, int(seed), task_seed, models)
                console.print(f"Measuring {len(models)} checkpoints of {run.name}")
                run.measure()
                if twin := next((each for each in runs if each.weights == run.weights), None):
                    raise InputError(f"checkpoints: {run.name} has the weights of {twin.name}; give each run its own")
                runs.append(run)
        name = folder.path.name if isinstance(study, Mapping) else study_name(study)
        listed = [PlannedRun(run.spec, {}, study_requests(resolved)) for run in runs]
        earlier = _replaced_runs(folder)
        looks = max(read_manifest(folder)["looks"] if earlier else [], written_looks, key=len)
        planned = Plan(name, resolved, listed, None, [], remarks=[NOTE]).after(looks)
        if not earlier:
            write_plan(folder, planned)  # which marks a new folder as ours
        for run in runs:
            run.write(folder)
        if earlier:
            write_plan(folder, planned)  # only now, so that the earlier analysis stays whole until this one is
        for path in {*earlier} - {folder.run(run.spec.id).path for run in planned.runs}:
            shutil.rmtree(path)
        console.print("Writing the report")
        results = publish(folder, Trust(planned.plugins))
    for finding in (each for each in results.findings if each.get("warning")):
        warnings.warn(finding["summary"], stacklevel=3)
    return results


def _checked_regimes(checkpoints: Checkpoints, controls: Mapping[str, Checkpoints]) -> dict[str, Checkpoints]:
    if not isinstance(controls, Mapping) or not all(isinstance(name, str) and name != MAIN for name in controls):
        raise InputError('controls: give {name: {seed: {step: model}}}, with names such as "random-labels"')
    by_regime = {MAIN: checkpoints, **controls}
    for regime, by_seed in by_regime.items():
        key = "checkpoints" if regime == MAIN else f"controls[{regime!r}]"
        if not (isinstance(by_seed, Mapping) and by_seed and all(isinstance(m, Mapping) for m in by_seed.values())):
            raise InputError(f"{key}: it has another form; give {{seed: {{step: model}}}}, with one seed or more")
        for seed, models in by_seed.items():
            for what, number, most in (("seed", seed, 2**32 - 1), *(("step", step, 10**8) for step in models)):
                if not isinstance(number, Integral) or isinstance(number, bool) or not 0 <= int(number) <= most:
                    raise InputError(f"{key}: got the {what} {number!r}; use a whole number from 0 to {most:,}")
            if not 2 <= len(models) <= MAX_CHECKPOINTS:
                raise InputError(f"{key}: seed {seed} has {len(models)} steps; give from 2 to {MAX_CHECKPOINTS}")
    return by_regime


def _resolved(source: StudySource) -> tuple[ResolvedStudy, list[Look]]:
    written = read_study(source, {})
    if is_external(written["model"]):  # the study.toml of an earlier analysis
        written["model"] = {}
    if str(written.get("seeds")) == "auto":
        raise InputError('seeds: "auto" trains more seeds, and these checkpoints are trained elsewhere; remove it')
    unused = [key for key, value in written.items() if key not in KEYS and value != {}]
    for key in unused + [f"train.{key}" for key in written["train"] if key not in TRAIN_KEYS]:
        raise InputError(f"{key}: it has no effect on checkpoints that are already trained; remove it")
    train = {"keep": 10, "cooldown": 0.0} | written["train"]
    parsed = parse_options(StudyFile, written | {"train": {}})
    study, _ = resolve(parsed)
    kept = ResolvedStudy(task=study["task"], probes=study["probes"], probe=study["probe"], primary=study["primary"])
    return kept | {"train": train, "model": dict(EXTERNAL_MODEL), "sweep": {}}, parsed.earlier_looks


def _replaced_runs(folder: Folder) -> list[Path]:
    """The run folders of an earlier analysis. A folder that holds anything else is refused."""
    if folder.is_vacant():
        return []
    with suppress(NoStudyError):
        manifest = read_manifest(folder)
        if is_external(manifest["study"]["model"]):
            listed = {run["id"] for run in manifest["runs"]}
            return [path for path in folder.path.glob("runs/*") if path.name in listed]
    raise InputError(f"out: {folder.path} holds something other than an analysis; name a new or empty folder")


class ExternalRun:
    def __init__(self, study: ResolvedStudy, regime: str, seed: int, task_seed: int | None, models: Models) -> None:
        self.name = f"seed {seed}" if regime == MAIN else f"{regime}, seed {seed}"
        self._models, self._steps = models, sorted(map(int, models))
        self._requests, self._primary = study_requests(study), study["primary"]
        train = study["train"] | {"steps": self._steps[-1], "checkpoints": self._steps, "tuned": False}
        self._training = parse_options(TrainOptions, train, "train")
        if absent := set(self._training.stored_steps()) - {0, *self._steps}:
            raise InputError(f"train.keep: {self.name} has no step {min(absent)}; list only steps that every run has")
        task = create_task(study["task"], seed if task_seed is None else task_seed)
        sections, train = (study["task"], study["model"]), without_newer_defaults(self._training.model_dump())
        seeded_by = None if task_seed is None else task.seed
        self.spec = RunSpec("", seed, regime, *sections, train, task.fingerprint(), digests(*sections), seeded_by)
        self._task, self._audit, self._words = self.spec.trained_task(), task.audit(), task.words()
        self.weights: list[str] = []
        """A hash of each checkpoint."""

    def measure(self) -> None:
        began = perf_counter()
        for step in self._steps:
            self._measure(step)
        if self.weights[0] == self.weights[-1]:
            raise InputError(
                f"checkpoints: {self.name} has the same weights at its first and last step; give a copy of the model "
                "for each step, and bind a loader's step with functools.partial"
            )
        self.spec = replace(self.spec, id=hashed_id([asdict(self.spec), self.weights]))
        self._seconds = perf_counter() - began

    def _measure(self, step: int) -> None:
        where = f"checkpoints: {self.name}, step {step}"
        with blaming(where):
            model = self._models[step]
            model = model() if callable(model) and not isinstance(model, torch.nn.Module) else model
        seen = UserModel(model, self._task, where)
        if step == self._steps[0]:
            signals = checked_signals(self._requests, seen, self._training)
            check_primary(self._primary if self.spec.regime == MAIN else [], sorted(signals))
            self._sites, self._recorder = seen.sites, recorder_for(self.spec, seen, self._requests)
        if seen.sites != self._sites:
            raise InputError(
                f"{where}: its hooks differ from those of the first step; give one kind of model for a run"
            )
        try:
            self._recorder.observe(step, seen)
        except DivergedError:
            raise InputError(f"{where}: its logits are not finite; leave out the steps after it diverged") from None
        digest = hashlib.sha256()
        for weight in model.parameters():
            digest.update(weight.detach().cpu().flatten().view(torch.uint8).numpy())
        self.weights.append(digest.hexdigest())

    def write(self, results: Folder) -> None:
        files = RunFiles(results.run(self.spec.id))
        files.write_json(files.folder.audit_file, self._audit)
        files.write_json(files.folder.words_file, self._words)
        stored = [step for step in self._training.stored_steps() if step in self._steps]
        done = RunRecord(state="done", stored_steps=stored, sites=list(self._sites))
        done["weights"] = dict(zip(map(str, self._steps), self.weights, strict=True))
        done |= {"should_fail": self.spec.regime != MAIN, "probes": write_probes(files, self._recorder, self._requests)}
        files.write_record(self.spec, self._seconds, done)
