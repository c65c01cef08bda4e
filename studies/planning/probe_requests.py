"""A probe as a study asks for it: with its options, and so with the runs and checkpoints that it measures."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from ...core.errors import InputError
from ...core.options import parse_options
from ...core.plugins.plugin import digest_of
from ...probes import ALWAYS_MEASURED, PROBES
from .regimes import MAIN
from .spec import RunSpec

if TYPE_CHECKING:
    from ...models.architecture import Architecture
    from ...models.training.schedule import TrainOptions
    from ...probes.probe import Probe, ProbeOptions

SCOPE = ("checkpoints", "main_only")
"""The options that choose where a probe measures, and not what."""


@dataclass(frozen=True)
class ProbeRequest:
    name: str
    settings: dict[str, Any] = field(default_factory=dict)
    stored_only: bool = False
    """For `reachlens probe`, which never trains."""

    @property
    def options(self) -> ProbeOptions:
        return parse_options(PROBES.load(self.name).Options, self.settings, f"probe.{self.name}")

    @property
    def method(self) -> dict[str, Any]:
        """The options that change what a checkpoint gives. Those at their defaults are left out, as in a run's id."""
        return self.options.model_dump(exclude_defaults=True, exclude=set(SCOPE))

    def create(self, architecture: Architecture) -> Probe:
        """It refuses a task or a model that it cannot measure."""
        kind = PROBES.load(self.name)
        if not architecture.sites and kind.reads_model:
            raise InputError(f"probes: {self.name} needs a model; remove the probe or change model.name")
        return kind(architecture.task, architecture.sites, architecture.editable, self.options)

    def check(self, training: TrainOptions) -> None:
        wanted = self.options.checkpoints
        if isinstance(wanted, list) and (absent := set(wanted) - set(training.measured_steps())):
            raise InputError(
                f"probe.{self.name}.checkpoints: step {min(absent)} is not a checkpoint; list it in train.keep"
            )

    def steps(self, spec: RunSpec) -> list[int]:
        """None at all for a run that it skips; else always with the first and the last."""
        from ...models.training.schedule import spread

        options, training = self.options, spec.training()
        if options.main_only and spec.regime != MAIN:
            return []
        wanted, measured, stored = options.checkpoints, training.measured_steps(), training.stored_steps()
        if isinstance(wanted, int):
            return spread(stored, wanted)
        if isinstance(wanted, list):
            return [step for step in measured if step in (*training.starts, training.total_steps, *wanted)]
        return stored if wanted == "stored" or self.stored_only else measured

    def is_met(self, spec: RunSpec, record: dict[str, Any]) -> bool:
        held, steps = record["probes"].get(self.name), self.steps(spec)
        if held is not None and held.get("digest") != digest_of(self.name):
            held = None
        if held is None or self.stored_only:
            return held is not None or not steps
        return not steps or (set(steps) <= set(held["steps"]) and held.get("options", {}) == self.method)


def study_requests(study: dict[str, Any], has_model: bool = True) -> tuple[ProbeRequest, ...]:
    names = [ALWAYS_MEASURED, *study["probes"]] if has_model else study["probes"]
    return tuple(ProbeRequest(name, study.get("probe", {}).get(name, {})) for name in names)
