"""The runs of an experiment that has been checked, each with its id."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ...core.errors import InputError
from ...core.records.runs import MAIN
from ...models.protocols import Plannable
from ...models.training.schedule import LATER_KEY, RETENTION_KEYS, TrainOptions
from ...probes.checkpoint import chunk_size, reading_size
from ..source.reading import SECTIONS
from ..source.task_files import with_paths
from .forks import Fork, forked_seeds, forks_of
from .probe_requests import ProbeRequest
from .spec import ResolvedStudy, RunSpec, control_seeds, create_task, digests, hashed_id, without_newer_defaults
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
    """The activations and logits of a step, at its largest batch."""
    probing_floats: int = 0
    """Those of one layer, and the logits, on the examples that probes run at once."""
    forks: tuple[Fork, ...] = ()

    @property
    def n_positions(self) -> int:
        return len(self.shape[3:])

    @property
    def is_tuned(self) -> bool:
        return self.spec.train["tuned"] and not self.untuned_because

    def identified_by(self, identity: list[Any]) -> "PlannedRun":
        return replace(self, spec=replace(self.spec, id=hashed_id(identity)), identity=identity)

    def with_paths(self, first: dict[str, str]) -> "PlannedRun":
        """Only its spec keeps the present paths. Its id hashes the examples too, and so still tells an edited file."""
        renamed = self.identified_by(with_paths(self.identity, first))
        return replace(renamed, point=with_paths(self.point, first), shared=with_paths(self.shared, first))

    def shared_with(self, part: str, other: "PlannedRun") -> "PlannedRun":
        """It takes the probes that it lacks. One that both list keeps the options of the first."""
        more = [each for each in other.probes if each.name not in {own.name for own in self.probes}]
        forks = tuple({fork.id: fork for fork in (*self.forks, *other.forks)}.values())
        return replace(self, probes=(*self.probes, *more), shared=self.shared | {part: other.point}, forks=forks)


def sweep_point(
    settings: Settings, values: dict[str, Any], model: Plannable, training: TrainOptions, probes: Sequence[ProbeRequest]
) -> PlannedRun:
    """What the runs at one point of a sweep share. It keeps no task, since a sweep may have thousands."""
    task, sections = model.task, (settings.section("task"), settings.section("model"))
    batch, execution = max(stage.batch_size for stage in training.stages), training.execution
    chunk = max(chunk_size(len(task.alphabets)), reading_size(task.train))
    logits = 3 * task.n_classes * (1 if task.train.targets is None else len(task.alphabets))  # the loss makes copies
    return PlannedRun(
        RunSpec("", 0, MAIN, *sections, training.model_dump(), "", digests(*sections)),
        point=values,
        probes=tuple(probes),
        # Settings at their defaults stay out of the hash, so that a release can add an option and keep the ids.
        identity=[[settings.section(section, defaults=False) for section in SECTIONS]],
        n_weights=model.n_weights(),
        n_heldout=len(task.heldout),
        n_classes=task.n_classes,
        n_sites=len(model.sites),
        shape=(task.n_tokens, task.n_classes, task.readout, *(task.n_features or len(each) for each in task.alphabets)),
        untuned_because=model.untuned_because,
        stackable=model.stackable,
        width=model.width,
        training_floats=max(len(model.sites) - 1, 0) * model.layer_floats(batch, execution) + batch * logits,
        probing_floats=model.layer_floats(chunk, execution) + chunk * logits,
    )


def _run_at(point: PlannedRun, seed: int, regime: str, data: str) -> PlannedRun:
    spec = replace(point.spec, seed=seed, regime=regime, data=data)
    identity = [*point.identity, seed, regime, data] + ([spec.plugins] if spec.plugins else [])
    return replace(point, spec=spec, first_stage=_first_stage(spec)).identified_by(identity)


def enumerate_runs(study: ResolvedStudy, points: Sequence[PlannedRun], amount: str | None) -> list[PlannedRun]:
    """The main runs of a resolved study, and then its controls, which run where the swept `amount` is highest."""
    runs, controls, controlled = [], [], set(control_seeds(study))
    fingerprints: dict[tuple[str, int], str] = {}
    forked = set(forked_seeds(study))
    for each in points:
        forks = tuple({fork.id: fork for _, fork in forks_of(study, each.spec.train)}.values())
        densest = amount is None or each.point[amount] == max(study["sweep"][amount])
        for seed in study["seeds"]:
            if (which := (json.dumps(each.spec.task), seed)) not in fingerprints:
                fingerprints[which] = create_task(each.spec.task, seed).fingerprint()
            runs.append(replace(_run_at(each, seed, MAIN, fingerprints[which]), forks=forks * (seed in forked)))
            if densest and seed in controlled:
                controls += [_run_at(each, seed, regime, fingerprints[which]) for regime in study["controls"]]
    if len({run.spec.id for run in runs}) < len(runs):
        raise InputError("sweep: two of its points resolve to the same settings; remove one")
    return runs + controls


def _first_stage(spec: RunSpec) -> str:
    train = without_newer_defaults(spec.train)
    if spec.regime == MAIN:  # a control may start from what a whole main run learnt
        train = {key: value for key, value in train.items() if key not in NOT_FIRST and not LATER_KEY.fullmatch(key)}
    return hashed_id([spec.task, spec.model, train, spec.seed, spec.regime, spec.data, spec.plugins])
