"""How large are the weights, and on which inputs does the first layer spend its own?"""

from math import log

import torch
from jaxtyping import Float
from pydantic import Field
from torch import Tensor

from ...core.errors import InputError
from ...core.records.measures import Signal
from ...models.architecture import EMBEDDING
from ...models.protocols import Weights
from ...tasks.sequences.parity import Sparse
from ..checkpoint import Checkpoint
from ..probe import Measurement, Probe, ProbeOptions, Row


class WeightsOptions(ProbeOptions):
    first_layer: str = Field("auto", description='the name of the matrix that reads the numbers, or "auto"')


def concentration(shares: Float[Tensor, "neuron feature"]) -> Float[Tensor, " neuron"]:
    """One minus their entropy over its greatest value: 0 for equal shares, and 1 if one feature has all."""
    return 1 - torch.special.entr(shares).sum(1) / log(shares.shape[1])


class WeightSizes(Probe[WeightsOptions]):
    """An input's share is its part of the squared weights: of the whole first layer, or of one neuron there."""

    name = "weights"
    Options = WeightsOptions

    def prepare(self) -> None:
        self._has_inputs = self.task.n_features > 1
        self._is_sparse = self._has_inputs and isinstance(self.task, Sparse)
        if self.options.first_layer != "auto" and not self._has_inputs:
            raise InputError("probe.weights.first_layer: it is for a task of two or more numbers; leave it out")

    def signals(self) -> list[Signal]:
        """Only the relevant share has an ideal: how far the weights should concentrate is not known beforehand."""
        named = [("weight_norm@all", "weight_norm")]
        for measure in ["relevant_share"] * self._is_sparse + ["concentration"] * self._has_inputs:
            named += [(f"{measure}@{place}", f"{place}_{measure}") for place in ("neuron", "layer")]
        return [
            Signal(name, self.declaration(metric).label, "scale" if "relevant" in metric else "free", metric, None)
            for name, metric in named
        ]

    @torch.inference_mode()
    def measure(self, checkpoint: Checkpoint) -> Measurement:
        weights = checkpoint.weights
        norm = sum(float(each.abs().float().square().sum()) for each in weights.values()) ** 0.5
        found = Measurement([Row("weight_norm", norm)])
        if not self._has_inputs or (first := self._first_layer(weights)) is None:
            return found
        squares = first.cpu().double().square()
        layer = squares.sum(0, keepdim=True)
        found.arrays["input_shares"] = (layer[0] / layer.sum()).float()
        if self._is_sparse:
            found.arrays["relevant"] = torch.isin(torch.arange(first.shape[1]), torch.from_numpy(self.task.relevant))
        # A neuron without weights has no shares. If all are so, the rows are NaN.
        for place, rows in (("neuron", squares[squares.any(1) | ~squares.any()]), ("layer", layer)):
            shares = rows / rows.sum(1, keepdim=True)
            found.rows.append(Row(f"{place}_concentration", float(concentration(shares).max())))
            if self._is_sparse:
                found.rows.append(Row(f"{place}_relevant_share", float(shares[:, self.task.relevant].sum(1).max())))
        return found

    def _first_layer(self, weights: Weights) -> Tensor | None:
        fitting = [name for name, each in weights.items() if each.shape[1:] == (self.task.n_features,)]
        if self.options.first_layer != "auto":
            return weights[self.check_names("first_layer", [self.options.first_layer], fitting)[0]]
        # Stored weights come back in alphabetical order, which puts a plug-in's first layer after its blocks.
        return weights[EMBEDDING if EMBEDDING in fitting else fitting[0]] if fitting else None
