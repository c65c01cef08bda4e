"""What these probes share: a model's heads and MLPs, and the held-out examples that they are measured on."""

from functools import cached_property
from typing import Annotated, Any, NamedTuple

import torch
from jaxtyping import Bool, Int
from pydantic import Field
from torch import Tensor

from ...core.errors import InputError
from ...core.options import OptionsT
from ...tasks.task import IGNORED, Split, Task
from ..checkpoint import sample
from ..probe import Probe, Row

HEADS, ATTENTION, MLP = "attn.hook_z", "hook_attn_out", "hook_mlp_out"

ExampleCount = Annotated[int, Field(ge=2, le=2**16, description="a number of held-out examples, from 2 to 65,536")]


class Component(NamedTuple):
    """Something that writes to the residual stream, with the name that a report gives it."""

    name: str
    site: str | None
    head: int | None = None

    @classmethod
    def at(cls, site: str, head: int | None = None) -> "Component":
        layer = site.split(".")[1]
        whole = f"MLP {layer}" if site.endswith(MLP) else f"attention {layer}"
        return cls(whole if head is None else f"L{layer}H{head}", site, head)

    def row(self, metric: str, value: float | Tensor, **coordinates: Any) -> Row:
        return Row(
            metric, float(value), self.site, coordinates={"component": self.name, "head": self.head, **coordinates}
        )


def scored_positions(task: Task, split: Split) -> Bool[Tensor, "example pos"]:
    if split.targets is not None:
        return split.targets != IGNORED
    return (torch.arange(split.tokens.shape[1]) == task.readout).expand(len(split), -1)


def lengths(task: Task, split: Split) -> Int[Tensor, " example"]:
    """Up to each example's last scored position. What follows it is padding, or is never used."""
    scored = scored_positions(task, split)
    return (scored * torch.arange(1, scored.shape[1] + 1)).amax(1)


class ComponentProbe(Probe[OptionsT]):
    """A probe of a transformer's parts. Its options have `examples`."""

    edits = True

    @cached_property
    def examples(self) -> Split:
        options: Any = self.options
        return sample(self.task.heldout, options.examples, self.task.seed)

    def sites_of(self, *kinds: str) -> list[str]:
        """The model's sites of these kinds. A model with none is refused."""
        if self.task.n_features or not (found := [site for site in self.editable if site.endswith(kinds)]):
            raise InputError(
                f"probes: {self.name} needs a transformer, and this model has no hook blocks.N.{' or '.join(kinds)}; "
                "remove the probe, or use lens, which needs only the residual stream"
            )
        return found
