"""The variables of a task that can be decoded or erased, each with its control task."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from zlib import crc32

import torch
from jaxtyping import Int
from torch import Tensor

from ...core.errors import InputError
from ...core.seeding import rng_for
from ...tasks.task import Latent, Slot, Split, Task

MOST_VALUES = 512


@dataclass(frozen=True)
class Variable:
    name: str
    n_values: int
    seed: int
    values: Callable[[Split], Int[Tensor, " example"]]
    carrier: Slot | None = None
    """For a hidden value, the slot whose symbol fixes it."""

    def permuted(self, split: Split) -> Int[Tensor, " example"]:
        """A hidden value permuted among the symbols, which only memorising can fit; any other, among examples."""
        rng = rng_for(self.seed, f"permuted {self.name}", 0 if self.carrier else crc32(split.tokens.numpy().tobytes()))
        if self.carrier is None:
            return self.values(split)[torch.from_numpy(rng.permutation(len(split)))]
        hidden = self.carrier.hidden[self.name][torch.from_numpy(rng.permutation(self.carrier.size))]
        return hidden[split.latents[self.carrier.name]]


def _latent(name: str, split: Split) -> Int[Tensor, " example"]:
    return split.latents[name]


def variables(task: Task, probe: str) -> dict[str, Variable]:
    """The task's own, their hidden values, and the answer, unless a latent is the answer already."""
    offered = [each for each in task.variables if each.size <= MOST_VALUES]
    if not offered:
        raise InputError(
            f"probes: {probe} needs a variable, which is a latent with one whole number for each example and 2 to "
            f"{MOST_VALUES} different values, and this task has none; give your own task such `latents`, or remove "
            "the probe"
        )
    found = [Variable(each.name, each.size, task.seed, each.codes) for each in offered]
    for slot in (each for each in offered if isinstance(each, Slot)):
        for name, values in slot.hidden.items():
            found.append(Variable(name, int(values.max()) + 1, task.seed, partial(_latent, name), slot))
    heldout, answer = task.heldout, "answer"
    if not any(
        isinstance(each, Latent) and heldout.latents[each.name].long().equal(heldout.labels) for each in offered
    ):
        while answer in heldout.latents:
            answer += "_"
        found.append(Variable(answer, task.n_classes, task.seed, attrgetter("labels")))
    return {variable.name: variable for variable in found}
