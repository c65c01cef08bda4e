"""A first stage that several runs share. One of them trains it, and the others read its weights at each checkpoint."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from safetensors.torch import save

from ..models.architecture import Weights
from ..models.schedule import TrainOptions
from .folder import Folder, RunFolder, write_file


@dataclass(frozen=True)
class FirstStage:
    folder: RunFolder
    steps: list[int]

    @classmethod
    def of(cls, folder: Folder, name: str, training: TrainOptions) -> "FirstStage":
        return cls(RunFolder(folder.path / "stages" / name), training.own_measured())

    @property
    def is_trained(self) -> bool:
        return all(self.folder.checkpoint(step).exists() for step in self.steps)

    def offer(self, step: int, weights: Weights) -> None:
        """Store them, if the stage still lacks that step."""
        if step in self.steps and not self.folder.checkpoint(step).exists():
            write_file(self.folder.checkpoint(step), save(weights))

    def read(self, step: int) -> Weights:
        return self.folder.weights(step)


@contextmanager
def claiming(stages: Sequence[FirstStage]) -> Iterator[ExitStack]:
    """Wait for whoever trains these stages, and hold those that are still to train until the stack is closed."""
    with ExitStack() as held:
        for stage in sorted(stages, key=lambda stage: stage.folder.path):
            lock = held.enter_context(stage.folder.lock())
            if stage.is_trained:
                lock.release()
        yield held
