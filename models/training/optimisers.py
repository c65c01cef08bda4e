"""The update rules of torch.optim, for a stack of runs. A run's update does not depend on its place in the stack."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.optim.adam import adam

from ..protocols import Engine, Rows
from .stage import Stage

ADAM: dict[str, Any] = {"fused": True, "amsgrad": False, "eps": 1e-8, "maximize": False}
NEWTON_SCHULZ, ITERATIONS, LEAST_NORM = (3.4445, -4.775, 2.0315), 5, 1e-7  # torch.optim.Muon's defaults
ADAMW_UPDATE_RMS = 0.2


class OptimiserState(NamedTuple):
    """All zero when a stage starts. Every optimiser has the same, so that one kind of resume file serves."""

    moments: Float[Tensor, "2 run weight"]
    updates: Float[Tensor, " run"]


class Optimiser(ABC):
    usual_momentum: ClassVar[float] = 0.0

    def __init__(self, stage: Stage, layout: Engine, device: str) -> None:
        self._stage, self._layout, self._device = stage, layout, device
        self._momentum = self.usual_momentum if stage.momentum == "auto" else stage.momentum

    @abstractmethod
    def update(self, rows: Rows, gradients: Rows, state: OptimiserState, lr: float) -> None:
        """In place. It may overwrite the gradients."""


class SGD(Optimiser):
    def update(self, rows: Rows, gradients: Rows, state: OptimiserState, lr: float) -> None:
        # Products and sums are kept apart: a fused multiply-add may round by its place in the stack.
        if self._stage.weight_decay:
            gradients.add_(rows * self._stage.weight_decay)
        direction = state.moments[0].mul_(self._momentum).add_(gradients) if self._momentum else gradients
        rows.sub_(torch.mul(direction, lr, out=gradients))


class Adam(Optimiser):
    decouples_decay: ClassVar[bool] = False

    def update(self, rows: Rows, gradients: Rows, state: OptimiserState, lr: float) -> None:
        # One tensor per run: fused over the whole stack, a weight's rounding depends on its place in it.
        stacks, stage = (rows, gradients, *state.moments, state.updates), self._stage
        weights, grads, first, second, updates = [list(stack.unbind()) for stack in stacks]
        rates: dict[str, Any] = {"lr": lr, "beta1": stage.beta1, "beta2": stage.beta2}
        rates |= {"weight_decay": stage.weight_decay, "decoupled_weight_decay": self.decouples_decay}
        adam(weights, grads, first, second, [], updates, **rates, **ADAM)


class AdamW(Adam):
    decouples_decay = True


class Muon(AdamW):
    """Keller Jordan's Muon on the hidden matrices, and AdamW on the rest.

    A matrix's update is scaled to the size of AdamW's (torch's `match_rms_adamw`), so one rate serves both. It is
    orthogonalised in float32, where torch takes bfloat16, which many CPUs only emulate.
    """

    usual_momentum = 0.95

    def update(self, rows: Rows, gradients: Rows, state: OptimiserState, lr: float) -> None:
        """AdamW updates the whole row, and its weights and first moments are then replaced at the matrices."""
        momenta, at_once = state.moments[0], 1 if rows.is_cpu else len(rows)  # a BLAS rounds by its batch
        found = [
            (runs, places, *self._updated(rows[runs], gradients[runs], momenta[runs], places, lr))
            for runs in (slice(first, first + at_once) for first in range(0, len(rows), at_once))
            for places in self._matrices
        ]
        super().update(rows, gradients, state, lr)
        for runs, places, weights, momentum in found:
            rows[runs].index_copy_(1, places.flatten(), weights)
            momenta[runs].index_copy_(1, places.flatten(), momentum)

    def _updated(self, rows: Rows, gradients: Rows, momenta: Rows, places: Tensor, lr: float) -> tuple[Tensor, Tensor]:
        weights, gradient, momentum = (each.index_select(1, places.flatten()) for each in (rows, gradients, momenta))
        momentum.lerp_(gradient, 1 - self._momentum)
        direction = orthogonalised(gradient.lerp_(momentum, self._momentum).view(-1, *places.shape[1:]))
        rate = lr * ADAMW_UPDATE_RMS * places.shape[-1] ** 0.5
        return weights.mul_(1 - lr * self._stage.weight_decay).sub_(direction.view_as(weights), alpha=rate), momentum

    @cached_property
    def _matrices(self) -> list[Int[Tensor, "matrix short long"]]:
        """Their places in a row, by shape. Each lies on its long side, which makes its Gram matrix the smaller one."""
        places, by_shape = self._layout.places(self._device), defaultdict(list)
        frozen = self._stage.frozen_weights(places)
        for name in hidden_matrices({name: at.shape for name, at in places.items() if name not in frozen}):
            at = places[name].T if len(places[name]) > places[name].shape[1] else places[name]
            by_shape[at.shape].append(at)
        return [torch.stack(each) for each in by_shape.values()]


def hidden_matrices(shapes: Mapping[str, Sequence[int]]) -> list[str]:
    """The real matrices inside the blocks, and so no embedding and no read-out."""
    return [name for name, shape in shapes.items() if len(shape) == 2 and ".blocks." in f".{name}"]


def orthogonalised(matrices: Float[Tensor, "matrix short long"]) -> Float[Tensor, "matrix short long"]:
    """With the same singular vectors, and singular values near 1, by a quintic Newton–Schulz iteration."""
    linear, cubic, quintic = NEWTON_SCHULZ
    x = matrices / torch.linalg.matrix_norm(matrices, keepdim=True).clamp_(min=LEAST_NORM)
    for _ in range(ITERATIONS):
        gram = torch.bmm(x, x.mT)
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic), x, beta=linear)
    return x


OPTIMISERS: dict[str, type[Optimiser]] = {"adamw": AdamW, "adam": Adam, "sgd": SGD, "muon": Muon}
