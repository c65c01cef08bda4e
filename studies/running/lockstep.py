"""The loop that trains runs side by side in one trainer, stopping at their checkpoints and to save their state."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from time import monotonic

from torch import Tensor

from ...core.errors import InputError
from ...models.architecture import Architecture
from ...models.protocols import Weights
from ...models.training.schedule import TrainOptions
from ...models.training.trainer import Trainer, Variation, stacks_exactly
from ...probes.recorder import DivergedError
from ..store.files import ADVICE, is_out_of_memory
from ..store.training_state import FirstStage, claiming
from .jobs import JobProgress


class StackedRun(ABC):
    """What the loop needs of a run, or of a fork. `row` is its place in the trainer."""

    architecture: Architecture
    training: TrainOptions
    start: Weights
    stops: Sequence[int]
    """The steps at which it is shown a checkpoint."""
    resumed_at: int | None = None
    saved_state: dict[str, Tensor]
    """The trainer's, at `resumed_at`."""
    first_stage: FirstStage | None = None
    variation = Variation()
    seconds, ended = 0.0, False

    @property
    def latest(self) -> tuple[str, float] | None:
        """Its regime and its latest held-out accuracy."""
        return None

    @property
    @abstractmethod
    def is_over(self) -> bool:
        """Whether it needs none of its later stops."""

    @abstractmethod
    def checkpoint(self, trainer: Trainer, row: int) -> None: ...

    @abstractmethod
    def save(self, trainer: Trainer, row: int) -> None: ...

    @abstractmethod
    def finish(self) -> None: ...

    @abstractmethod
    def fail(self, why: str, *, diverged: bool) -> None: ...


def train(runs: Sequence[StackedRun], save_every: float, show: Callable[[JobProgress], None]) -> None:
    """To their ends, in as few stacks as they allow. `show` gets a share only where one stack has them all."""
    for step in dict.fromkeys(run.resumed_at for run in runs):
        together = [run for run in runs if run.resumed_at == step]
        with failing(together):
            for stack in _exact_stacks(together):
                with failing(stack):
                    _Stack(stack, save_every, show, is_all=len(stack) == len(runs)).train()


@contextmanager
def failing(runs: Sequence[StackedRun]) -> Iterator[None]:
    """List these runs as failed if the block raises, and go on."""
    try:
        yield
    except (OSError, InputError):
        raise  # a full disk or a damaged file is not the run's fault, and stops the command
    except Exception as error:
        diverged, cause = isinstance(error, DivergedError), str(error).strip().partition("\n")[0]
        why = f"it ran out of memory; {ADVICE}" if is_out_of_memory(error) else f"{type(error).__name__}: {cause}"
        for run in (run for run in runs if not run.ended):
            run.fail(f"{cause}; lower train.lr" if diverged else why, diverged=diverged)


class _Stack:
    """Runs that go on from one step, in one trainer."""

    def __init__(
        self, runs: Sequence[StackedRun], save_every: float, show: Callable[[JobProgress], None], *, is_all: bool
    ) -> None:
        self._runs, self._save_every, self._show, self._is_all = runs, save_every, show, is_all
        self._measured, resumed_at = sorted({step for run in runs for step in run.stops}), runs[0].resumed_at
        self._trainer = _trainer(runs)
        if resumed_at is not None:
            self._trainer.restore([run.saved_state for run in runs], resumed_at)
        self._done = -1 if resumed_at is None else resumed_at
        """The step up to which it is trained and measured."""
        self._next_save = monotonic() + save_every

    def train(self) -> None:
        stages = [run.first_stage for run in self._runs if run.first_stage]
        with claiming(stages):
            is_shared = len(stages) == len(self._runs) and all(stage.is_trained for stage in stages)
            for step in (step for step in self._measured if self._done < step <= self._runs[0].training.steps):
                if is_shared:
                    self._trainer.skip_to(step, [stage.read(step) for stage in stages])
                self._reach(step, saving=not is_shared)  # a stage that is read gives no optimiser to save
        for step in self._measured:
            self._reach(step, saving=True)
        for run in self._alive.values():
            run.finish()

    @property
    def _alive(self) -> dict[int, StackedRun]:
        """By their row in the trainer."""
        return {row: run for row, run in enumerate(self._runs) if not run.ended}

    def _reach(self, checkpoint: int, *, saving: bool) -> None:
        """Train up to it and measure there, stopping on the way whenever it is time to save."""
        last = self._measured[-1]
        while self._done < checkpoint and (alive := self._alive):
            began = monotonic()
            self._trainer.advance(checkpoint, deadline=self._next_save)
            self._done = self._trainer.step
            if self._done == checkpoint:
                for row, run in alive.items():
                    if checkpoint in run.stops:
                        run.checkpoint(self._trainer, row)
            for run in alive.values():
                run.seconds += (monotonic() - began) / len(alive)
            if stopped := [run for run in self._alive.values() if run.is_over]:
                for run in stopped:
                    run.finish()
                self._shrink()
            if saving and monotonic() >= self._next_save and self._done < last:
                for row, run in self._alive.items():
                    run.save(self._trainer, row)
                self._next_save = monotonic() + self._save_every
            # Training is about two thirds of a typical run's time, and probing the rest.
            probed = sum(step <= self._done for step in self._measured) / len(self._measured)
            share = (2 * self._done / max(last, 1) + probed) / 3 if self._is_all else 0.0
            self._show(JobProgress(share, [run.latest for run in self._alive.values() if run.latest]))

    def _shrink(self) -> None:
        """Go on without the runs that have ended, unless the smaller stack would round otherwise, or compile anew."""
        runs, training = list(self._alive.values()), self._runs[0].training
        if runs and not training.compile and len(_exact_stacks(runs)) == 1:
            states = [self._trainer.state(row) for row in self._alive]
            self._runs, self._trainer = runs, _trainer(runs)
            self._trainer.restore(states, self._done)


def _trainer(runs: Sequence[StackedRun]) -> Trainer:
    models, starts, training = [run.architecture for run in runs], [run.start for run in runs], runs[0].training
    return Trainer(models, training.stages, training.execution, starts, [run.variation for run in runs])


def _exact_stacks(runs: list[StackedRun]) -> list[list[StackedRun]]:
    """One stack, unless that would change a result that is promised to be bit-identical."""
    options = runs[0].training
    promised = options.device == "cpu" and options.precision == "float32" and not options.compile
    models = [run.architecture for run in runs]
    sizes = {stage.batch_size: stage for stage in options.stages}.values()
    if len(runs) > 1 and promised and not all(stacks_exactly(models, stage, options.execution) for stage in sizes):
        return [[run] for run in runs]
    return [runs]
