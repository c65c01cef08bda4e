"""The variables of a task with a context that can be decoded or erased, each with its control task."""

from dataclasses import dataclass
from zlib import crc32

import torch
from jaxtyping import Int
from torch import Tensor

from ...core.seeding import rng_for
from ...tasks.pairs import OwnPairs, slots
from ...tasks.task import Composite, Slot, Split, Task

ANSWER = "answer"


@dataclass(frozen=True)
class Variable:
    name: str
    n_values: int
    seed: int
    carrier: Slot | None = None
    """For a hidden value, the slot whose symbol fixes it."""

    def values(self, split: Split) -> Int[Tensor, " example"]:
        return split.labels if self.name == ANSWER else split.latents[self.name]

    def permuted(self, split: Split) -> Int[Tensor, " example"]:
        """A hidden value permuted among the symbols, which only memorising can fit; any other, among examples."""
        rng = rng_for(self.seed, f"permuted {self.name}", 0 if self.carrier else crc32(split.tokens.numpy().tobytes()))
        if self.carrier is None:
            return self.values(split)[torch.from_numpy(rng.permutation(len(split)))]
        hidden = self.carrier.hidden[self.name][torch.from_numpy(rng.permutation(self.carrier.size))]
        return hidden[split.latents[self.carrier.name]]


def variables(task: Task) -> dict[str, Variable]:
    assert isinstance(task, Composite | OwnPairs)
    found = [Variable(slot.name, slot.size, task.seed) for slot in slots(task).values()]
    for slot in slots(task).values():
        found += [Variable(name, int(values.max()) + 1, task.seed, slot) for name, values in slot.hidden.items()]
    return {variable.name: variable for variable in (*found, Variable(ANSWER, task.n_classes, task.seed))}
