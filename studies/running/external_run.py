"""One run that was trained elsewhere: its models, loaded and measured one at a time."""

import hashlib
from collections.abc import Mapping
from dataclasses import asdict, replace
from time import perf_counter
from typing import Any

import torch

from ...core.errors import InputError
from ...core.options import parse_options
from ...core.plugins.plugin import blaming
from ...core.records.runs import MAIN
from ...models.own.user_model import UserModel
from ...models.training.schedule import TrainOptions
from ...probes import ALWAYS_MEASURED
from ...probes.recorder import DivergedError
from ..planning.plan import check_primary, checked_signals
from ..planning.planned_runs import PlannedRun, hashed_id
from ..planning.probe_requests import recorder_for, study_requests
from ..planning.spec import ResolvedStudy, RunSpec, create_task, digests
from ..store.folder import Folder
from ..store.records import RunRecord
from ..store.run_files import RunFiles
from ..store.writing import write_probes, write_record

Models = Mapping[int, Any]
"""By step: a hooked model, or a function that loads one."""

CLEAR_OF_FLOOR = 0.1  # in training accuracy; a trained model that scores less has not seen these examples


class ExternalRun:
    def __init__(self, study: ResolvedStudy, regime: str, seed: int, task_seed: int | None, models: Models) -> None:
        self.name = f"seed {seed}" if regime == MAIN else f"{regime}, seed {seed}"
        self._models, self._steps = models, sorted(map(int, models))
        self._requests, self._primary = study_requests(study), study["primary"]
        train = study["train"] | {"steps": self._steps[-1], "checkpoints": self._steps, "tuned": False}
        self._training = parse_options(TrainOptions, train, "train")
        if absent := set(self._training.stored_steps()) - set(self._steps):
            raise InputError(f"train.keep: {self.name} has no step {min(absent)}; list only steps that every run has")
        task = create_task(study["task"], seed if task_seed is None else task_seed)
        sections = study["task"], study["model"], self._training.model_dump()
        seeded_by = None if task_seed is None else task.seed
        self._spec = RunSpec("", seed, regime, *sections, task.fingerprint(), digests(study["task"]), seeded_by)
        self._task, self._audit, self._words = self._spec.trained_task(), task.audit(), task.words()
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
        self._spec = replace(self._spec, id=hashed_id([asdict(self._spec), self.weights]))
        self._seconds = perf_counter() - began

    def _measure(self, step: int) -> None:
        where = f"checkpoints: {self.name}, step {step}"
        with blaming(where):
            model = self._models[step]
            model = model() if callable(model) and not isinstance(model, torch.nn.Module) else model
        seen = UserModel(model, self._task, where)
        if not step:
            self._begin(seen)
        if seen.sites != self._sites:
            raise InputError(f"{where}: its hooks differ from those of step 0; give one kind of model for a run")
        try:
            self._recorder.observe(step, seen)
        except DivergedError:
            raise InputError(f"{where}: its logits are not finite; leave out the steps after it diverged") from None
        digest = hashlib.sha256()
        for weight in model.parameters():
            digest.update(weight.detach().cpu().flatten().view(torch.uint8).numpy())
        self.weights.append(digest.hexdigest())

    def _begin(self, seen: UserModel) -> None:
        signals = checked_signals(self._requests, seen, self._training)
        check_primary(self._primary if self._spec.regime == MAIN else [], sorted(signals))
        self._sites, self._recorder = seen.sites, recorder_for(self._spec, seen, self._requests)

    def misfit(self) -> str | None:
        """A warning, since a model that was trained on other token ids gives a report that looks like any other."""
        best = max(row.value for _, row in self._recorder.rows[ALWAYS_MEASURED] if row.metric == "train_accuracy")
        if self._spec.regime != MAIN or best >= min(self._audit["floor"] + CLEAR_OF_FLOOR, 1):
            return None
        return (
            f"The training accuracy of {self.name} never passes {best:.2f}, where a shortcut scores "
            f"{self._audit['floor']:.2f}. Was it trained on other tokens, labels or another seed than the task's?"
        )

    def planned(self) -> PlannedRun:
        return PlannedRun(self._spec, {}, self._requests)

    def write(self, results: Folder) -> None:
        files = RunFiles(results.run(self._spec.id))
        files.write_json(files.folder.audit_file, self._audit)
        files.write_json(files.folder.words_file, self._words)
        done = RunRecord(state="done", stored_steps=self._training.stored_steps(), sites=list(self._sites))
        done |= {
            "should_fail": self._spec.regime != MAIN,
            "probes": write_probes(files, self._recorder, self._requests),
        }
        write_record(files, self._spec, self._seconds, done)
