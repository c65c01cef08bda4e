"""A Random Hierarchy Model grammar. Level 0 is the leaves, and level L the root."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Int
from torch import Tensor

Trees = list[Int[Tensor, "sentence node"]]
"""The symbols at each level, from the leaves up."""


class Node(NamedTuple):
    level: int
    place: int
    """Counted from the left."""

    @property
    def name(self) -> str:
        return f"level{self.level}.{self.place}"


@dataclass(frozen=True)
class Grammar:
    rules: Int[Tensor, "level symbol rule child"]
    """`rules[ℓ − 1]` rewrites the symbols of level ℓ."""

    @staticmethod
    def draw(v: int, m: int, s: int, depth: int, rng: np.random.Generator) -> Grammar:
        """Tuples are drawn without replacement, so none has two parents."""
        codes = np.stack([rng.choice(v**s, size=(v, m), replace=False) for _ in range(depth)])
        return Grammar(torch.from_numpy(codes[..., None] // v ** np.arange(s) % v))

    @property
    def depth(self) -> int:
        return self.rules.shape[0]

    @property
    def v(self) -> int:
        return self.rules.shape[1]

    @property
    def m(self) -> int:
        return self.rules.shape[2]

    @property
    def s(self) -> int:
        return self.rules.shape[3]

    @property
    def n_leaves(self) -> int:
        return int(self.s**self.depth)

    def nodes(self) -> list[Node]:
        """Every ancestor."""
        levels = range(1, self.depth + 1)
        return [Node(level, place) for level in levels for place in range(self.s ** (self.depth - level))]

    def below(self, node: Node, level: int = 0) -> slice:
        """The node's descendants at a level."""
        width = self.s ** (node.level - level)
        return slice(node.place * width, (node.place + 1) * width)

    def expand(self, symbols: Int[Tensor, " sentence"], level: int, rng: np.random.Generator) -> Trees:
        """A subtree under each of these symbols of `level`, with every rule chosen uniformly."""
        trees = [symbols[:, None]]
        for rules in self.rules[:level].flip(0):
            choices = torch.from_numpy(rng.integers(self.m, size=trees[0].shape)).add_(trees[0], alpha=self.m)
            children = rules.flatten(0, 1).index_select(0, choices.flatten())
            trees.insert(0, children.view(len(symbols), choices.shape[1] * self.s))
        return trees

    def sample(self, n: int, rng: np.random.Generator) -> Trees:
        return self.expand(torch.from_numpy(rng.integers(self.v, size=n)), self.depth, rng)

    def redraw(
        self, trees: Trees, node: Node, rng: np.random.Generator, symbols: Int[Tensor, " sentence"] | None = None
    ) -> Trees:
        """A new subtree under the node's own symbol, or under `symbols`. Nothing outside it changes."""
        subtree = self.expand(trees[node.level][:, node.place] if symbols is None else symbols, node.level, rng)
        redrawn = [level.clone() for level in trees]
        for level, drawn in enumerate(subtree):
            redrawn[level][:, self.below(node, level)] = drawn
        return redrawn

    def rule_used(self, trees: Trees, node: Node) -> Int[Tensor, " sentence"]:
        """Which of its symbol's m rules the node was expanded by."""
        offered = self.rules[node.level - 1, trees[node.level][:, node.place]]
        return (offered == trees[node.level - 1][:, None, self.below(node, node.level - 1)]).all(2).int().argmax(1)


def take(trees: Trees, rows: Tensor | slice) -> Trees:
    return [level[rows] for level in trees]
