"""The alien-symbol tasks: `[context, A, B]` maps to arithmetic on values that the tokens hide."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import replace
from fractions import Fraction
from typing import Any, ClassVar, Self

import numpy as np
import torch
from pydantic import Field, model_validator
from torch import Tensor

from .errors import InputError
from .options import Options
from .seeding import stream
from .shortcuts import audit_composite
from .task import Slot, Split, Task

Hidden = dict[str, Tensor]

MAX_CELLS = 2**24  # retrieval tallies votes for every (A, B, class)


class AlienOptions(Options):
    density: float = Field(1.0, gt=0, le=1, description="a share of the training pool, in (0, 1]")
    n_a: int = Field(64, ge=4, le=512, description="a number of A symbols, from 4 to 512")
    n_b: int = Field(64, ge=4, le=512, description="a number of B symbols, from 4 to 512")
    modulus: int = Field(17, ge=2, le=512, description="a modulus (the number of classes), from 2 to 512")

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if self.n_a * self.n_b * self.modulus > MAX_CELLS:
            raise ValueError(f"task.n_a × task.n_b × task.modulus is over {MAX_CELLS:,}; lower one of them")
        return self


class Alien(Task):
    Options = AlienOptions
    amount = "density"
    readout = 2
    law: ClassVar[str]

    @abstractmethod
    def draw_hidden(self, rng: np.random.Generator) -> tuple[Hidden, Hidden]:
        """The hidden values of each A symbol and of each B symbol."""

    @abstractmethod
    def answers(self, hidden: Hidden) -> tuple[Tensor, Tensor]:
        """The answers in context 0 and in context 1, before the modulus."""

    def __init__(self, options: AlienOptions, seed: int) -> None:
        self.options, self.seed = options, seed
        sizes = [2, options.n_a, options.n_b]
        self.n_tokens, self.n_classes = sum(sizes), options.modulus
        self.alphabets = self._permutation("tokens", self.n_tokens).split(sizes)
        hidden_a, hidden_b = self.draw_hidden(stream(seed, "hidden"))
        self.context = Slot("context", 0, 2)
        self.constituents = (Slot("a", 1, options.n_a, hidden_a), Slot("b", 2, options.n_b, hidden_b))

        c, a, b = torch.cartesian_prod(*map(torch.arange, sizes)).unbind(1)
        held = (7 * a + 11 * b + 3 * c) % 10 == 0
        pool = self._examples(c[~held], a[~held], b[~held])
        # The decimal as typed, since 0.29 * 100 is just under 29 in floating point.
        kept = int(Fraction(str(options.density)) * len(pool))
        if kept < 2:
            raise InputError(
                f"task.density: {options.density} keeps {kept} of {len(pool)} examples; "
                f"raise it so that at least 2 are kept"
            )
        # A prefix of one order, so that the training sets are nested across densities.
        train = pool.take(self._permutation("density", len(pool))[:kept].sort().values)
        self.splits = {"train": train, "heldout": self._examples(c[held], a[held], b[held])}
        self._spoilt = self._spoil(c[held], a[held], b[held])
        self.controls = {name: replace(each, labels=self.heldout.labels) for name, each in self._spoilt.items()}

    def _permutation(self, purpose: str, size: int) -> Tensor:
        return torch.from_numpy(stream(self.seed, purpose).permutation(size))

    def _examples(self, c: Tensor, a: Tensor, b: Tensor) -> Split:
        latents = {"context": c, "a": a, "b": b}
        for slot in self.constituents:
            latents |= {name: values[latents[slot.name]] for name, values in slot.hidden.items()}
        answers = torch.where(c == 0, *self.answers(latents)) % self.n_classes
        tokens = [alphabet[symbols] for alphabet, symbols in zip(self.alphabets, (c, a, b), strict=True)]
        return Split(torch.stack(tokens, 1), self._permutation("labels", self.n_classes)[answers], latents)

    def _spoil(self, c: Tensor, a: Tensor, b: Tensor) -> dict[str, Split]:
        rng = stream(self.seed, "one-sided")
        any_a, any_b = (torch.from_numpy(rng.integers(slot.size, size=len(c))) for slot in self.constituents)
        queries = {"wrong-context": (1 - c, a, b), "a-only": (c, a, any_b), "b-only": (c, any_a, b)}
        return {name: self._examples(*query) for name, query in queries.items()}

    def _spread(self, rng: np.random.Generator, size: int) -> Tensor:
        """Values that cover the field as evenly as `size` allows."""
        return torch.from_numpy(rng.permutation(np.resize(rng.permutation(self.n_classes), size)))

    def audit(self) -> dict[str, Any]:
        facts = audit_composite(self.train, self.heldout, self.context, self.constituents, self.n_classes)
        same = {name: (each.labels == self.heldout.labels).numpy() for name, each in self._spoilt.items()}
        return facts | {"same_answer": {name: float(agrees.mean()) for name, agrees in same.items()}}

    def words(self) -> dict[str, Any]:
        return {"description": f"{self.law}, mod {self.n_classes}", "positions": ["context", "A", "B"]}


class Fixed(Alien):
    law = "A hides u and B hides v; the answer is u·v in context 0 and u·(2v + 3) + 5 in context 1"

    def draw_hidden(self, rng: np.random.Generator) -> tuple[Hidden, Hidden]:
        return {"u": self._spread(rng, self.options.n_a)}, {"v": self._spread(rng, self.options.n_b)}

    def answers(self, hidden: Hidden) -> tuple[Tensor, Tensor]:
        u, v = hidden["u"], hidden["v"]
        return u * v, u * (2 * v + 3) + 5


class Modulated(Alien):
    law = "A hides α, β, γ and B hides x; the answer is α·x + β in context 0 and α·x² + β·x + γ in context 1"

    def draw_hidden(self, rng: np.random.Generator) -> tuple[Hidden, Hidden]:
        alpha, beta, gamma = torch.from_numpy(rng.integers(self.n_classes, size=(3, self.options.n_a)))
        return {"alpha": alpha, "beta": beta, "gamma": gamma}, {"x": self._spread(rng, self.options.n_b)}

    def answers(self, hidden: Hidden) -> tuple[Tensor, Tensor]:
        alpha, beta, gamma, x = (hidden[name] for name in ("alpha", "beta", "gamma", "x"))
        return alpha * x + beta, alpha * x * x + beta * x + gamma
