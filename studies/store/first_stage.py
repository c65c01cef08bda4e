"""A first stage that several runs share. One of them trains it, and the others read its weights at each checkpoint."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from ...models.protocols import Weights
from ...models.training.schedule import TrainOptions
from .folder import Folder
from .sealed_tensors import read_sealed, write_sealed


class FirstStage:
    def __init__(self, results: Folder, name: str, training: TrainOptions) -> None:
        self.folder, self.steps = results.stage(name), training.own_measured()

    @property
    def is_trained(self) -> bool:
        return all(self.folder.checkpoint(step).exists() for step in self.steps)

    def offer(self, step: int, weights: Weights) -> None:
        """Store them, if the stage still lacks that step."""
        if step in self.steps and not self.folder.checkpoint(step).exists():
            write_sealed(self.folder.checkpoint(step), self._owner(step), weights, {})

    def read(self, step: int) -> Weights:
        return read_sealed(self.folder.checkpoint(step), self._owner(step))[0]

    def _owner(self, step: int) -> str:
        return f"{self.folder.path.name} {step}"


@contextmanager
def claiming(stages: Sequence[FirstStage]) -> Iterator[None]:
    """Wait for whoever trains these stages, and hold those that are still to train until the block ends."""
    with ExitStack() as held:
        for stage in sorted(stages, key=lambda stage: stage.folder.path):
            lock = held.enter_context(stage.folder.lock())
            if stage.is_trained:
                lock.release()
        yield
