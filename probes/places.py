"""Where in an example a probe reads or edits: at a position, or at a role, whose position differs by example."""

from functools import cached_property
from typing import Annotated, Any, Literal, NamedTuple

import torch
from jaxtyping import Bool, Float, Int
from pydantic import Field
from torch import Tensor

from ..core.errors import InputError
from ..core.records.words import READ_OUT
from ..tasks.task import Slot, Split, Task
from .probe import Row

MOST_POSITIONS = 16  # that are taken one by one without being asked for: the cost is quadratic
USUAL_LENGTH = 32
CHANGED, UNCHANGED = "changed", "unchanged"

Positions = Annotated[
    Literal["auto", "all"] | list[Annotated[int, Field(ge=0)]],
    Field(description='"auto", "all", or a list of positions, counted from 0'),
]
Mask = Bool[Tensor, "example pos"]
Index = Int[Tensor, "example place"]


class Place(NamedTuple):
    """With neither, it is every position at once."""

    position: int | None = None
    role: str | None = None

    def row(
        self, metric: str, value: Any, site: str, variable: str | None = None, control: str = "none", **further: Any
    ) -> Row:
        coordinates = further | ({"role": self.role} if self.role else {})
        return Row(metric, float(value), site, self.position, variable, control, coordinates or None)


EVERYWHERE = Place()


def affordable(task: Task, count: int, length: int = USUAL_LENGTH) -> int:
    """That many examples, or of those longer than `length`, as many as have the same tokens in all."""
    return max(2, min(count, count * length // len(task.alphabets)))


def gathered(activations: Float[Tensor, "example pos d"], index: Index) -> Float[Tensor, "example place d"]:
    return activations[torch.arange(len(index))[:, None], index]


class Places:
    """A site's `length` is its number of positions. Where a model has merged some, only the read-out is known."""

    def __init__(self, task: Task, positions: Literal["auto", "all"] | list[int], probe: str) -> None:
        self._task, self._length = task, len(task.alphabets)
        has_slots = any(isinstance(each, Slot) for each in task.variables)
        self.by_role = not task.n_features and (self._length > MOST_POSITIONS or not has_slots)
        self.visible = range(task.readout + 1 if self.by_role else self._length)
        self.moving = task.shared_readout is None or bool(task.roles(task.heldout))
        if isinstance(positions, list):
            if beyond := [at for at in positions if at not in self.visible]:
                mend = f"use positions from 0 to {self.visible[-1]}, since later ones cannot reach the answer"
                raise InputError(f"probe.{probe}.positions: got {beyond[0]}; {mend}")
            self.positions = sorted(set(positions))
        else:
            usual = not self.moving and len(self.visible) <= MOST_POSITIONS
            self.positions = list(self.visible) if usual or positions == "all" else []

    def _roles(self, split: Split) -> dict[str, Mask]:
        readouts = torch.full((len(split),), self._task.readout) if split.readouts is None else split.readouts
        positions = torch.arange(self._length)
        own = {name: mask & (positions <= readouts[:, None]) for name, mask in self._task.roles(split).items()}
        return own | {READ_OUT: positions == readouts[:, None]}

    @cached_property
    def _single_roles(self) -> list[str]:
        """Those that are one position in every example, and never that of a later one."""
        task, kept = self._task, [READ_OUT]
        if task.roles(task.heldout):
            roles = self._roles(Split.join([task.train, task.heldout]))
            taken = roles.pop(READ_OUT)
            for name, mask in reversed(roles.items()):
                if (mask.sum(1) == 1).all() and not (mask & taken).any():
                    kept, taken = [name, *kept], taken | mask
        return kept

    def singles(self, length: int, *, every_position: bool = False) -> list[Place]:
        """The places that are one position in each example."""
        if length != self._length:
            return [Place(role=READ_OUT)]
        roles = self._single_roles if self.by_role or self._task.readout not in self.positions else []
        positions = self.visible if every_position else self.positions
        twice = self._task.shared_readout if roles and not every_position else None
        return [*(Place(at) for at in positions if at != twice), *(Place(role=name) for name in roles)]

    def index(self, places: list[Place], split: Split, length: int) -> Index:
        if length != self._length:
            return torch.full((len(split), len(places)), length - 1)
        roles = self._roles(split) if any(place.role for place in places) else {}
        return torch.stack(
            [roles[role].int().argmax(1) if role else torch.full((len(split),), at or 0) for at, role in places], 1
        )

    def between(self, base: Split, source: Split, length: int) -> dict[Place, Mask]:
        """The places to patch in a pair. A role has its positions in both examples, less those of earlier roles.

        A task without roles of its own has those of the tokens that differ, and of the others before the read-out.
        """
        positions = torch.arange(length).expand(len(base), -1)
        if length != self._length:
            return {Place(role=READ_OUT): positions == length - 1, EVERYWHERE: positions >= 0}
        masks = {Place(at): positions == at for at in self.positions}
        if self.by_role:
            ours, theirs = self._roles(base), self._roles(source)
            readout = ours.pop(READ_OUT)
            free = positions < readout.int().argmax(1, keepdim=True)
            changed = base.tokens != source.tokens
            roles = {name: mask | theirs[name] for name, mask in ours.items()} or {
                CHANGED: changed,
                UNCHANGED: ~changed,
            }
            for name, mask in roles.items():
                masks[Place(role=name)], free = mask & free, free & ~mask
            masks[Place(role=READ_OUT)] = readout
        return masks | {EVERYWHERE: positions >= 0}
