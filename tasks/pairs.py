"""Counterfactual pairs of a task with a context. The *base* is the run that is edited; the *source* donates."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np
import torch
from jaxtyping import Int
from torch import Tensor

from .rows import joint_ids
from .task import Composite, Slot, Split

DRAWS = 8  # partners that are tried before an example is left out


@dataclass(frozen=True)
class Pairs:
    """Row for row, examples that differ in one variable and in their answer."""

    base: Split
    source: Split

    def __len__(self) -> int:
        return len(self.base)

    def reversed(self) -> "Pairs":
        return Pairs(self.source, self.base)


@runtime_checkable
class OwnPairs(Protocol):
    """A task with too many examples for its splits to hold a given one's partner, so that it makes them."""

    slots: tuple[Slot, ...]
    paired: tuple[str, ...]

    def counterfactuals(self, variable: str, sources: Split, most: int, rng: np.random.Generator) -> Pairs: ...


def slots(task: Composite | OwnPairs) -> dict[str, Slot]:
    every = task.slots if isinstance(task, OwnPairs) else (task.context, *task.constituents)
    return {slot.name: slot for slot in every}


def paired(task: Composite | OwnPairs) -> list[str]:
    """The variables in which a pair can differ."""
    return list(task.paired if isinstance(task, OwnPairs) else slots(task))


def _matches(
    pool: Split, examples: Split, same: Sequence[str], rng: np.random.Generator, draws: int
) -> Int[Tensor, "example draw"]:
    """Random rows of `pool` that agree with each example on the latents `same`, or −1 where none does."""
    offered, wanted = joint_ids(pool, examples, same)
    order = np.argsort(offered, kind="stable")
    first, end = (np.searchsorted(offered[order], wanted, side)[:, None] for side in ("left", "right"))
    picks = first + (rng.random((len(examples), draws)) * (end - first)).astype(np.int64)
    return torch.from_numpy(np.where(end > first, order[picks.clip(max=len(pool) - 1)], -1))


def counterfactuals(
    task: Composite | OwnPairs, variable: str, bases: Split, sources: Split, most: int, rng: np.random.Generator
) -> Pairs:
    """Up to `most` of the sources, each with one of the bases. There may be none."""
    if isinstance(task, OwnPairs):
        return task.counterfactuals(variable, sources, most, rng)
    rows = _matches(bases, sources, [name for name in slots(task) if name != variable], rng, DRAWS)
    usable = (rows >= 0) & (bases.labels[rows] != sources.labels[:, None])
    kept = torch.from_numpy(rng.permutation(np.flatnonzero(usable.any(1).numpy()))[:most])
    return Pairs(bases.take(rows[kept, usable[kept].int().argmax(1)]), sources.take(kept))


def sharing(variable: str, pool: Split, examples: Split, rng: np.random.Generator) -> Split:
    """For each example, one with the same value of `variable` and random others. `pool` holds the examples."""
    return pool.take(_matches(pool, examples, [variable], rng, 1)[:, 0])
