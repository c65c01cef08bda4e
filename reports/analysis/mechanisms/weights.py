"""The weights' norm, and the first layer's spread over the inputs. Their claims are those of any signal."""

import numpy as np

from .. import Analysis, Band, Series
from ..races.flips import accuracy_flip
from ..words.numbers import Cell

METRICS = (
    "neuron_relevant_share",
    "layer_relevant_share",
    "neuron_concentration",
    "layer_concentration",
    "weight_norm",
)
SHARES, RELEVANT = "weights/input_shares", "weights/relevant"
MOST_INPUTS = 32


class WeightSizes(Analysis):
    probe = "weights"

    def __post_init__(self) -> None:
        self.measured = [self.evidence.metric(name) for name in METRICS if self.curves(Series(name))]
        self.first_flip = accuracy_flip(self.evidence, self.first)
        for metric in self.measured:
            series = Series(metric.name)
            row = {"untrained": Cell(self.final(series, 0)), "trained": Cell(self.final(series))}
            row |= {f"trained, {regime}": Cell(each.final(series)) for regime, each in self.controls().items()}
            self.tabulate("sizes", {"condition": self.label, "measure": metric.label, **row})

    def inputs(self) -> list[tuple[bool, Band]]:
        """In the first run, the inputs that end with most weight: whether each is relevant, and its share by step."""
        arrays, curve = self.first.arrays, self.evidence.curve(self.first, Series("layer_concentration"))
        if curve is None or SHARES not in set(arrays) or len(shares := arrays[SHARES]) != len(curve.steps):
            return []
        relevant = arrays[RELEVANT][0] if RELEVANT in set(arrays) else np.zeros(shares.shape[1])
        return [(bool(relevant[at]), Band(curve.steps, shares[:, at])) for at in np.argsort(-shares[-1])[:MOST_INPUTS]]
