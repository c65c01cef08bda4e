"""A task that draws every batch anew, and still never trains on a held-out example."""

from abc import abstractmethod
from copy import copy
from typing import Annotated, Self

import numpy as np
import torch
from pydantic import Field

from ...core.errors import InputError
from ...core.records.audit import Audit
from ...core.seeding import rng_for
from ..task import Split, Task

SAMPLE = 4096  # the training examples that probes are fitted on
BLOCK = 4096  # examples are drawn for several steps at once, since a call costs more than a small batch
HELD_ONE_IN = 10
MOST_DRAWS = 64

HeldoutSize = Annotated[int, Field(ge=16, le=2**16, description="a number of held-out examples, from 16 to 65,536")]


class Fresh(Task):
    """A seeded hash of its question puts an example on one side or the other. `train` is a sample of its side."""

    most_scored = 1024
    _block: tuple[tuple[int, int, int], Split] | None = None

    @abstractmethod
    def draw(self, rng: np.random.Generator, n: int) -> Split:
        """Independent examples, from this generator alone."""

    def without_law(self, split: Split, rng: np.random.Generator) -> Split:
        """The same examples with answers that nothing can learn."""
        return split.with_shuffled_labels(rng)

    def fill(self, n_heldout: int) -> None:
        self.controls = {}
        self.splits = {
            name: self._side(rng_for(self.seed, f"fresh {name}"), size, held=name == "heldout")
            for name, size in (("train", SAMPLE), ("heldout", n_heldout))
        }

    def question_hashes(self, split: Split) -> np.ndarray:
        """Of what the model has seen when it answers: equal for equal questions, and otherwise as good as random."""
        tokens = split.tokens.numpy()
        codes = (tokens.view(np.uint32) if self.n_features else tokens).astype(np.uint64) + np.uint64(1)
        if split.readouts is not None:
            codes[np.arange(codes.shape[1]) > split.readouts.numpy()[:, None]] = 0
        mixed = codes @ rng_for(self.seed, "holdout").integers(2**64, size=codes.shape[1], dtype=np.uint64)
        for multiplier in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):  # SplitMix64's: a plain sum would be learnable
            mixed = (mixed ^ (mixed >> np.uint64(31))) * np.uint64(multiplier)
        return mixed >> np.uint64(8)

    def _side(self, rng: np.random.Generator, n: int, *, held: bool) -> Split:
        parts: list[Split] = []
        while (missing := n - sum(map(len, parts))) > 0:
            if len(parts) == MOST_DRAWS:
                raise InputError("task: it has too few different examples to hold a tenth out; make it larger")
            drawn = self.draw(rng, min(BLOCK * 4, (HELD_ONE_IN if held else 1) * (missing + missing // 6 + 16)))
            own = np.flatnonzero((self.question_hashes(drawn) % HELD_ONE_IN == 0) == held)
            parts.append(drawn.take(torch.from_numpy(own[:missing])))
        return Split.join(parts)

    def batch(self, seed: int, step: int, size: int = 256) -> Split:
        steps = max(1, BLOCK // size)
        which, place = (seed, size, step // steps), step % steps
        if self._block is None or self._block[0] != which:
            rng = rng_for(seed, f"fresh batches of {size}", step // steps)
            block = self._side(rng, steps * size, held=False)
            self._block = which, self.without_law(block, rng) if self.labels_shuffled else block
        return self._block[1].rows(place * size, (place + 1) * size)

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
