"""The parts of a task that a stage of training can mix, and that are measured apart."""

from __future__ import annotations

import re
from functools import cached_property

import numpy as np
import torch

from ..core.errors import InputError, suggest
from ..core.seeding import rng_for
from .task import ALL, Split, Task


class Subtask:
    """The whole task, which the others narrow."""

    def __init__(self, task: Task, name: str = ALL) -> None:
        self.task, self.name = task, name

    @cached_property
    def train(self) -> Split:
        return self._own(self.task.train)

    @cached_property
    def heldout(self) -> Split:
        return self._own(self.task.heldout)

    def _own(self, split: Split) -> Split:
        return split

    def batch(self, step: int, size: int) -> Split:
        return self.task.batch(self.task.seed, step, size)

    def noise(self, rng: np.random.Generator, size: int) -> Split:
        """Uniformly random tokens, which owe nothing to any example. Their labels are 0, and mean nothing."""
        tokens = rng.integers(self.task.n_tokens, size=(size, len(self.task.alphabets)))
        return Split(torch.from_numpy(tokens), torch.zeros(size, dtype=torch.int64))

    def shortcuts(self) -> dict[str, float]:
        """The accuracy of each rule that does without the task's law. `floor` is always among them."""
        return {"floor": self.task.audit()["floor"]}


class Restricted(Subtask):
    """The examples whose latents have the values that the name gives, as in `context=0`."""

    def __init__(self, task: Task, name: str) -> None:
        super().__init__(task, name)
        if not re.fullmatch(r"[^\s=]+=[0-9]{1,9}( [^\s=]+=[0-9]{1,9})*", name):
            raise InputError(f'{name!r} is no subtask; write "{ALL}", or LATENT=NUMBER as in "context=0"')
        self._wanted = [(latent, int(value)) for latent, value in (term.split("=") for term in name.split())]
        known = [latent for latent, column in task.train.latents.items() if column.ndim == 1]
        for latent, _ in self._wanted:
            if latent not in known:
                mend = suggest(latent, known) if known else f'this task has none, so use "{ALL}"'
                raise InputError(f"{name!r} names no latent of the task; {mend}")
        if not (len(self.train) and len(self.heldout)):
            raise InputError(f"{name!r} has no training example, or no held-out one; use other values")

    def _own(self, split: Split) -> Split:
        kept = torch.stack([split.latents[latent] == value for latent, value in self._wanted]).all(0)
        return split.take(kept.nonzero()[:, 0])

    def batch(self, step: int, size: int) -> Split:
        rows = rng_for(self.task.seed, f"batch of {self.name}", step).integers(len(self.train), size=size)
        return self.train.take(torch.from_numpy(rows), latents=False)
