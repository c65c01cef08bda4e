"""The runs of an experiment that has been checked, each with its id."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from ...core.errors import InputError
from ...core.records.runs import MAIN
from ...models.architecture import Architecture
from ...models.training.schedule import LATER_KEY, RETENTION_KEYS, TrainOptions
from ...probes.checkpoint import chunk_size
from ..source.reading import SECTIONS
from .probe_requests import ProbeRequest
from .spec import ResolvedStudy, RunSpec, control_seeds, create_task, digests
from .study_file import Settings

NOT_FIRST = (*RETENTION_KEYS, "checkpoints", "keep", "spacing", "transplant_step")
"""The keys of `[train]` that leave a main run's first stage as it is."""


@dataclass(frozen=True)
class PlannedRun:
    spec: RunSpec
    point: dict[str, Any]
    probes: tuple[ProbeRequest, ...]
    n_weights: int = 0
    n_heldout: int = 0
    n_classes: int = 0
    n_sites: int = 0
    shape: tuple[int, ...] = ()
    """The sizes of its task, which runs must share to be stacked."""
    untuned_because: str | None = None
    shared: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Its point in each later part that asks for the same run."""
    stackable: bool = True
    first_stage: str = ""
    """An id that is the same for runs whose weights are, until their first stage ends."""
    identity: list[Any] = field(default_factory=list, compare=False)
    """What its id is the hash of."""
    width: int = 0
    training_floats: int = 0
    """The activations of a step, at its largest batch."""
    probing_floats: int = 0
    """Those of one layer, on the examples that probes run at once."""

    @property
    def is_tuned(self) -> bool:
        return self.spec.train["tuned"] and not self.untuned_because

    def identified_by(self, identity: list[Any]) -> "PlannedRun":
        return replace(self, spec=replace(self.spec, id=hashed_id(identity)), identity=identity)

    def shared_with(self, part: str, other: "PlannedRun") -> "PlannedRun":
        """It takes the probes that it lacks. One that both list keeps the options of the first."""
        more = [each for each in other.probes if each.name not in {own.name for own in self.probes}]
        return replace(self, probes=(*self.probes, *more), shared=self.shared | {part: other.point})


class SweepPoint:
    """What the runs at one point of a sweep share. It keeps no task, since a sweep may have thousands."""

    def __init__(
        self,
        settings: Settings,
        values: dict[str, Any],
        architecture: Architecture,
        training: TrainOptions,
        probes: tuple[ProbeRequest, ...],
    ) -> None:
        self.settings, self.values, self._training, task = settings, values, training, architecture.task
        batch, execution = max(stage.batch_size for stage in training.stages), training.execution
        self._planned = partial(
            PlannedRun,
            point=values,
            n_weights=architecture.n_weights(),
            n_heldout=len(task.heldout),
            n_classes=task.n_classes,
            n_sites=len(architecture.sites),
            shape=(task.n_tokens, task.n_classes, task.readout, *map(len, task.alphabets)),
            untuned_because=architecture.untuned_because(),
            probes=probes,
            stackable=architecture.stackable,
            width=architecture.width,
            training_floats=max(len(architecture.sites) - 1, 0) * architecture.layer_floats(batch, execution),
            probing_floats=architecture.layer_floats(chunk_size(len(task.alphabets)), execution),
        )

    def run(self, seed: int, regime: str, data: str) -> PlannedRun:
        task, model = self.settings.section("task"), self.settings.section("model")
        # Settings at their defaults stay out of the hash, so that a release can add an option and keep the ids.
        identity = [[self.settings.section(section, defaults=False) for section in SECTIONS], seed, regime, data]
        identity += [plugins] if (plugins := digests(task, model)) else []
        spec = RunSpec(hashed_id(identity), seed, regime, task, model, self._training.model_dump(), data, plugins)
        return self._planned(spec, first_stage=_first_stage(spec), identity=identity)


def enumerate_runs(study: ResolvedStudy, points: Sequence[SweepPoint], amount: str | None) -> list[PlannedRun]:
    """The main runs of a resolved study, and then its controls, which run where the swept `amount` is highest."""
    runs, controls, controlled = [], [], set(control_seeds(study))
    fingerprints: dict[tuple[str, int], str] = {}
    for point in points:
        task = point.settings.section("task")
        densest = amount is None or point.values[amount] == max(study["sweep"][amount])
        for seed in study["seeds"]:
            which = (json.dumps(task), seed)
            if which not in fingerprints:
                fingerprints[which] = create_task(task, seed).fingerprint()
            runs.append(point.run(seed, MAIN, fingerprints[which]))
            if densest and seed in controlled:
                controls += [point.run(seed, regime, fingerprints[which]) for regime in study["controls"]]
    if len({run.spec.id for run in runs}) < len(runs):
        raise InputError("sweep: two of its points resolve to the same settings; remove one")
    return runs + controls


def _first_stage(spec: RunSpec) -> str:
    train = spec.train
    if spec.regime == MAIN:  # a control may start from what a whole main run learnt
        train = {key: value for key, value in train.items() if key not in NOT_FIRST and not LATER_KEY.fullmatch(key)}
    return hashed_id([spec.task, spec.model, train, spec.seed, spec.regime, spec.data, spec.plugins])


def hashed_id(identity: object) -> str:
    return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:12]
