"""One operation of `syntax` in one domain, under its own keys or under others."""

from __future__ import annotations

import re
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import torch

from ...core.errors import InputError
from ...core.seeding import rng_for
from ..subtasks import Subtask
from ..task import Split
from . import rules as syntax_rules
from .rules import NUMBERS, OPERATIONS, PLACES

if TYPE_CHECKING:
    from .syntax import Syntax

END = 76
NO_KEY = -1
HELDOUT_ROUNDS = 2  # wrong results that are drawn for each held-out pair
NAME = re.compile(r"({0})/([01])(?: domain=([0-3]))?(?: key=({0}))?(?: meta=([0-3]))?".format("|".join(OPERATIONS)))


class SyntaxSubtask(Subtask):
    task: Syntax

    def __init__(self, task: Syntax, name: str) -> None:
        super().__init__(task, name)
        if not (parts := NAME.fullmatch(name)):
            raise InputError(
                f'{name!r} is no subtask; write one of {", ".join(OPERATIONS)} and a domain, as in "MIN/1", and then '
                'any other keys in this order: "MIN/1 domain=0 key=MAX meta=0"'
            )
        self.operation, domain, domain_key, operation_key, meta_key = parts.groups()
        self.domain, self._index = int(domain), list(OPERATIONS).index(self.operation)
        if not task.options.keys and (operation_key or meta_key):
            raise InputError(f"{name!r} sets a key that only the model `phase` takes; remove key= and meta=")
        self._keys = {
            "domain_key": int(domain_key or domain),
            "operation_key": list(OPERATIONS).index(operation_key or self.operation),
            "meta_key": int(meta_key or NO_KEY),
        }

    @cached_property
    def train(self) -> Split:
        return self._each_pair(self.task.trained_pairs, "train")

    @cached_property
    def heldout(self) -> Split:
        return self._each_pair(np.tile(self.task.heldout_pairs, (HELDOUT_ROUNDS, 1)), "heldout")

    def batch(self, step: int, size: int) -> Split:
        return self.drawn(rng_for(self.task.seed, f"batch of {self.operation}/{self.domain}", step), size)

    def drawn(self, rng: np.random.Generator, size: int) -> Split:
        """Fresh examples of the trained pairs, without latents."""
        pairs = self.task.trained_pairs[rng.integers(len(self.task.trained_pairs), size=size)]
        return self._spoilt(self.sentences(self._numbers(pairs, rng.random(size) < 0.5, rng), latents=False), rng)

    def noise(self, rng: np.random.Generator, size: int) -> Split:
        tokens = rng.integers(END + 1, size=(size, len(self.task.alphabets)))
        if not self.task.options.keys:
            tokens[:, -1] = END + self._keys["domain_key"]
        return Split(torch.from_numpy(tokens), torch.zeros(size, dtype=torch.int64), extras=self._extras(size))

    def shortcuts(self) -> dict[str, float]:
        return syntax_rules.shortcuts(self.operation, self.domain)

    def sentences(self, numbers: np.ndarray, *, latents: bool = True) -> Split:
        """With these rows of three numbers, in the order in which they stand."""
        size, (a, b, result) = len(numbers), numbers.T[PLACES[self.domain]]
        end = END + (0 if self.task.options.keys else self._keys["domain_key"])
        tokens = np.column_stack([np.full(size, NUMBERS + self._index), numbers, np.full(size, end)])
        labels = (OPERATIONS[self.operation][a, b] == result).astype(np.int64)
        known = {}
        if latents:
            known = {"context": np.full(size, self.domain), "operation": np.full(size, self._index)}
            known |= {"a": a, "b": b, "result": result}
        columns = {name: torch.from_numpy(np.ascontiguousarray(column)) for name, column in known.items()}
        return Split(torch.from_numpy(tokens), torch.from_numpy(labels), columns, self._extras(size))

    def _extras(self, size: int) -> dict[str, torch.Tensor]:
        return {name: torch.full((size,), key) for name, key in self._keys.items() if self.task.options.keys}

    def _numbers(self, pairs: np.ndarray, right: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A wrong result is any of the other numbers, uniformly."""
        errors = np.where(right, 0, rng.integers(1, NUMBERS, size=len(pairs)))
        numbers = np.empty((len(pairs), 3), dtype=np.int64)
        numbers[:, PLACES[self.domain]] = np.column_stack([pairs, OPERATIONS[self.operation][*pairs.T] + errors])
        return numbers % NUMBERS

    def _each_pair(self, pairs: np.ndarray, split: str) -> Split:
        """Once right and once wrong, shuffled. Other keys see the same sentences."""
        rng = rng_for(self.task.seed, f"{split} of {self.operation}/{self.domain}")
        order = rng.permutation(2 * len(pairs))
        examples = self.sentences(self._numbers(pairs[order // 2], order % 2 == 0, rng))
        return self._spoilt(examples, rng) if split == "train" else examples

    def _spoilt(self, examples: Split, rng: np.random.Generator) -> Split:
        if not self.task.labels_shuffled:
            return examples
        return replace(examples, labels=examples.labels[torch.from_numpy(rng.permutation(len(examples)))])
