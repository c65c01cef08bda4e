"""A user's own table of symbols, a row for each example."""

import hashlib
import json
from pathlib import Path

import numpy as np
import torch

from ...core.errors import InputError
from ...core.records.audit import Audit
from ...core.records.words import Words
from ...core.seeding import rng_for
from ..grid import encode, share_of
from ..rows import first_rows, row_ids, seeded_holdout
from ..shortcuts import audit_composite
from ..task import Split, Task
from .examples import distinct_examples
from .layout import Layout
from .roles import TableOptions, assign_roles
from .sheet import name_key, read_sheet
from .words import table_words

Codes = dict[str, np.ndarray]

KNOWN_QUERIES = 0.9  # the share of a control's queries that must be rows, for a perfect model's score to be given


class Table(Task):
    """Two inputs, with or without a context, make a composite task. Each column has tokens of its own.

    `symbols[name]` spells out the values of `latents[name]`, and `classes` those of the labels.
    """

    Options = TableOptions
    amount = "density"

    def __init__(self, options: TableOptions, seed: int) -> None:
        self.options, self.seed = options, seed
        self._sheet = sheet = read_sheet(Path(options.path))
        self._roles = roles = assign_roles(sheet, options)
        self._examples = examples = distinct_examples(sheet, roles)
        if examples.leaks and not options.allow_leaks:
            raise InputError(
                f"{sheet.path}: the same inputs are in both splits ({examples.leaks}); "
                "keep each in one, or set task.allow_leaks = true"
            )
        self._layout = layout = Layout(roles)
        if layout.is_composite:
            self.context, self.constituents = layout.context, (layout.inputs[0], layout.inputs[1])
        else:
            self.usual_probes = ("targets",)
        sizes = [slot.size for slot in layout.slots]
        self.n_tokens, self.n_classes, self.readout = sum(sizes), len(roles.label.symbols), len(sizes) - 1
        self.alphabets = torch.arange(self.n_tokens).split(sizes)
        self.symbols = {name: tuple(column.symbols) for name, column in layout.columns.items()}
        # Labels are numbered at random, as in the built-in tasks: a probe may take the next one for an unrelated one.
        # With a split of its own, the table is the same task for every seed, so one model fits them all.
        numbers = rng_for(0 if roles.split else seed, "labels").permutation(self.n_classes)
        self.classes = tuple(roles.label.symbols[code] for code in numbers.argsort())

        self._labels = numbers[roles.label.codes[examples.rows]]
        self._latents = {layout.context.name: np.zeros_like(self._labels)}
        self._latents |= {name: each.codes[examples.rows] for name, each in layout.columns.items()}
        held = self._seeded_holdout() if examples.held is None else examples.held
        self.splits = {"train": self._take(self._training_rows(np.flatnonzero(~held))), "heldout": self._take(held)}
        self.controls = self._controls()

    def _seeded_holdout(self) -> np.ndarray:
        layout, latents, total = self._layout, self._latents, len(self._labels)
        symbols = [*(latents[slot.name] for slot in layout.slots), self._labels]
        in_context = [latents[layout.context.name] * slot.size + latents[slot.name] for slot in layout.inputs]
        wanted = max(1, share_of(total, self.options.heldout))
        held = seeded_holdout(symbols, in_context, wanted, rng_for(self.seed, "holdout"))
        if not held.any():
            rarest = max((*self._roles.shown, self._roles.label), key=lambda column: len(column.symbols))
            raise InputError(
                f"{self._sheet.path}: no row can be held out without taking a symbol from training ({rarest} has "
                f"{len(rarest.symbols):,} in {total:,} distinct rows); add rows that share symbols, or a column split"
            )
        return held

    def _training_rows(self, pool: np.ndarray) -> np.ndarray:
        """A prefix of one order, so that the training sets are nested across densities."""
        kept = share_of(len(pool), self.options.density)
        if kept < 2:
            raise InputError(
                f"task.density: {self.options.density} keeps {kept} of the {len(pool)} training rows of "
                f"{self._sheet.path.name}; raise it or add rows, so that at least 2 are kept"
            )
        return np.sort(rng_for(self.seed, "density").permutation(pool)[:kept])

    def _take(self, rows: np.ndarray) -> Split:
        return self._split({name: values[rows] for name, values in self._latents.items()}, self._labels[rows])

    def _split(self, given: Codes, labels: np.ndarray) -> Split:
        symbols = {name: torch.from_numpy(values).long() for name, values in given.items()}
        tokens, latents = encode(symbols, self._layout.slots, self.alphabets)
        return Split(tokens, torch.from_numpy(labels), latents)

    def _controls(self) -> dict[str, Split]:
        latents = {name: values.numpy() for name, values in self.heldout.latents.items()}
        context, rng, n = self._layout.context, rng_for(self.seed, "controls"), len(self.heldout)
        changes: dict[str, Codes] = {}
        if context.size > 1:
            others = (latents[context.name] + rng.integers(1, context.size, n)) % context.size
            changes["wrong-context"] = {context.name: others}
        if self._layout.is_composite:
            for kept, redrawn in (self.constituents, self.constituents[::-1]):
                changes[f"{kept.name}-only"] = {redrawn.name: rng.integers(redrawn.size, size=n)}
        return {name: self._split(latents | change, self.heldout.labels.numpy()) for name, change in changes.items()}

    def fingerprint(self) -> str:
        """With everything else that a report takes from the table, so that no edit of it finds an old run."""
        columns = [*self._layout.columns.values(), self._roles.label]
        spelt = json.dumps([[name_key(column.name), column.symbols] for column in columns])
        digest = hashlib.sha256(f"{super().fingerprint()}{spelt}{len(self._sheet.lines)}".encode())
        for values in (*self._latents.values(), self._labels):
            digest.update(values.tobytes())
        return digest.hexdigest()

    def audit(self) -> Audit:
        layout = self._layout
        facts = audit_composite(self.train, self.heldout, layout.context, layout.inputs, self.n_classes)
        if not layout.is_composite:
            facts.pop("partner_rate", None)
        new_symbol = ~torch.isin(self.heldout.tokens, self.train.tokens.unique()).all(1)
        unseen = int((new_symbol | ~torch.isin(self.heldout.labels, self.train.labels.unique())).sum())
        repeated = len(self._sheet.lines) - len(self._labels)
        return facts | {"unseen": unseen, "repeated": repeated, "same_answer": self._same_answers()}

    def _same_answers(self) -> dict[str, float]:
        """For each control whose queries the table can answer, how often that answer is the held-out one."""
        names = [slot.name for slot in self._layout.slots]
        shares, n_rows = {}, len(self._labels)
        for control, queries in self.controls.items():
            ids = row_ids([np.concatenate([self._latents[name], queries.latents[name].numpy()]) for name in names])
            rows = first_rows(ids)[ids[n_rows:]]
            known = rows < n_rows
            if known.mean() >= KNOWN_QUERIES:
                shares[control] = float(np.mean(self._labels[rows[known]] == queries.labels.numpy()[known]))
        return shares

    def words(self) -> Words:
        held_share = len(self.heldout) / len(self._labels)
        return table_words(self._sheet, self._roles, self._layout, self._examples.leaks, held_share)
