"""The measures of progress: of weights, activations and gradients. Their claims are those of any signal."""

import numpy as np

from .. import Analysis, Band, Series
from ..races.flips import accuracy_flip
from ..words.numbers import Cell
from ..words.sites import at_site, layer_of

SPREAD = ("neuron_relevant_share", "layer_relevant_share", "neuron_concentration", "layer_concentration")
METRICS = {
    "weights": (*SPREAD, "weight_norm", "weight_distance", "mean_stable_rank"),
    "spectrum": ("effective_rank", "spectral_entropy", "cka"),
    "gradients": ("gradient_norm", "gradient_noise", "gradient_agreement", "sharpness"),
    "llc": ("llc",),
    "subcircuits": ("pointing", "token_matching", "copying", "circuit_strength"),
}
SHARES, RELEVANT = "weights/input_shares", "weights/relevant"
MOST_INPUTS, MOST_LINES = 32, 6


class Progress(Analysis):
    probe, other_probes = "weights", ("spectrum", "gradients", "llc", "subcircuits")

    def __post_init__(self) -> None:
        self.first_flip = accuracy_flip(self.evidence, self.first)
        self.measured = {
            name: found for probe, names in METRICS.items() for name in names if (found := self._series(probe, name))
        }
        """By metric, its one curve, or one for each of a few sites from the first to the last."""
        for name, all_series in self.measured.items():
            for series in all_series:
                row = {"untrained": Cell(self.final(series, 0)), "trained": Cell(self.final(series))}
                row |= {f"trained, {regime}": Cell(each.final(series)) for regime, each in self.controls().items()}
                measure = self.evidence.metric(name).label + (f" {at_site(series.site)}" if series.site else "")
                self.tabulate("sizes", {"condition": self.label, "measure": measure, **row})

    def _series(self, probe: str, metric: str) -> list[Series]:
        sites = sorted(self.select(probe, metric).distinct("site"), key=layer_of)
        places = np.unique(np.linspace(0, len(sites) - 1, MOST_LINES).round().astype(int))
        every = [Series(metric, sites[at]) for at in places] if sites else [Series(metric)]
        return [series for series in every if self.curves(series)]

    def moved_most(self) -> dict[str, Band]:
        """By name, the distance of the tensors that end furthest from their start."""
        rows = self.rows("tensor_distance")
        ends = {name: rows.where(site=name).final().per_seed().mean() for name in rows.distinct("site")}
        furthest = sorted(ends, key=lambda name: -ends[name])[:MOST_LINES]
        return {name: self.curves(Series("tensor_distance", name)) for name in furthest}

    def inputs(self) -> list[tuple[bool, Band]]:
        """In the first run, the inputs that end with most weight: whether each is relevant, and its share by step."""
        arrays, curve = self.first.arrays, self.evidence.curve(self.first, Series("layer_concentration"))
        if curve is None or SHARES not in set(arrays) or len(shares := arrays[SHARES]) != len(curve.steps):
            return []
        relevant = arrays[RELEVANT][0] if RELEVANT in set(arrays) else np.zeros(shares.shape[1])
        return [(bool(relevant[at]), Band(curve.steps, shares[:, at])) for at in np.argsort(-shares[-1])[:MOST_INPUTS]]
