"""Ways to hold out about a tenth of a composite task's queries, from the easiest to generalise to."""

from collections.abc import Callable
from math import ceil
from typing import Literal

import torch
from jaxtyping import Bool, Int
from torch import Tensor

from ..grid import Grid
from ..rows import row_ids

Holdout = Literal["triples", "pairs", "cells", "block"]
Held = Bool[Tensor, " query"]

SHARE = 0.1


def _triples(task: Grid) -> Held:
    """Each held-out pair is in training under the other context."""
    c, a, b = task.queries()
    return (7 * a + 11 * b + 3 * c) % 10 == 0


def _pairs(task: Grid) -> Held:
    _, a, b = task.queries()
    return (7 * a + 11 * b) % 10 == 0


def _first_synonyms(table: Int[Tensor, "context symbol partner"]) -> Int[Tensor, "context symbol"]:
    """The first symbol that has the same answer as this one with every partner."""
    kinds = torch.stack([rows.unique(dim=0, return_inverse=True)[1] for rows in table])
    return (kinds[:, :, None] == kinds[:, None]).byte().argmax(2)


def _cells(task: Grid) -> Held:
    """Combinations of hidden values and context, with every query that has them, so that no twin remains."""
    c, a, b = task.queries()
    table = task.examples(c, a, b).labels.reshape(task.context.size, *(slot.size for slot in task.constituents))
    # A context may ignore a hidden value, as context 0 of `modulated` does, and then more symbols are synonyms.
    symbols = _first_synonyms(table)[c, a], _first_synonyms(table.mT)[c, b]
    hidden = [
        values[each] for slot, each in zip(task.constituents, symbols, strict=True) for values in slot.hidden.values()
    ]
    cells = torch.from_numpy(row_ids([column.numpy() for column in (c, *hidden)]))
    n_cells = int(cells.max()) + 1
    return task.permutation("cells", n_cells)[cells] < ceil(SHARE * n_cells)


def _block(task: Grid) -> Held:
    """The first A symbols never meet the first B symbols. A symbol's index says nothing of what it hides."""
    _, a, b = task.queries()
    side_a, side_b = (round(SHARE**0.5 * slot.size) for slot in task.constituents)
    return (a < side_a) & (b < side_b)


HOLDOUTS: dict[Holdout, Callable[[Grid], Held]] = {
    "triples": _triples,
    "pairs": _pairs,
    "cells": _cells,
    "block": _block,
}
