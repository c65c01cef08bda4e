"""Can a direction move the model from a trained example's answer to its held-out partner's?"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from ...core.errors import InputError
from ...core.options import Choice
from ...core.seeding import rng_for
from ...models.editing import Editor, Trace, is_residual, key_site
from ...tasks.pairs import Pairs, counterfactuals, sharing, slots
from ...tasks.task import Composite, Split, Task
from ..checkpoint import Checkpoint
from ..geometry import ClassRegions, Shift, as_long_as, class_means, only_at, random_like
from ..probe import Checkpoints, Measurement, Row, rows_of
from ..reach.symbols import ActivationRetrieval, Symbols
from ..scores import margin, share_positive
from .patching import PairOptions, PairProbe

TRAINING_PAIRS = 2048

Doses = Annotated[list[float], Field(min_length=1, max_length=64)]
Ranks = Annotated[list[Annotated[int, Field(ge=1)]], Field(max_length=16)]


class SteeringOptions(PairOptions):
    checkpoints: Checkpoints = 4
    doses: Doses = Field([0.0, 0.5, 1.0, 1.5, 2.0, 3.0], description="a list of 1 to 64 multiples of the vector")
    ranks: Ranks = Field([1, 2, 4, 8, 16], description="a list of up to 16 ranks, or [] for no learned subspace")
    subspace_sites: Choice = Field("auto", description='"auto", or a list of the residual stream\'s hook names')
    subspace_steps: int = Field(160, ge=1, le=10**5, description="a number of steps of Adam, from 1 to 100,000")


@dataclass(frozen=True)
class EditScorer:
    """One variable's pairs at one checkpoint, ready to score edits of the bases."""

    variable: str
    pairs: Pairs
    editor: Editor
    base: Trace
    last: str
    regions: ClassRegions
    retrieval: ActivationRetrieval | None
    """Both are fitted at the site `last`. Only a composite task has retrieval."""
    readout: int

    def _margins(self, stream: Tensor, logits: Tensor) -> dict[str, Tensor]:
        answers = self.pairs.source.labels
        found = {"target_margin": self.regions.score(stream[:, self.readout], answers)[1]}
        if self.retrieval:
            found["retrieval_margin"] = self.retrieval.margins(stream, answers)
        return found | {"logit_margin": margin(logits, answers)}

    @cached_property
    def _before(self) -> dict[str, Tensor]:
        return self._margins(self.base.activations[self.last], self.base.logits)

    def scores(self, site: str, value: Tensor) -> dict[str, float]:
        outcome = self.editor.run(self.base, site, value, everywhere=True)
        after = self._margins(outcome.stream, outcome.logits)
        changes = {f"{name}_change": float((after[name] - self._before[name]).nanmean()) for name in after}
        return {"success": share_positive(after["logit_margin"])} | changes

    def share(self, site: str, value: Tensor, answers: Tensor) -> float:
        """Of the pairs that need an edit to give these answers. NaN if there is none."""
        margins = margin(self.editor.run(self.base, site, value).logits, answers)
        return float((margins[answers != self.pairs.base.labels] > 0).double().mean())


class Steering(PairProbe):
    """Edits leave the context's own position alone, since changing the token there proves nothing.

    A context that is a key has no position, and its positive control turns the key's own angles.
    """

    name = "steering"
    Options = SteeringOptions
    options: SteeringOptions

    def prepare(self) -> None:
        super().prepare()
        task: Task = self.task
        valid = list(filter(is_residual, self.editable))
        inner = [site for site in valid if site.endswith(("_mid", "_post")) and site != self.sites[-1]]
        self._steered = self.names_from_option("sites", valid, inner or self.sites[-1:])
        between = [site for site in self._steered if site.endswith("_post")]
        usual = between if between and self.options.sites == "auto" else self._steered
        self._learned = self.names_from_option("subspace_sites", valid, usual)
        self.check_names("sites", [self.sites[0], self.sites[-1]], valid)
        context, self._everywhere = self.task.context, list(range(len(self.task.alphabets)))
        self._positions = [at for at in self._everywhere if context.key or at != context.position]
        self._symbols = Symbols(task) if isinstance(task, Composite) else None
        for key in ("doses", "ranks"):
            if len(set(getattr(self.options, key))) < len(getattr(self.options, key)):
                raise InputError(f"probe.steering.{key}: a value is listed twice; list each once")

    @torch.no_grad()
    def measure(self, checkpoint: Checkpoint) -> Measurement:
        task, editor, train, last = self.task, checkpoint.editor, checkpoint.examples.many, self.sites[-1]
        fitted = checkpoint.train
        regions = ClassRegions.fit(fitted.activations[last][:, task.readout], fitted.split.labels, task.n_classes)
        retrieval = ActivationRetrieval(self._symbols, fitted, last) if self._symbols else None
        entries = {variable: self._entry(variable) for variable in self.variables}
        traced = checkpoint.trace(train, [*(site for site, _ in entries.values()), *self._steered])
        means = {
            site: {name: class_means(values, train.latents[name], slot.size) for name, slot in slots(task).items()}
            for site, values in traced.items()
        }
        found = Measurement()
        for variable, pairs in self.pairs.items():
            found.rows.append(Row("pairs", len(pairs), variable=variable))
            if not len(pairs):
                continue
            base = editor.trace(pairs.base)
            scorer = EditScorer(variable, pairs, editor, base, last, regions, retrieval, task.readout)
            entry, own = entries[variable]
            shift = only_at(self._difference(means[entry], variable, pairs), self._everywhere if own is None else [own])
            found.rows.extend(self._doses(scorer, entry, own, "positive", shift))
            for site in self._steered:
                found.rows.extend(self._vector_rows(scorer, site, means[site]))
            for site in self._learned if self.options.ranks else ():
                self._subspaces(scorer, site, found)
        return found

    def _entry(self, variable: str) -> tuple[str, int | None]:
        """Where the variable enters the model: its key's angles, or else its token's embedding."""
        slot = slots(self.task)[variable]
        keyed = slot.key and key_site(slot.key) in self.editable
        return (key_site(str(slot.key)), None) if keyed else (self.sites[0], slot.position)

    def _difference(self, means: dict[str, Tensor], variable: str, pairs: Pairs) -> Shift:
        return means[variable][pairs.source.latents[variable]] - means[variable][pairs.base.latents[variable]]

    def _vector_rows(self, scorer: EditScorer, site: str, means: dict[str, Tensor]) -> Iterator[Row]:
        variable, pairs = scorer.variable, scorer.pairs
        rng = rng_for(self.task.seed, f"steering {variable}")
        wrong = next(slot for slot in slots(self.task).values() if slot.name not in (variable, "context"))
        symbols = pairs.base.latents[wrong.name]
        others = (symbols + torch.from_numpy(rng.integers(1, wrong.size, len(pairs)))) % wrong.size
        for position in [*self._positions, None]:
            chosen = self._positions if position is None else [position]
            shift = only_at(self._difference(means, variable, pairs), chosen)
            yield from self._doses(scorer, site, position, "none", shift)
            if position is None:
                astray = as_long_as(shift, only_at(means[wrong.name][others] - means[wrong.name][symbols], chosen))
                yield from self._doses(scorer, site, None, "wrong-constituent", astray)
            yield from self._doses(scorer, site, position, "random-direction", random_like(shift, rng))

    def _doses(self, scorer: EditScorer, site: str, position: int | None, control: str, shift: Shift) -> Iterator[Row]:
        for dose in self.options.doses:
            scores = scorer.scores(site, scorer.base.activations[site] + dose * shift)
            coordinates = {"method": "mean-difference", "dose": float(dose)}
            yield from rows_of(scores, site, position, scorer.variable, control, coordinates)

    def _subspaces(self, scorer: EditScorer, site: str, found: Measurement) -> None:
        # Imported here because TransformerLens takes seconds, and planning a study does not need it.
        from transformer_lens.tools.analysis.interchange import SubspaceInterchange

        from .interchange import SubspaceLearner

        task, variable, pairs, editor = self.task, scorer.variable, scorer.pairs, scorer.editor
        rng = rng_for(task.seed, f"subspaces of {variable}")
        taught = counterfactuals(task, variable, task.train, task.train, TRAINING_PAIRS, rng)
        if not len(taught):
            return
        donors = Split.join([taught.source, sharing(variable, task.train, taught.source, rng)])
        rows = torch.arange(len(taught))
        # With only the source as donor, a subspace that carries the finished answer would do as well as the variable's.
        # So every other donor shares only the variable with it.
        donors = donors.take(rows + len(taught) * (rows % 2))
        stranger = sharing(variable, Split.join([task.train, task.heldout]), pairs.source, rng)
        old = scorer.base.activations[site]
        source, unrelated = (editor.trace(split).activations[site] for split in (pairs.source, stranger))

        def record(rank: int, control: str, scores: dict[str, float]) -> None:
            found.rows.extend(rows_of(scores, site, None, variable, control, {"method": "subspace", "rank": rank}))

        def moved(donor: Tensor, basis: Tensor) -> Shift:
            return only_at(SubspaceInterchange(basis)(old, donor) - old, self._positions)

        record(old.shape[-1], "whole-site", scorer.scores(site, old + only_at(source - old, self._positions)))
        learner = SubspaceLearner(editor, site, self._positions, taught.base, donors)
        for rank in (rank for rank in self.options.ranks if rank <= old.shape[-1]):
            # Labels are randomly numbered, so the next class is as arbitrary a target as any.
            for control, offset in (("none", 0), ("arbitrary-target", 1)):
                targets, answers = ((each.source.labels + offset) % task.n_classes for each in (taught, pairs))
                basis = learner.fit(targets, rank, self.options.subspace_steps, task.seed)
                shift = moved(source, basis)
                if control == "none":
                    scores = scorer.scores(site, old + shift)
                    record(rank, "random-direction", scorer.scores(site, old + random_like(shift, rng)))
                    found.arrays[f"subspace/{site}/{variable}/{rank}"] = basis.contiguous()
                else:
                    scores = {"success": scorer.share(site, old + shift, answers)}
                record(rank, control, scores | {"transfer": scorer.share(site, old + moved(unrelated, basis), answers)})
