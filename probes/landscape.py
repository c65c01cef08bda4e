"""The training loss as a function of the weights, for probes that differentiate it or step away from a checkpoint."""

from collections.abc import Callable, Collection
from functools import cached_property

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from ..models.protocols import Engine, Weights
from ..tasks.task import Split

Point = Float[Tensor, " weight"]
"""All the trained weights in one vector. `Landscape.named` tells which is which."""


class Landscape:
    """The mean loss on a batch: the run's own loss, without dropout, weight decay, a penalty or a retention term.

    Example:
        >>> landscape, batch = checkpoint.landscape, checkpoint.landscape.batch(0, 64)  # doctest: +SKIP
        >>> loss, gradient = landscape.at(landscape.point, batch)  # doctest: +SKIP
        >>> lower, _ = landscape.at(landscape.point - 0.01 * gradient, batch)  # doctest: +SKIP
    """

    def __init__(
        self,
        engine_for: Callable[[int], Engine],
        weights: Weights,
        examples: Split,
        device: str | torch.device = "cpu",
        frozen: Collection[str] = (),
        precise_for: Callable[[int], Engine] | None = None,
    ) -> None:
        """`engine_for` takes a batch size. `examples` are the training examples, in a seeded order.

        `precise_for` gives the engines for a Hessian, if those are others.
        """
        self._engine_for, self._weights, self._device, self._frozen = engine_for, weights, device, frozen
        self.examples, self._precise_for = examples, precise_for or engine_for

    @cached_property
    def point(self) -> Point:
        """The checkpoint's own weights. Change only a copy."""
        return self.flat(self._weights)

    def at(self, point: Point, batch: Split) -> tuple[float, Point]:
        """The loss on `batch` with the weights `point`, and its gradient, which is 0 for a weight that is frozen."""
        self._rows[0] = point
        losses, gradients = self._engine_for(len(batch)).gradients(self._rows, [batch])
        return float(losses[0]), self._trained_part(gradients[0].clone())

    def hessian(self, point: Point, batch: Split) -> Callable[[Point], Point]:
        """What multiplies a unit vector by the Hessian of the loss on `batch`. It holds until the next such call."""
        row = point.cpu() if point.is_mps else point
        times = self._precise_for(len(batch)).hessian(row, batch)
        return lambda direction: self._trained_part(times(direction.to(row)).to(point, copy=True))

    def batch(self, index: int, size: int) -> Split:
        """The same at every checkpoint. Batches 0, 1, 2, … of one size share no example until all are used."""
        return self.examples.take(torch.arange(index * size, (index + 1) * size) % len(self.examples))

    def noise(self, rng: np.random.Generator) -> Point:
        """A standard normal number for each weight, and 0 for one that is frozen."""
        return self._trained_part(torch.from_numpy(rng.standard_normal(len(self.point), np.float32)).to(self.point))

    def named(self, point: Point) -> Weights:
        """A point or a gradient as tensors by name."""
        return self._engine_for(1).unflatten(point)

    def flat(self, weights: Weights) -> Point:
        """The reverse of `named`."""
        return self._engine_for(1).flatten({name: each.to(self._device) for name, each in weights.items()})

    def _trained_part(self, vector: Point) -> Point:
        return vector.mul_(self._mask) if self._frozen else vector

    @cached_property
    def _mask(self) -> Point:
        weights = self._weights.items()
        return self.flat({name: torch.full_like(each, name not in self._frozen) for name, each in weights})

    @cached_property
    def _rows(self) -> Float[Tensor, "1 weight"]:
        """One tensor for all calls, since a tuned engine keeps its views of it."""
        return self.point[None].clone()
