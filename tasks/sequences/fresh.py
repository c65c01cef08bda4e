"""A task that draws every batch anew, and still never trains on a held-out example."""

from abc import abstractmethod
from copy import copy
from dataclasses import replace
from typing import Annotated, Self

import numpy as np
import torch
from pydantic import Field

from ...core.errors import InputError
from ...core.host import torch_defaults
from ...core.records.audit import Audit
from ...core.seeding import rng_for
from ..task import ALL, IGNORED, Restricted, Split, Subtask, Task

SAMPLE = 4096  # the training examples that probes are fitted on
BLOCK = 4096  # examples are drawn for several steps at once, since a call costs more than a small batch
HELD_ONE_IN = 10
RAREST = 256  # a side, or a subtask, must have one in so many of the examples that are drawn

HeldoutSize = Annotated[int, Field(ge=16, le=2**16, description="a number of held-out examples, from 16 to 65,536")]


def _mixed(sums: np.ndarray) -> np.ndarray:
    for multiplier in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):  # SplitMix64's: a plain sum would be learnable
        sums = (sums ^ (sums >> np.uint64(31))) * np.uint64(multiplier)
    return sums >> np.uint64(8)


class Fresh(Task):
    """A seeded hash of its question puts an example on one side or the other. `train` is a sample of its side."""

    most_scored = 1024
    _block: tuple[tuple[int, int, int], list[Split]] | None = None

    @abstractmethod
    def draw(self, rng: np.random.Generator, n: int) -> Split:
        """Independent examples, from this generator alone."""

    def without_law(self, split: Split, rng: np.random.Generator) -> Split:
        """The same examples with answers that nothing can learn."""
        return split.with_shuffled_labels(rng)

    def fill(self, n_heldout: int) -> None:
        heldout = self._side(rng_for(self.seed, "fresh heldout"), n_heldout, held=True)
        self.controls, self.splits = {}, {"heldout": heldout}
        self._held_questions = np.unique(self.question_hashes(heldout))
        self.splits = {"train": self._side(rng_for(self.seed, "fresh train"), SAMPLE, held=False), "heldout": heldout}

    def _codes(self, split: Split) -> tuple[np.ndarray, np.ndarray]:
        """Each input as a positive number, and a random weight for each position."""
        tokens = split.tokens.numpy()
        codes = (tokens.view(np.uint32) if self.n_features else tokens).astype(np.uint64) + np.uint64(1)
        return codes, rng_for(self.seed, "holdout").integers(2**64, size=int(codes.shape[1]), dtype=np.uint64)

    def question_hashes(self, split: Split) -> np.ndarray:
        """Of what the model has seen when it answers: equal for equal questions, and otherwise as good as random."""
        codes, weights = self._codes(split)
        if split.readouts is not None:
            codes[np.arange(codes.shape[1]) > split.readouts.numpy()[:, None]] = 0
        return _mixed(codes @ weights)

    def _side(self, rng: np.random.Generator, n: int, *, held: bool) -> Split:
        parts: list[Split] = []
        n_drawn = 0
        while (missing := n - sum(map(len, parts))) > 0:
            if n_drawn >= BLOCK and (n - missing) * RAREST < n_drawn:
                raise InputError("task: it has too few different examples to hold a tenth out; make it larger")
            drawn = self.draw(rng, min(BLOCK * 4, (HELD_ONE_IN if held else 1) * (missing + missing // 6 + 16)))
            own = np.flatnonzero((self.question_hashes(drawn) % HELD_ONE_IN == 0) == held)
            parts.append(drawn.take(torch.from_numpy(own[:missing])))
            n_drawn += len(drawn)
        return Split.join(parts) if held else self._without_heldout(Split.join(parts))

    def _without_heldout(self, train: Split) -> Split:
        """Where read-outs differ, a held-out question may be the start of a longer example. It is not scored there."""
        if train.targets is None or self.shared_readout is not None:
            return train
        codes, weights = self._codes(train)
        is_held = np.isin(_mixed((codes * weights).cumsum(1)), self._held_questions)
        return replace(train, targets=train.targets.masked_fill(torch.from_numpy(is_held), IGNORED))

    def training_examples(self, rng: np.random.Generator, n: int) -> Split:
        drawn = self._side(rng, n, held=False)
        return self.without_law(drawn, rng) if self.labels_shuffled else drawn

    def batch(self, seed: int, step: int, size: int = 256) -> Split:
        steps = max(1, BLOCK // size)
        which, place = (seed, size, step // steps), step % steps
        if self._block is None or self._block[0] != which:
            rng = rng_for(seed, f"fresh batches of {size}", step // steps)
            with torch_defaults():
                self._block = which, self.training_examples(rng, steps * size).cut(size)
        return self._block[1][place]

    def subtask(self, name: str) -> Subtask:
        return super().subtask(name) if name == ALL else FreshRestricted(self, name)

    def with_shuffled_labels(self) -> Self:
        shuffled = copy(self)
        shuffled.splits = self.splits | {"train": self.without_law(self.train, rng_for(self.seed, "random-labels"))}
        shuffled.labels_shuffled, shuffled._block = True, None
        return shuffled

    def counts(self, floor: float, ceiling: float | None) -> Audit:
        train, heldout = map(self.question_hashes, (self.train, self.heldout))
        return {
            "train": len(self.train),
            "fresh": True,
            "heldout": len(self.heldout),
            "distinct_heldout": len(np.unique(heldout)),
            "leaked": int(np.isin(heldout, train).sum()),
            "floor": floor,
            "ceiling": ceiling,
        }


class FreshRestricted(Restricted):
    """Its batches are fresh too: those of the task's new examples that have its latents' values."""

    task: Fresh
    _block: tuple[tuple[int, int], Split] | None = None

    def __init__(self, task: Fresh, name: str) -> None:
        super().__init__(task, name)
        if len(self.train) * RAREST < len(task.train):
            raise InputError(f"{name!r} has under one in {RAREST} of the examples, too few to draw; use other values")

    def batch(self, step: int, size: int) -> Split:
        steps = max(1, BLOCK * len(self.train) // len(self.task.train) // size)
        which, place = (size, step // steps), step % steps
        if self._block is None or self._block[0] != which:
            rng = rng_for(self.task.seed, f"fresh batches of {size} of {self.name}", step // steps)
            parts: list[Split] = []
            while sum(map(len, parts)) < steps * size:
                parts.append(self._own(self.task.training_examples(rng, BLOCK + BLOCK // 8)))
            self._block = which, Split.join(parts)
        return self._block[1].rows(place * size, (place + 1) * size)
