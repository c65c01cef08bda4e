"""Can a direction move the model from a trained example's answer to its held-out partner's?"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor

from ...core.errors import InputError
from ...core.options import Choice
from ...core.seeding import rng_for
from ...models.editing import Editor, Trace, is_residual, key_site
from ...tasks.pairs import Pairs, counterfactuals, sharing, slots
from ...tasks.task import Composite, Split
from ..checkpoint import Checkpoint
from ..margin import margin, share_positive
from ..probe import Checkpoints, Measurement, Row
from ..reach.symbols import Aim, Reach, Symbols
from .patching import PairOptions, PairProbe
from .shifts import Shift, as_long_as, class_means, only_at, random_like

LESSONS = 2048

Doses = Annotated[list[float], Field(min_length=1, max_length=64)]
Ranks = Annotated[list[Annotated[int, Field(ge=1)]], Field(max_length=16)]


class SteeringOptions(PairOptions):
    checkpoints: Checkpoints = 4
    doses: Doses = Field([0.0, 0.5, 1.0, 1.5, 2.0, 3.0], description="a list of 1 to 64 multiples of the vector")
    ranks: Ranks = Field([1, 2, 4, 8, 16], description="a list of up to 16 ranks, or [] for no learned subspace")
    subspace_sites: Choice = Field("auto", description='"auto", or a list of the residual stream\'s hook names')
    subspace_steps: int = Field(160, ge=1, le=10**5, description="a number of steps of Adam, from 1 to 100,000")


@dataclass(frozen=True)
class Attempt:
    """One variable's pairs at one checkpoint, ready to score edits of the bases."""

    variable: str
    pairs: Pairs
    editor: Editor
    base: Trace
    reach: Aim
    last: str

    @cached_property
    def _before(self) -> dict[str, Tensor]:
        margins = self.reach.margins(self.base.activations[self.last], self.pairs.source.labels)
        return margins | {"logit_margin": margin(self.base.logits, self.pairs.source.labels)}

    def scores(self, site: str, value: Tensor) -> dict[str, float]:
        outcome, answers = self.editor.run(self.base, site, value, everywhere=True), self.pairs.source.labels
        after = self.reach.margins(outcome.stream, answers) | {"logit_margin": margin(outcome.logits, answers)}
        changes = {f"{name}_change": float((after[name] - self._before[name]).nanmean()) for name in after}
        return {"success": share_positive(after["logit_margin"])} | changes

    def share(self, site: str, value: Tensor, answers: Tensor) -> float:
        """Of the pairs that need an edit to give these answers. NaN if there is none."""
        margins = margin(self.editor.run(self.base, site, value).logits, answers)
        return float((margins[answers != self.pairs.base.labels] > 0).double().mean())


class Steering(PairProbe):
    """`success` is the share of edited bases that give the source's answer; at dose 0, nothing was edited.

    Beside it stand the changes of the logit margin and the last layer's reachability margins, toward that
    answer. Edits leave the context's own position alone, since changing the token there proves nothing.
    A context that is a key has no position, and its positive control turns the key's own angles.
    """

    name = "steering"
    Options = SteeringOptions

    def prepare(self) -> None:
        super().prepare()
        valid = list(filter(is_residual, self.editable))
        inner = [site for site in valid if site.endswith(("_mid", "_post")) and site != self.sites[-1]]
        self._steered = self.chosen("sites", valid, inner or self.sites[-1:])
        between = [site for site in self._steered if site.endswith("_post")]
        named = self.options.sites != "auto"
        self._learned = self.chosen("subspace_sites", valid, self._steered if named else between or self._steered)
        self.checked("sites", [self.sites[0], self.sites[-1]], valid)
        context, self._everywhere = self.task.context, list(range(len(self.task.alphabets)))
        self._positions = [at for at in self._everywhere if context.key or at != context.position]
        for key in ("doses", "ranks"):
            if len(set(getattr(self.options, key))) < len(getattr(self.options, key)):
                raise InputError(f"probe.steering.{key}: a value is listed twice; list each once")

    @torch.no_grad()
    def measure(self, checkpoint: Checkpoint) -> Measurement:
        editor, train, last = checkpoint.editor, checkpoint.examples.many, self.sites[-1]
        reach = (
            Reach(self._symbols, checkpoint.train, last) if self._symbols else Aim(self.task, checkpoint.train, last)
        )
        entries = {variable: self._entry(variable) for variable in self.variables}
        means = {
            site: {name: class_means(values, train.latents[name], s.size) for name, s in slots(self.task).items()}
            for site, values in checkpoint.trace(
                train, [*(site for site, _ in entries.values()), *self._steered]
            ).items()
        }
        found = Measurement()
        for variable, pairs in self.pairs.items():
            found.rows.append(Row("pairs", len(pairs), variable=variable))
            if not len(pairs):
                continue
            attempt = Attempt(variable, pairs, editor, editor.trace(pairs.base), reach, last)
            entry, own = entries[variable]
            shift = only_at(self._difference(means[entry], variable, pairs), self._everywhere if own is None else [own])
            found.rows.extend(self._doses(attempt, entry, own, "positive", shift))
            for site in self._steered:
                found.rows.extend(self._vector_rows(attempt, site, means[site]))
            for site in self._learned if self.options.ranks else ():
                self._subspaces(attempt, site, found)
        return found

    def _entry(self, variable: str) -> tuple[str, int | None]:
        """Where the variable enters the model: its key's angles, or else its token's embedding."""
        slot = slots(self.task)[variable]
        keyed = slot.key and key_site(slot.key) in self.editable
        return (key_site(str(slot.key)), None) if keyed else (self.sites[0], slot.position)

    @cached_property
    def _symbols(self) -> Symbols | None:
        return Symbols(self.task) if isinstance(self.task, Composite) else None

    def _difference(self, means: dict[str, Tensor], variable: str, pairs: Pairs) -> Shift:
        return means[variable][pairs.source.latents[variable]] - means[variable][pairs.base.latents[variable]]

    def _vector_rows(self, attempt: Attempt, site: str, means: dict[str, Tensor]) -> Iterator[Row]:
        variable, pairs = attempt.variable, attempt.pairs
        rng = rng_for(self.task.seed, f"steering {variable}")
        wrong = next(slot for slot in slots(self.task).values() if slot.name not in (variable, "context"))
        symbols = pairs.base.latents[wrong.name]
        others = (symbols + torch.from_numpy(rng.integers(1, wrong.size, len(pairs)))) % wrong.size
        for position in [*self._positions, None]:
            chosen = self._positions if position is None else [position]
            shift = only_at(self._difference(means, variable, pairs), chosen)
            yield from self._doses(attempt, site, position, "none", shift)
            if position is None:
                astray = as_long_as(shift, only_at(means[wrong.name][others] - means[wrong.name][symbols], chosen))
                yield from self._doses(attempt, site, None, "wrong-constituent", astray)
            yield from self._doses(attempt, site, position, "random-direction", random_like(shift, rng))

    def _doses(self, attempt: Attempt, site: str, position: int | None, control: str, shift: Shift) -> Iterator[Row]:
        for dose in self.options.doses:
            scores = attempt.scores(site, attempt.base.activations[site] + dose * shift)
            coordinates = {"method": "mean-difference", "dose": float(dose)}
            yield from (Row(*item, site, position, attempt.variable, control, coordinates) for item in scores.items())

    def _subspaces(self, attempt: Attempt, site: str, found: Measurement) -> None:
        # Imported here because TransformerLens takes seconds, and planning a study does not need it.
        from .interchange import Lessons, arbitrary, interchanged, learned_bases

        task, variable, pairs, editor = self.task, attempt.variable, attempt.pairs, attempt.editor
        rng = rng_for(task.seed, f"subspaces of {variable}")
        taught = counterfactuals(task, variable, task.train, task.train, LESSONS, rng)
        if not len(taught):
            return
        donors = Split.join([taught.source, sharing(variable, task.train, taught.source, rng)])
        rows = torch.arange(len(taught))
        lessons = Lessons(taught, donors.take(rows + len(taught) * (rows % 2)))
        stranger = sharing(variable, Split.join([task.train, task.heldout]), pairs.source, rng)
        old = attempt.base.activations[site]
        source, unrelated = (editor.trace(split).activations[site] for split in (pairs.source, stranger))

        def record(rank: int, control: str, scores: dict[str, float]) -> None:
            coordinates: dict[str, Any] = {"method": "subspace", "rank": rank}
            found.rows.extend(Row(*item, site, None, variable, control, coordinates) for item in scores.items())

        def moved(donor: Tensor, basis: Tensor) -> Shift:
            return only_at(interchanged(old, donor, basis) - old, self._positions)

        record(old.shape[-1], "whole-site", attempt.scores(site, old + only_at(source - old, self._positions)))
        ranks: Sequence[int] = [rank for rank in self.options.ranks if rank <= old.shape[-1]]
        settings = (task.n_classes, ranks, self.options.subspace_steps, task.seed)
        for rank, control, basis in learned_bases(editor, site, self._positions, lessons, *settings):
            shift, answers = moved(source, basis), pairs.source.labels
            if control == "none":
                scores = attempt.scores(site, old + shift)
                record(rank, "random-direction", attempt.scores(site, old + random_like(shift, rng)))
                found.arrays[f"subspace/{site}/{variable}/{rank}"] = basis.contiguous()
            else:
                answers = arbitrary(answers, task.n_classes)
                scores = {"success": attempt.share(site, old + shift, answers)}
            record(rank, control, scores | {"transfer": attempt.share(site, old + moved(unrelated, basis), answers)})
