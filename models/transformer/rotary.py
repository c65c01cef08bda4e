"""Rotary positions, as in TransformerLens's native model: each pair of adjacent channels of a head turns together."""

from math import gcd
from typing import NamedTuple, Self

import torch
from jaxtyping import Float, Int
from torch import Tensor

BASE = 10_000.0  # TransformerLens's default

Positions = Int[Tensor, "..."] | slice


class Rotary(NamedTuple):
    cos: Float[Tensor, "pos d"]
    sin: Float[Tensor, "pos d"]
    quarter_turn: Float[Tensor, "channel channel"]
    """A product with it takes each pair (x, y) to (−y, x), several times as fast as indexing does."""

    @classmethod
    def of(cls, n_positions: int, n_heads: int, width: int, device: str, dtype: torch.dtype) -> Self:
        d_head = width // n_heads
        frequencies = 1.0 / BASE ** (torch.arange(0, d_head, 2).float() / d_head)
        angles = torch.outer(torch.arange(n_positions).float(), frequencies).repeat_interleave(2, 1).tile(n_heads)
        quarter_turn = torch.kron(torch.eye(gcd(width, 16) // 2), torch.tensor([[0.0, 1.0], [-1.0, 0.0]]))
        return cls(*(each.to(device, dtype) for each in (angles.cos(), angles.sin(), quarter_turn)))

    def turn(self, x: Float[Tensor, "... d"], positions: Positions, direction: int = 1) -> Float[Tensor, "... d"]:
        """The rows of `x` stand at `positions`, over and over. The gradient goes back in the direction −1."""
        cos, sin = self.cos[positions], self.sin[positions]
        rows = x.reshape(-1, *cos.shape)
        across = (rows.reshape(-1, len(self.quarter_turn)) @ self.quarter_turn).view(rows.shape)
        return (rows * cos).addcmul_(across, sin, value=direction).view(x.shape)
