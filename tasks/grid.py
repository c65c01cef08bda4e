"""The base of composite tasks in which every (context, A, B) has an answer."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Annotated

import torch
from jaxtyping import Bool, Int
from pydantic import Field
from torch import Tensor

from ..core.errors import InputError
from ..core.options import Options
from ..core.records.audit import Audit
from ..core.seeding import rng_for
from .shortcuts import audit_composite
from .task import Slot, Split, Task

MAX_CELLS = 2**24  # retrieval tallies votes for every (A, B, class)

Latents = dict[str, Tensor]
Density = Annotated[float, Field(gt=0, le=1, description="a share of the training pool, in (0, 1]")]


class DensityOptions(Options):
    density: Density = 1.0


def share_of(size: int, share: float) -> int:
    """Rounded down, from the decimal as typed: 0.29 * 100 is just under 29 in floating point."""
    return int(Fraction(str(share)) * size)


def encode(symbols: Latents, slots: Sequence[Slot], alphabets: Sequence[Tensor]) -> tuple[Tensor, Latents]:
    """The tokens of these symbols, and the symbols together with the values that they hide."""
    hidden = {name: values[symbols[slot.name]] for slot in slots for name, values in slot.hidden.items()}
    tokens = [alphabets[slot.position][symbols[slot.name]] for slot in sorted(slots, key=lambda slot: slot.position)]
    return torch.stack(tokens, 1), symbols | hidden


class Grid(Task):
    """A subclass sets `seed`, its slots, `alphabets`, `n_tokens`, `n_classes` and `readout`, and calls `split`."""

    amount = "density"
    context: Slot
    constituents: tuple[Slot, Slot]

    @abstractmethod
    def label(self, latents: Mapping[str, Tensor]) -> Int[Tensor, " example"]:
        """From each slot's symbols and hidden values."""

    def queries(self) -> tuple[Tensor, ...]:
        """The context, A and B of every example there is."""
        return torch.cartesian_prod(*(torch.arange(slot.size) for slot in self._slots)).unbind(1)

    def split(self, held: Bool[Tensor, " query"], density: float = 1.0) -> None:
        """Hold out these of the `queries`, and train on a share of the others."""
        pool, heldout = (self.examples(*(each[rows] for each in self.queries())) for rows in (~held, held))
        kept = share_of(len(pool), density)
        if kept < 2:
            mend = "raise it so that at least 2 are kept"
            raise InputError(f"task.density: {density} keeps {kept} of {len(pool)} examples; {mend}")
        # A prefix of one order, so that the training sets are nested across densities.
        self.splits = {"train": pool.take(self.order(pool)[:kept].sort().values), "heldout": heldout}
        self._spoilt = self._control_examples(*(heldout.latents[slot.name] for slot in self._slots))
        self.controls = {name: replace(each, labels=heldout.labels) for name, each in self._spoilt.items()}

    def order(self, pool: Split) -> Int[Tensor, " example"]:
        """The order in which the pool's examples join the training split as the density rises."""
        return self.permutation("density", len(pool))

    def permutation(self, purpose: str, size: int) -> Int[Tensor, " size"]:
        return torch.from_numpy(rng_for(self.seed, purpose).permutation(size))

    def audit(self) -> Audit:
        facts = audit_composite(self.train, self.heldout, self.context, self.constituents, self.n_classes)
        same = {name: (each.labels == self.heldout.labels).numpy() for name, each in self._spoilt.items()}
        return facts | {"same_answer": {name: float(agrees.mean()) for name, agrees in same.items()}}

    @property
    def _slots(self) -> tuple[Slot, ...]:
        return (self.context, *self.constituents)

    def examples(self, *symbols: Tensor) -> Split:
        named = {slot.name: each for slot, each in zip(self._slots, symbols, strict=True)}
        tokens, latents = encode(named, self._slots, self.alphabets)
        return Split(tokens, self.label(latents), latents)

    def _control_examples(self, c: Tensor, a: Tensor, b: Tensor) -> dict[str, Split]:
        rng, contexts = rng_for(self.seed, "one-sided"), self.context.size
        any_a, any_b = (torch.from_numpy(rng.integers(slot.size, size=len(c))) for slot in self.constituents)
        queries = {"a-only": (c, a, any_b), "b-only": (c, any_a, b)}
        if contexts > 1:
            other = (c + torch.from_numpy(rng.integers(1, contexts, len(c)))) % contexts
            queries = {"wrong-context": (other, a, b)} | queries
        return {name: self.examples(*query) for name, query in queries.items()}
