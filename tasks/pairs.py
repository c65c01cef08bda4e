"""Counterfactual pairs: two examples that differ in one variable. The *base* is edited, and the *source* donates.

A task names those variables in `paired`. Its pairs are found among its examples, unless it has one of the protocols.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np
import torch
from jaxtyping import Bool, Int
from torch import Tensor

from .rows import row_hashes
from .task import Slot, Split, Task

DRAWS = 8  # partners that are tried before an example is left out


@dataclass(frozen=True)
class Pairs:
    """Row for row, examples that differ in one variable and in their answer, and have the same read-out."""

    base: Split
    source: Split

    def __len__(self) -> int:
        return len(self.base)

    def reversed(self) -> "Pairs":
        return Pairs(self.source, self.base)


@runtime_checkable
class MakesPartners(Protocol):
    """A task with too many examples for its splits to hold a given one's partner."""

    def partners(self, variable: str, examples: Split, rng: np.random.Generator) -> Split:
        """Row for row, with this variable changed. Their labels, targets and latents follow the change."""


@runtime_checkable
class OwnPairs(Protocol):
    """A task that also chooses which of its pairs count."""

    def counterfactuals(self, variable: str, sources: Split, most: int, rng: np.random.Generator) -> Pairs: ...


def _matches(offered: Sequence[Tensor], wanted: Sequence[Tensor], draws: np.ndarray) -> Int[Tensor, "example draw"]:
    """For each wanted row, offered ones that agree with it in every column, or −1 where none does."""
    pool, examples = (row_hashes([column.numpy() for column in columns]) for columns in (offered, wanted))
    order = np.argsort(pool, kind="stable")
    first, end = (np.searchsorted(pool[order], examples, side)[:, None] for side in ("left", "right"))
    picks = first + (draws * (end - first)).astype(np.int64)
    return torch.from_numpy(np.where(end > first, order[picks.clip(max=len(pool) - 1)], -1))


def _readouts(split: Split) -> Int[Tensor, " example"]:
    return torch.zeros_like(split.labels) if split.readouts is None else split.readouts


def _some(usable: Tensor, most: int, rng: np.random.Generator) -> Int[Tensor, " row"]:
    return torch.from_numpy(rng.permutation(np.flatnonzero(usable.numpy()))[:most])


def differing(variable: str, first: Split, second: Split) -> Bool[Tensor, " example"]:
    """The rows that make a pair."""
    inputs = (first.tokens != second.tokens).any(1)
    return inputs & (first.labels != second.labels) & (first.latents[variable] != second.latents[variable])


def chosen(variable: str, bases: Split, sources: Split, most: int, rng: np.random.Generator) -> Pairs:
    """Up to `most` of the rows that make a pair."""
    kept = _some(differing(variable, bases, sources), most, rng)
    return Pairs(bases.take(kept), sources.take(kept))


def counterfactuals(
    task: Task, variable: str, bases: Split, sources: Split, most: int, rng: np.random.Generator
) -> Pairs:
    """Up to `most` of the sources, each with one of the bases or with a partner made for it. There may be none."""
    if isinstance(task, OwnPairs):
        return task.counterfactuals(variable, sources, most, rng)
    if isinstance(task, MakesPartners):
        sources = sources.take(torch.from_numpy(rng.permutation(len(sources))[: DRAWS * most]))
        return chosen(variable, task.partners(variable, sources, rng), sources, most, rng)
    same = [each.name for each in task.variables if isinstance(each, Slot) and each.name != variable]
    offered, wanted = ([_readouts(split), *(split.latents[name] for name in same)] for split in (bases, sources))
    rows = _matches(offered, wanted, rng.random((len(sources), DRAWS)))
    usable = (rows >= 0) & (bases.labels[rows] != sources.labels[:, None])
    kept = _some(usable.any(1), most, rng)
    return Pairs(bases.take(rows[kept, usable[kept].int().argmax(1)]), sources.take(kept))


def decisive(columns: dict[str, np.ndarray], labels: np.ndarray) -> tuple[str, ...]:
    """The columns for which two rows differ in it and in their label, and in no other."""
    found = []
    for name in columns:
        ids = row_hashes([np.zeros_like(labels), *(codes for other, codes in columns.items() if other != name)])
        order = np.argsort(ids)
        found += [name] * bool(((np.diff(ids[order]) == 0) & (np.diff(labels[order]) != 0)).any())
    return tuple(found)


def sharing(variable: str, pool: Split, examples: Split, rng: np.random.Generator) -> Split:
    """For each example, one of `pool` with the same value of `variable`, the same read-out, and a random rest.

    Where the pool lacks that value, it is any with the read-out, and where it lacks that too, the example itself.
    """
    draws = rng.random((len(examples), 1))
    offered, wanted = ([_readouts(split), split.latents[variable]] for split in (pool, examples))
    rows = _matches(offered, wanted, draws)[:, 0]
    if (rows >= 0).all():
        return pool.take(rows)
    rows = torch.where(rows >= 0, rows, _matches(offered[:1], wanted[:1], draws)[:, 0])
    return Split.join([pool, examples]).take(torch.where(rows >= 0, rows, len(pool) + torch.arange(len(examples))))
