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
        return {name for name in names if not FirstStage(self.folder, name, spec.training()).is_trained}

    def work(self) -> None:
        by_step = defaultdict(list)
        for spec in self.specs:
            if needs_training(self.folder, spec, self.probes):
                run = TrainingRun(self.folder, spec, self.probes, self.first_stages.get(spec.id))
                with failing([run]):
                    run.begin()
                    by_step[run.resumed_at].append(run)
        for runs in by_step.values():
            stacks = []
            with failing(runs):
                stacks = _exact_stacks(runs)
            for stack in stacks:
                with failing(stack):
                    self._train(stack)

    def _train(self, runs: list[TrainingRun]) -> None:
        stack, training = _Stack(runs, self.save_every), runs[0].training
        stages = [run.first_stage for run in runs if run.first_stage]
        with claiming(stages):
            is_shared = len(stages) == len(runs) and all(stage.is_trained for stage in stages)
            for step in stack.checkpoints(until=training.steps):
                if is_shared:
                    stack.trainer.skip_to(step, [stage.read(step) for stage in stages])
                self._reach(stack, step, saving=not is_shared)  # a stage that is read gives no optimiser to save
        for step in stack.checkpoints(until=training.total_steps):
            self._reach(stack, step, saving=True)
        for run in stack.alive.values():
            run.finish()

    def _reach(self, stack: "_Stack", step: int, *, saving: bool) -> None:
        while stack.alive and stack.done < step:
            stack.work_toward(step)
            if saving:
                stack.save_if_due()
            if len(stack.runs) == len(self.specs):
                self.show_progress(stack.share)


class _Stack:
    """Runs that go on from one step, in one trainer."""

    def __init__(self, runs: Sequence[TrainingRun], save_every: float) -> None:
        self.runs, self._save_every = runs, save_every
        training, resumed_at = runs[0].training, runs[0].resumed_at
        self._measured, models = training.measured_steps(), [run.architecture for run in runs]
        self.trainer = Trainer(models, training.stages, training.execution, [run.start for run in runs])
        if resumed_at is not None:
            self.trainer.restore([run.saved_state for run in runs], resumed_at)
        self.done = -1 if resumed_at is None else resumed_at
        """The step up to which it is trained and measured."""
        self._next_save = monotonic() + save_every

    @property
    def alive(self) -> dict[int, TrainingRun]:
        """By their row in the trainer."""
        return {row: run for row, run in enumerate(self.runs) if not run.ended}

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
            for row, run in alive.items():
                run.checkpoint(self.trainer, row)
        self.done = self.trainer.step
        for run in alive.values():
            run.seconds += (monotonic() - began) / len(alive)

    def save_if_due(self) -> None:
        if monotonic() >= self._next_save and self.done < self._measured[-1]:
            for row, run in self.alive.items():
                run.save(self.done, self.trainer.state(row))
            self._next_save = monotonic() + self._save_every


def _exact_stacks(runs: list[TrainingRun]) -> list[list[TrainingRun]]:
    """One stack, unless that would change a result that is promised to be bit-identical."""
    options = runs[0].training
    promised = options.device == "cpu" and options.precision == "float32" and not options.compile
    models = [run.architecture for run in runs]
    sizes = {stage.batch_size: stage for stage in options.stages}.values()
    if len(runs) > 1 and promised and not all(stacks_exactly(models, stage, options.execution) for stage in sizes):
        return [[run] for run in runs]
    return [runs]
