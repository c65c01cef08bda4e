"""A probe as a study asks for it: with its options, and so with the runs and checkpoints that it measures."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ...core.errors import InputError
from ...core.options import parse_options
from ...core.records.runs import MAIN
from ...models.protocols import Probeable
from ...models.training.schedule import AS_PLANNED, Course, TrainOptions, spread
from ...probes import ALWAYS_MEASURED, PROBES
from ...probes.probe import Probe, ProbeOptions
from ...probes.recorder import Recorder
from .spec import ResolvedStudy, RunSpec

SCOPE = ("checkpoints", "main_only")
"""The options that choose where a probe measures, and not what."""


@dataclass(frozen=True)
class ProbeRequest:
    name: str
    settings: dict[str, Any] = field(default_factory=dict)
    stored_only: bool = False
    """For `reachlens probe`, which never trains."""
    renews: bool = False
    """Whether, even so, it replaces what the same probe measured with other options."""

    @property
    def options(self) -> ProbeOptions:
        return parse_options(PROBES.load(self.name).Options, self.settings, f"probe.{self.name}")

    @property
    def method(self) -> dict[str, Any]:
        """The options that change what a checkpoint gives. Those at their defaults are left out, as in a run's id."""
        return self.options.model_dump(exclude_defaults=True, exclude=set(SCOPE))

    def create(self, model: Probeable) -> Probe:
        """It refuses a task or a model that it cannot measure."""
        kind = PROBES.load(self.name)
        if not model.sites and kind.reads_model:
            raise InputError(f"probes: {self.name} needs a model; remove the probe or change model.name")
        return kind(model.task, model.sites, model.editable if kind.edits else (), self.options)

    def check(self, training: TrainOptions) -> None:
        wanted = self.options.checkpoints
        if isinstance(wanted, list) and (absent := set(wanted) - set(training.measured_steps())):
            raise InputError(
                f"probe.{self.name}.checkpoints: step {min(absent)} is not a checkpoint; list it in train.keep"
            )

    def steps(self, spec: RunSpec, course: Course = AS_PLANNED) -> list[int]:
        """None at all for a run that it skips; else always with the first and the last."""
        options, training = self.options, spec.training()
        if options.main_only and spec.regime != MAIN:
            return []
        wanted, measured, stored = options.checkpoints, training.measured_steps(), training.stored_steps()
        if isinstance(wanted, int):
            planned = spread(stored, wanted)
        elif isinstance(wanted, list):
            planned = [step for step in measured if step in (*training.starts, training.total_steps, *wanted)]
        elif wanted == "all" and self.stored_only:
            return training.stored_steps(course)
        else:
            planned = stored if wanted == "stored" else measured
        return course.of(planned, with_added=wanted == "all")


def study_requests(study: ResolvedStudy, has_model: bool = True) -> tuple[ProbeRequest, ...]:
    names = [ALWAYS_MEASURED, *study["probes"]] if has_model else study["probes"]
    return tuple(ProbeRequest(name, study.get("probe", {}).get(name, {})) for name in names)


def recorder_for(
    spec: RunSpec, model: Probeable, requests: Sequence[ProbeRequest], course: Course = AS_PLANNED
) -> Recorder:
    """It has the probes that measure this run at all."""
    probes = {each.name: each.create(model) for each in requests if each.steps(spec)}
    recorder = Recorder(model.task, probes, training=spec.training())
    set_course(recorder, spec, requests, course)
    return recorder


def set_course(recorder: Recorder, spec: RunSpec, requests: Sequence[ProbeRequest], course: Course) -> None:
    """Tell it where each probe measures, and which checkpoints are stored."""
    recorder.steps = {request.name: set(request.steps(spec, course)) for request in requests}
    recorder.stored = set(spec.training().stored_steps(course))
