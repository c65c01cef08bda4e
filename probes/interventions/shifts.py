"""Directions to add to an activation, for any probe that steers."""

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from ..geometry import group_means

Shift = Float[Tensor, "pair pos d"]


def class_means(
    activations: Float[Tensor, "example pos d"], values: Int[Tensor, " example"], n_values: int
) -> Float[Tensor, "value pos d"]:
    """A value that no example has sits at the overall mean."""
    means, seen = group_means(activations, values, n_values)
    means[~seen] = activations.mean(0)
    return means


def random_like(shift: Shift, rng: np.random.Generator) -> Shift:
    """A random direction of the same length, for each pair and position."""
    noise = torch.from_numpy(rng.standard_normal(shift.shape, dtype=np.float32))
    return noise * (shift.norm(dim=-1, keepdim=True) / noise.norm(dim=-1, keepdim=True))


def as_long_as(shift: Shift, other: Shift) -> Shift:
    """`other`, with each pair's length over all positions made that of `shift`. A zero stays zero."""
    length, own = (each.norm(dim=(1, 2), keepdim=True) for each in (shift, other))
    return other * torch.where(own > 1e-5 * length, length / own, 0)


def only_at(shift: Shift, positions: list[int]) -> Shift:
    return torch.zeros_like(shift).index_copy(1, torch.tensor(positions), shift[:, positions])
