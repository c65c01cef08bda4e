"""Is r the result of an operation on a and b? Two domains put the three numbers in different orders."""

from __future__ import annotations

from dataclasses import replace
from math import ceil
from statistics import fmean
from typing import Any, ClassVar

import numpy as np
import torch
from pydantic import Field

from ...core.options import Options
from ...core.records.audit import Audit
from ...core.records.words import Words
from ...core.seeding import rng_for
from ..pairs import Pairs
from ..subtasks import Subtask
from ..task import ALL, Slot, Split, Task
from .rules import NUMBERS, OPERATIONS, identical_operations, shortcuts
from .subtask import END, SyntaxSubtask

USUAL = ("ADD", "SUB", "MAX", "MIN")
SAMPLED = {"train": 1024, "heldout": 128}  # of each subtask
KEYS = {"domain": 4, "operation": len(OPERATIONS), "meta": 4}
"""Each one's width. The key `meta` is the further input `meta_key`."""


class SyntaxOptions(Options):
    heldout: float = Field(0.1, gt=0, le=0.5, description="a share of the pairs {a, b} to hold out, in (0, 0.5]")
    keys: bool = Field(True, description="true (keys are further inputs) or false (the last token names the domain)")


class Syntax(Task):
    """Batches are always fresh. The splits are fixed samples of the eight usual subtasks, for the probes."""

    Options = SyntaxOptions
    usual_model = "phase"
    usual_probes = ("subtasks", "targets")
    without_extras: ClassVar[dict[str, Any]] = {"keys": False}
    n_tokens, n_classes, readout, most_scored = END + KEYS["domain"], 2, 4, 2048
    paired = ("context", "operation")

    def __init__(self, options: SyntaxOptions, seed: int) -> None:
        self.options, self.seed = options, seed
        ends = END + torch.arange(1 if options.keys else KEYS["domain"])
        self.alphabets = (NUMBERS + torch.arange(len(OPERATIONS)), *[torch.arange(NUMBERS)] * 3, ends)
        self.context = Slot("context", self.readout, 2, key="domain" if options.keys else None)
        # The numbers' positions are those of domain 0.
        numbers = (Slot(name, 1 + place, NUMBERS) for place, name in enumerate(("a", "b", "result")))
        operation = Slot("operation", 0, len(USUAL), key="operation" if options.keys else None)
        self.slots = (self.context, operation, *numbers)

        unordered = np.column_stack(np.triu_indices(NUMBERS))
        a, b = rng_for(seed, "holdout").permutation(unordered)[: ceil(options.heldout * len(unordered))].T
        self._held = np.zeros((NUMBERS, NUMBERS), dtype=bool)
        self._held[a, b] = self._held[b, a] = True
        self.trained_pairs, self.heldout_pairs = np.argwhere(~self._held), np.argwhere(self._held)
        self.splits = {name: self._sample(name) for name in SAMPLED}
        self._other_domain = self._under(self.heldout, 1 - self.heldout.latents["context"])
        self.controls = {"wrong-context": replace(self._other_domain, labels=self.heldout.labels)}

    @property
    def usual_subtasks(self) -> list[str]:
        return [f"{operation}/{domain}" for domain in (0, 1) for operation in USUAL]

    def subtask(self, name: str) -> Subtask:
        return Subtask(self) if name == ALL else SyntaxSubtask(self, name)

    def batch(self, seed: int, step: int, size: int = 256) -> Split:
        """Of one subtask; they take turns."""
        names = self.usual_subtasks
        return SyntaxSubtask(self, names[step % len(names)]).drawn(rng_for(seed, "batch", step), size)

    def counterfactuals(self, variable: str, sources: Split, most: int, rng: np.random.Generator) -> Pairs:
        """A base has its source's three numbers in the same places, so a new context changes the key alone."""
        domains, operations = sources.latents["context"], sources.latents["operation"]
        if variable == "context":
            bases = self._under(sources, 1 - domains)
        else:
            others = (operations + torch.from_numpy(rng.integers(1, len(USUAL), len(sources)))) % len(USUAL)
            bases = self._under(sources, domains, others)
        usable = (bases.labels != self._under(sources, domains).labels).numpy()
        if variable == "context":
            usable &= ~self._held[bases.latents["a"].numpy(), bases.latents["b"].numpy()]
        kept = torch.from_numpy(rng.permutation(np.flatnonzero(usable))[:most])
        return Pairs(bases.take(kept), self._under(sources, domains).take(kept))

    def audit(self) -> Audit:
        def by_operation(rule: str) -> dict[str, float]:
            return {name: shortcuts(name, 1)[rule] for name in OPERATIONS}

        def inputs(split: Split) -> list[tuple[int, ...]]:
            return list(map(tuple, torch.column_stack([split.tokens, split.latents["context"]]).tolist()))

        trained = set(inputs(self.train))
        return {
            "train": len(self.train),
            "heldout": len(self.heldout),
            "leaked": sum(each in trained for each in inputs(self.heldout)),
            "twin_rate": 0.0,
            "hidden_values": 0,
            "unchanged_rule": by_operation("unchanged-rule"),
            "order_blind": by_operation("order-blind"),
            "repeated_token": by_operation("repeated-token"),
            "identical_operations": identical_operations(),
            "same_answer": {"wrong-context": float((self._other_domain.labels == self.heldout.labels).double().mean())},
            "floor": fmean(shortcuts(name, 0)["floor"] for name in USUAL),
            "ceiling": 1.0,
        }

    def words(self) -> Words:
        law = "the answer says whether r is an operation's result on a and b; domain 0 writes a b r, and domain 1 r a b"
        return {
            "description": law,
            "positions": ["operation", "1st", "2nd", "3rd", "end"],
            "slots": ["operation", "a", "b", "result", "context"],
            "variables": {"context": "domain"},
            "contexts": 2,
            "keyed": self.options.keys,
            "floor": "the accuracy of the best rule that sees only one of the three numbers",
        }

    def _sample(self, split: str) -> Split:
        parts = [getattr(self.subtask(name), split) for name in self.usual_subtasks]
        joined = Split.join([part.take(torch.arange(len(part))[: SAMPLED[split]]) for part in parts])
        return joined.take(torch.from_numpy(rng_for(self.seed, split).permutation(len(joined))))

    def _under(self, split: Split, domains: torch.Tensor, operations: torch.Tensor | None = None) -> Split:
        """The same numbers in the same places, read in these domains and with these operations."""
        which = domains * len(USUAL) + (split.latents["operation"] if operations is None else operations)
        parts = [
            SyntaxSubtask(self, name).sentences(split.tokens[which == place, 1:4].numpy())
            for place, name in enumerate(self.usual_subtasks)
        ]
        return Split.join(parts).take(which.argsort(stable=True).argsort())
