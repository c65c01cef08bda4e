"""Where each variable can be read off linearly, and how the variables' directions lie to each other."""

from collections.abc import Iterator
from functools import cached_property
from itertools import combinations, product
from typing import NamedTuple

import torch
from einops import rearrange
from jaxtyping import Bool, Float
from torch import Tensor

from ...core.seeding import rng_for
from ...tasks.pairs import slots
from ...tasks.task import Contextual, Split
from ..checkpoint import Checkpoint, Examples, sample
from ..circuits.lens import lens_logits, lens_rows
from ..geometry import group_means
from ..probe import CostlyOptions, Measurement, Probe, Row, rows_of
from ..scores import margin
from .linear import fit_linear
from .subspaces import AdditiveModel, angles, span
from .variables import Variable, variables

FOLDS = 4
MOST_SCORED = 1024


class Decoded(NamedTuple):
    """Axis `task` is the variable and then its control task."""

    accuracy: Float[Tensor, "place task"]
    converged: Bool[Tensor, "place task"]
    weights: Float[Tensor, "place cls d"]


class Directions(Probe):
    """Linear probes, subspaces and additivity at each residual site and position, and the logit lens."""

    name = "directions"
    Options = CostlyOptions
    needs = (Contextual,)
    edits = True

    def prepare(self) -> None:
        self.check_names("sites", self.sites[-1:], self.editable)
        self._variables = variables(self.task).values()
        self._places = list(product(self.sites, range(len(self.task.alphabets))))

    @torch.no_grad()
    def measure(self, checkpoint: Checkpoint) -> Measurement:
        train, heldout = checkpoint.train, checkpoint.read(self._heldout)
        found = Measurement([*self._one_hot_rows, *self._lens(checkpoint)])
        by_site = ([reading.activations[site] for site in self.sites] for reading in (train, heldout))
        known, unknown = (rearrange(each, "site example pos d -> (site pos) example d") for each in by_site)
        for variable in self._variables:
            decoded = self._decode(variable, known, unknown)
            found.rows.extend(self._probe_rows(variable, decoded))
            means = [group_means(points, variable.values(train.split), variable.n_values)[0] for points in known]
            for kind, array in (("class_means", torch.stack(means)), ("probe_weights", decoded.weights)):
                for site, at_site in zip(self.sites, array.chunk(len(self.sites)), strict=True):
                    found.arrays[f"{kind}/{site}/{variable.name}"] = at_site.clone()
            if variable.carrier:
                name = f"hidden/{variable.carrier.name}/{variable.name}"
                found.arrays[name] = variable.carrier.hidden[variable.name].clone()
        for place, fitted, scored in zip(self._places, known, unknown, strict=True):
            found.rows.extend(self._subspace_rows(place, fitted, scored))
        return found

    @cached_property
    def _heldout(self) -> Split:
        return sample(self.task.heldout, MOST_SCORED, self.task.seed)

    @cached_property
    def _train(self) -> Split:
        return Examples(self.task).train

    @cached_property
    def _additive(self) -> AdditiveModel:
        return AdditiveModel(list(slots(self.task).values()), self._train)

    def _folds(self, variable: Variable) -> list[tuple[Tensor, Tensor]]:
        """Rows to fit on, and held-out rows to score. A hidden value is scored on symbols that the fit never saw."""
        if variable.carrier is None:
            return [(torch.arange(len(self._train)), torch.arange(len(self._heldout)))]
        name, size = variable.carrier.name, variable.carrier.size
        fold_of = torch.from_numpy(rng_for(self.task.seed, f"folds of {name}").permutation(size) % FOLDS)
        known, unknown = fold_of[self._train.latents[name]], fold_of[self._heldout.latents[name]]
        folds = [((known != fold).nonzero()[:, 0], (unknown == fold).nonzero()[:, 0]) for fold in range(FOLDS)]
        return [fold for fold in folds if len(fold[0])]

    def _decode(self, variable: Variable, known: Tensor, unknown: Tensor) -> Decoded:
        labels, truth = (torch.stack([variable.values(s), variable.permuted(s)]) for s in (self._train, self._heldout))
        hits, fits = [], []
        for fitted, scored in self._folds(variable):
            fits.append(fit_linear(known[:, fitted], labels[:, fitted], variable.n_values))
            hits.append(fits[-1].hits(unknown[:, scored], truth[:, scored]))
        return Decoded(
            torch.cat(hits, -1).float().mean(-1),
            torch.stack([fit.converged for fit in fits]).all(0),
            torch.stack([fit.weights[:, 0] for fit in fits]).mean(0),
        )

    def _probe_rows(self, variable: Variable, decoded: Decoded) -> Iterator[Row]:
        for place, accuracy, converged, weights in zip(self._places, *decoded, strict=True):
            where = (*place, variable.name)
            for task, control in enumerate(("none", "permuted-labels")):
                yield Row("probe_accuracy", float(accuracy[task]), *where, control)
                yield Row("converged", float(converged[task]), *where, control)
            yield Row("selectivity", float(accuracy[0] - accuracy[1]), *where)
            yield Row("probe_rank", span(weights).shape[1], *where)

    @cached_property
    def _one_hot_rows(self) -> list[Row]:
        known, unknown = (self._additive.codes(split)[None].float() for split in (self._train, self._heldout))
        rows = []
        for variable in self._variables:
            ((own, permuted),), converged, _ = self._decode(variable, known, unknown)
            values = {"probe_accuracy": own, "selectivity": own - permuted, "converged": converged.all()}
            rows += rows_of(values, variable=variable.name, control="one-hot")
        return rows

    def _subspace_rows(self, place: tuple[str, int], fitted: Tensor, scored: Tensor) -> Iterator[Row]:
        parts = self._additive.fit(fitted)
        additivity, variance = self._additive.explained(parts, self._heldout, scored)
        yield Row("additivity", additivity, *place)
        yield Row("variance", variance, *place)
        rng = rng_for(self.task.seed, "random subspaces")
        shuffled = scored[torch.from_numpy(rng.permutation(len(scored)))]
        yield Row("additivity", self._additive.explained(parts, self._heldout, shuffled)[0], *place, None, "shuffled")
        for name, basis in parts.spans.items():
            yield Row("subspace_rank", basis.shape[1], *place, name)
        random = {name: torch.from_numpy(rng.normal(size=basis.shape)) for name, basis in parts.spans.items()}
        for control, bases in (("none", parts.spans), ("random-subspace", random)):
            for first, second in combinations(bases, 2):
                smallest, mean = angles(bases[first], bases[second])
                yield Row("smallest_angle", smallest, *place, f"{first}-{second}", control)
                yield Row("mean_angle", mean, *place, f"{first}-{second}", control)

    def _lens(self, checkpoint: Checkpoint) -> Iterator[Row]:
        for control, queries in ({"none": self.task.heldout} | self.task.controls).items():
            split = sample(queries, MOST_SCORED, self.task.seed)
            for site, logits in lens_logits(checkpoint, split, self.sites).items():
                yield from lens_rows(margin(logits, split.labels), site, self.task.shared_readout, control)
