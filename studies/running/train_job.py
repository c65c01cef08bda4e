"""Training a stack of runs: probing each at every checkpoint, and saving their state as time passes."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from time import monotonic

from ...models.training.trainer import Trainer, stacks_exactly
from ..store.damage import needs_training
from ..store.first_stage import FirstStage, claiming
from .jobs import Job
from .training_run import TrainingRun, failing

SAVE_EVERY_SECONDS = 30.0


@dataclass(frozen=True)
class TrainJob(Job):
    first_stages: dict[str, str] = field(default_factory=dict)
    """By run id, where other runs may share it."""
    save_every: float = field(default_factory=lambda: SAVE_EVERY_SECONDS)

    def claims(self) -> set[str]:
        names, spec = self.first_stages.values(), self.specs[0]
        return {name for name in names if not FirstStage.of(self.folder, name, spec.training()).is_trained}

    def work(self) -> None:
        by_step = defaultdict(list)
        for spec in self.specs:
            if needs_training(self.folder, spec, self.probes):
                member = TrainingRun(self.folder, spec, self.probes, self.first_stages.get(spec.id))
                with failing([member]):
                    member.begin()
                    by_step[member.resumed_at].append(member)
        for members in by_step.values():
            stacks = []
            with failing(members):
                stacks = _exact_stacks(members)
            for stack in stacks:
                with failing(stack):
                    self._train(stack)

    def _train(self, members: list[TrainingRun]) -> None:
        stack, training = _Stack(members, self.save_every), members[0].training
        stages = [member.first_stage for member in members if member.first_stage]
        with claiming(stages):
            is_shared = len(stages) == len(members) and all(stage.is_trained for stage in stages)
            for step in stack.checkpoints(until=training.steps):
                if is_shared:
                    stack.trainer.skip_to(step, [stage.read(step) for stage in stages])
                self._reach(stack, step, saving=not is_shared)  # a stage that is read gives no optimiser to save
        for step in stack.checkpoints(until=training.total_steps):
            self._reach(stack, step, saving=True)
        for member in stack.alive.values():
            member.finish()

    def _reach(self, stack: "_Stack", step: int, *, saving: bool) -> None:
        while stack.alive and stack.done < step:
            stack.work_toward(step)
            if saving:
                stack.save_if_due()
            if len(stack.members) == len(self.specs):
                self.show_progress(stack.share)


class _Stack:
    """Runs that go on from one step, in one trainer."""

    def __init__(self, members: Sequence[TrainingRun], save_every: float) -> None:
        self.members, self._save_every = members, save_every
        training, resumed_at = members[0].training, members[0].resumed_at
        self._measured, runs = training.measured_steps(), [member.architecture for member in members]
        self.trainer = Trainer(runs, training.stages, training.execution, [member.start for member in members])
        if resumed_at is not None:
            self.trainer.restore([member.saved_state for member in members], resumed_at)
        self.done = -1 if resumed_at is None else resumed_at
        """The step up to which it is trained and measured."""
        self._next_save = monotonic() + save_every

    @property
    def alive(self) -> dict[int, TrainingRun]:
        """By their row in the trainer."""
        return {row: member for row, member in enumerate(self.members) if not member.ended}

    @property
    def share(self) -> float:
        """Training is about two thirds of a typical run's time, and probing the rest."""
        probed = sum(step <= self.done for step in self._measured) / len(self._measured)
        return (2 * self.done / max(self._measured[-1], 1) + probed) / 3

    def checkpoints(self, until: int) -> list[int]:
        return [step for step in self._measured if self.done < step <= until]

    def work_toward(self, checkpoint: int) -> None:
        """Train up to it and measure there, or stop short when it is time to save."""
        began, alive = monotonic(), self.alive
        self.trainer.advance(checkpoint, deadline=self._next_save)
        if self.trainer.step == checkpoint:
            for row, member in alive.items():
                member.checkpoint(self.trainer, row)
        self.done = self.trainer.step
        for member in alive.values():
            member.recording.seconds += (monotonic() - began) / len(alive)

    def save_if_due(self) -> None:
        if monotonic() >= self._next_save and self.done < self._measured[-1]:
            for row, member in self.alive.items():
                member.save(self.done, self.trainer.state(row))
            self._next_save = monotonic() + self._save_every


def _exact_stacks(members: list[TrainingRun]) -> list[list[TrainingRun]]:
    """One stack, unless that would change a result that is promised to be bit-identical."""
    options = members[0].training
    promised = options.device == "cpu" and options.precision == "float32" and not options.compile
    runs = [member.architecture for member in members]
    sizes = {stage.batch_size: stage for stage in options.stages}.values()
    if len(members) > 1 and promised and not all(stacks_exactly(runs, stage, options.execution) for stage in sizes):
        return [[member] for member in members]
    return [members]
