"""What every task gives, and the protocols through which a probe asks for more."""

from __future__ import annotations

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, runtime_checkable

import torch
from jaxtyping import Int
from torch import Tensor

from ..core import options
from ..core.seeding import rng_for

if TYPE_CHECKING:
    from .subtasks import Subtask

ALL = "all"
"""The name of the whole task among its subtasks."""


@dataclass(frozen=True)
class Split:
    """Examples with their hidden variables. `extras` are further model inputs, passed by keyword."""

    tokens: Int[Tensor, "example pos"]
    labels: Int[Tensor, " example"]
    latents: Mapping[str, Tensor] = field(default_factory=dict)
    extras: Mapping[str, Tensor] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.labels)

    @staticmethod
    def join(splits: Sequence[Split]) -> Split:
        return Split(
            torch.cat([split.tokens for split in splits]),
            torch.cat([split.labels for split in splits]),
            {name: torch.cat([split.latents[name] for split in splits]) for name in splits[0].latents},
            {name: torch.cat([split.extras[name] for split in splits]) for name in splits[0].extras},
        )

    def take(self, rows: Int[Tensor, " row"], *, latents: bool = True) -> Split:
        def pick(columns: Mapping[str, Tensor]) -> dict[str, Tensor]:
            return {name: column.index_select(0, rows) for name, column in columns.items()}

        return Split(
            self.tokens.index_select(0, rows),
            self.labels.index_select(0, rows),
            pick(self.latents) if latents else {},
            pick(self.extras),
        )

    def cells(self, slot: Slot, context: Slot) -> Int[Tensor, " example"]:
        """Each example's place in `support`, flattened."""
        return self.latents[slot.name] * context.size + self.latents[context.name]

    def support(self, slot: Slot, context: Slot) -> Int[Tensor, "symbol context"]:
        """The number of examples that have each of a slot's symbols, in each context."""
        return self.cells(slot, context).bincount(minlength=slot.size * context.size).view(slot.size, -1)


class Task(ABC):
    """A seeded set of examples. The answer is read from the logits at position `readout`."""

    Options: ClassVar[type[options.Options]]
    amount: ClassVar[str | None] = None
    """The option that sets how much training data there is. Control regimes run at its highest value."""

    seed: int
    splits: dict[str, Split]
    controls: dict[str, Split]
    """Spoilt copies of the held-out inputs, row for row, that keep the held-out labels."""
    alphabets: tuple[Int[Tensor, " symbol"], ...]
    """The tokens that can stand at each position."""
    n_tokens: int
    n_classes: int
    readout: int
    most_scored: int | None = None
    """If the training examples are independent draws, how many are enough for the training loss and accuracy."""
    usual_probes: tuple[str, ...] | None = None
    """The probes of a study that lists none, in place of those of the general defaults that fit."""
    usual_model: ClassVar[str] = "transformer"
    without_extras: ClassVar[dict[str, Any]] = {}
    """The options under which it gives only tokens, for a model that takes nothing else."""
    labels_shuffled: bool = False
    """Under `random-labels`. A task that draws fresh batches must then shuffle theirs."""

    @property
    def readout_from_end(self) -> int:
        """The read-out as a negative index, which holds too where a model's layers merge positions."""
        return self.readout - len(self.alphabets)

    @property
    def train(self) -> Split:
        return self.splits["train"]

    @property
    def heldout(self) -> Split:
        return self.splits["heldout"]

    def batch(self, seed: int, step: int, size: int = 256) -> Split:
        """Training examples drawn with replacement, without latents. It depends on its arguments alone."""
        rows = rng_for(seed, "batch", step).integers(len(self.train), size=size)
        return self.train.take(torch.from_numpy(rows), latents=False)

    @property
    def usual_subtasks(self) -> list[str]:
        return [f"context={value}" for value in range(self.context.size)] if isinstance(self, Contextual) else [ALL]

    def subtask(self, name: str) -> Subtask:
        from .subtasks import Restricted, Subtask

        return Subtask(self) if name == ALL else Restricted(self, name)

    def fingerprint(self) -> str:
        """A hash of every input and label."""
        digest = hashlib.sha256()
        for split in self.splits.values():
            for column in (split.tokens, split.labels, *split.extras.values()):
                digest.update(column.numpy().tobytes())
        return digest.hexdigest()

    @abstractmethod
    def audit(self) -> Any:
        """What the split gives away, found without training."""

    @abstractmethod
    def words(self) -> Any:
        """What the report calls the task's parts."""


@dataclass(frozen=True)
class Slot:
    """One input position. `name` is the latent that holds its symbol's index."""

    name: str
    position: int
    size: int
    hidden: Mapping[str, Int[Tensor, " symbol"]] = field(default_factory=dict)
    key: str | None = None
    """The key that carries it to the model, where it is one."""


@runtime_checkable
class Contextual(Protocol):
    """a task with a context: of two constituents, or `syntax`"""

    context: Slot


@runtime_checkable
class Composite(Protocol):
    """a task whose queries are two constituents and a context"""

    context: Slot
    constituents: tuple[Slot, Slot]
