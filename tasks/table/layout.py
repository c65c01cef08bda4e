"""Where a table's columns stand in the model's input, and under which names probes know them."""

import re
from collections.abc import Collection
from math import prod

import numpy as np
import torch

from ..task import Slot
from .roles import Roles
from .sheet import Column, name_key

# As in the built-in tasks: retrieval tallies votes for every (context, A, B, class).
MAX_CONSTITUENT = 512
MAX_VOTES = 2**25
RESERVED = ("context", "a", "b", "answer", "label")


class Layout:
    """`slots` are the positions, and `columns` gives each latent's column.

    In a composite task the latents are `context`, `a` and `b`, whatever the columns are called.
    """

    def __init__(self, roles: Roles) -> None:
        self.context = Slot("context", 0, len(roles.context.symbols) if roles.context else 1)
        self.not_composite_because = _why_not_composite(roles, self.context.size)
        self.is_composite = self.not_composite_because is None
        self.columns: dict[str, Column] = {"context": roles.context} if roles.context else {}
        leading = [self.context] if roles.context or self.is_composite else []
        self.inputs: list[Slot] = []
        for place, column in enumerate(roles.inputs):
            name = "ab"[place] if self.is_composite else _unused_name(name_key(column.name), ["context", *self.columns])
            self.columns[name] = column
            self.inputs.append(Slot(name, len(leading) + place, len(column.symbols)))
        for given, column in roles.latents.items():
            name = _unused_name(given, [*RESERVED, *self.columns])
            self.columns[name] = column
            if self.is_composite:
                self._hide(name, column)
        self.slots = [*leading, *self.inputs]

    def _hide(self, name: str, latent: Column) -> None:
        """Make it a hidden value of the first constituent whose symbol fixes it, if there is one."""
        for place, slot in enumerate(self.inputs):
            symbols, values = self.columns[slot.name].codes, np.zeros(slot.size, dtype=np.int64)
            values[symbols] = latent.codes
            if np.array_equal(values[symbols], latent.codes):
                hidden = {**slot.hidden, name: torch.from_numpy(values)}
                self.inputs[place] = Slot(slot.name, slot.position, slot.size, hidden)
                return


def _unused_name(name: str, taken: Collection[str]) -> str:
    """A name that no other latent has, without the characters that divide the names of arrays and signals."""
    name = re.sub("[/@]", "_", name)
    while name in taken:
        name += "_"
    return name


def _why_not_composite(roles: Roles, n_contexts: int) -> str | None:
    sizes = [len(column.symbols) for column in roles.inputs]
    if len(sizes) != 2:
        return "two inputs, with or without a context"
    if not all(2 <= size <= MAX_CONSTITUENT for size in sizes):
        return f"2 to {MAX_CONSTITUENT} symbols in each input"
    if n_contexts * prod(sizes) * len(roles.label.symbols) > MAX_VOTES:
        return f"at most {MAX_VOTES:,} combinations of inputs and label"
    return None
