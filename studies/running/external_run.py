"""One run that was trained elsewhere: its models, loaded and measured one at a time."""

import hashlib
from collections.abc import Mapping
from dataclasses import asdict, replace
from time import perf_counter
from typing import Any, NoReturn

import torch

from ...core.errors import InputError
from ...core.options import parse_options
from ...core.plugins.plugin import blaming
from ...models.architecture import Architecture
from ...models.editing import frozen
from ...models.own.foreign import Foreign
from ...models.training.schedule import TrainOptions
from ...probes import ALWAYS_MEASURED, PROBES
from ...probes.checkpoint import of_model
from ...probes.recorder import Recording
from ..planning.plan import PlannedRun, check_primary, checked_signals
from ..planning.planned_runs import hashed_id
from ..planning.probe_requests import study_requests
from ..planning.regimes import MAIN
from ..planning.spec import ELSEWHERE, RunSpec, create_task, digests
from ..store.files import json_text
from ..store.folder import FORMAT, Folder
from ..store.records import environment
from ..store.run_files import RunFiles

Models = Mapping[int, Any]
"""By step: a hooked model, or a function that loads one."""

CLEAR_OF_FLOOR = 0.1  # in training accuracy; a trained model that scores less has not seen these examples


class _Sites(Architecture):
    """What the probes ask of an architecture, read off a run's first model."""

    def __init__(self, seen: Foreign, edited: bool) -> None:
        self.task, self.sites = seen.task, seen.sites
        self.editable = seen.editor().sites if edited else ()

    def build(self, weights: Any) -> NoReturn:
        raise NotImplementedError("only the user can build these models")

    initial_weights = build  # type: ignore[assignment]


class ExternalRun:
    def __init__(self, study: dict[str, Any], regime: str, seed: int, task_seed: int | None, models: Models) -> None:
        self.name = f"seed {seed}" if regime == MAIN else f"{regime}, seed {seed}"
        self._models, self._steps = models, sorted(map(int, models))
        self._requests, self._primary = study_requests(study), study["primary"]
        train = study["train"] | {"steps": self._steps[-1], "checkpoints": self._steps, "tuned": False}
        self._training = parse_options(TrainOptions, train, "train")
        if absent := set(self._training.stored_steps()) - set(self._steps):
            raise InputError(f"train.keep: {self.name} has no step {min(absent)}; list only steps that every run has")
        task = create_task(study["task"], seed if task_seed is None else task_seed)
        sections = study["task"], {"name": ELSEWHERE}, self._training.model_dump()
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
        self._recording.seconds = perf_counter() - began

    def _measure(self, step: int) -> None:
        where = f"checkpoints: {self.name}, step {step}"
        with blaming(where):
            model = self._models[step]
            model = model() if callable(model) and not isinstance(model, torch.nn.Module) else model
        seen = Foreign(model, self._task, where)
        with frozen(model, weights=self._edits):
            if not step:
                self._begin(seen)
            if seen.sites != self._sites.sites:
                raise InputError(f"{where}: its hooks differ from those of step 0; give one kind of model for a run")
            try:
                stored = step in self._training.stored_steps()
                self._recording.add(step, of_model(self._recording.examples, seen, stored=stored))
            except FloatingPointError:
                raise InputError(f"{where}: its logits are not finite; leave out the steps after it diverged") from None
        digest = hashlib.sha256()
        for weight in model.parameters():
            digest.update(weight.detach().cpu().flatten().view(torch.uint8).numpy())
        self.weights.append(digest.hexdigest())

    @property
    def _edits(self) -> bool:
        return any(PROBES.load(request.name).edits for request in self._requests)

    def _begin(self, seen: Foreign) -> None:
        self._sites = _Sites(seen, self._edits)
        signals = checked_signals(self._requests, self._sites, self._training)
        check_primary(self._primary if self._spec.regime == MAIN else [], sorted(signals))
        self._recording = Recording(self._spec, self._sites, self._requests)

    def misfit(self) -> str | None:
        """A warning, since a model that was trained on other token ids gives a report that looks like any other."""
        best = max(row.value for row in self._recording.rows(ALWAYS_MEASURED) if row.metric == "train_accuracy")
        if self._spec.regime != MAIN or best >= min(self._audit["floor"] + CLEAR_OF_FLOOR, 1):
            return None
        return (
            f"The training accuracy of {self.name} never passes {best:.2f}, where a shortcut scores "
            f"{self._audit['floor']:.2f}. Was it trained on other tokens, labels or another seed than the task's?"
        )

    def planned(self) -> PlannedRun:
        sizes = len(self._task.heldout), self._task.n_classes, len(self._sites.sites)
        return PlannedRun(self._spec, {}, 0, *sizes, (), None, self._requests)

    def write(self, results: Folder) -> None:
        files = RunFiles(results.run(self._spec.id))
        files.write(files.folder.audit_file, json_text(self._audit).encode())
        files.write(files.folder.words_file, json_text(self._words).encode())
        record = {"format": FORMAT, "spec": asdict(self._spec), "state": "done"} | environment()
        record |= {"seconds": round(self._recording.seconds, 3), "stored_steps": self._training.stored_steps()}
        record |= {"sites": self._sites.sites, "should_fail": self._spec.regime != MAIN}
        files.commit(record | {"probes": self._recording.write(files)})
