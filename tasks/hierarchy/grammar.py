"""A Random Hierarchy Model grammar, and exact inference on its tree. Level 0 is the leaves, and level L the root."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn.functional import normalize, one_hot

Trees = list[Int[Tensor, "sentence node"]]
"""The symbols at each level, from the leaves up."""
CHUNK_CELLS = 2**22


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

    @classmethod
    def draw(cls, v: int, m: int, s: int, depth: int, rng: np.random.Generator) -> Self:
        """Tuples are drawn without replacement, so none has two parents."""
        codes = np.stack([rng.choice(v**s, size=(v, m), replace=False) for _ in range(depth)])
        return cls(torch.from_numpy(codes[..., None] // v ** np.arange(s) % v))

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


def posteriors(
    grammar: Grammar, leaves: Int[Tensor, "sentence leaf"], visible: Sequence[int], nodes: Sequence[Node]
) -> Float[Tensor, "sentence node symbol"]:
    """Each node's distribution given the leaves at the positions `visible`. Other leaves are never read."""
    size = max(1, CHUNK_CELLS // (grammar.n_leaves * grammar.v * grammar.m))
    return torch.cat([_posteriors(grammar, chunk, list(visible), nodes) for chunk in leaves.split(size)])


def _posteriors(grammar: Grammar, leaves: Tensor, visible: list[int], nodes: Sequence[Node]) -> Tensor:
    """By passing messages up the tree, and then down it."""
    v, s = grammar.v, grammar.s
    # Sentences are the last axis, so that picking symbols copies whole rows.
    evidence = torch.ones(grammar.n_leaves, v, len(leaves), dtype=torch.float64)
    evidence[visible] = one_hot(leaves[:, visible], v).permute(1, 2, 0).double()
    upward, factors = [evidence], []
    for rules in grammar.rules.flatten(1, 2):
        factors.append([upward[-1][child::s].index_select(1, rules[:, child]) for child in range(s)])
        upward.append(_normalised(torch.stack(factors[-1]).prod(0).unflatten(1, (v, grammar.m)).sum(2)))

    downward = {Node(grammar.depth, 0): torch.ones_like(upward[-1][0])}

    def from_above(node: Node) -> Float[Tensor, "symbol sentence"]:
        if node not in downward:
            place, own = divmod(node.place, s)
            weights = from_above(Node(node.level + 1, place)).repeat_interleave(grammar.m, 0)
            for child in set(range(s)) - {own}:
                weights = weights * factors[node.level][child][place]
            symbols = grammar.rules[node.level, :, :, own].flatten()
            downward[node] = _normalised(torch.zeros_like(evidence[0]).index_add_(0, symbols, weights))
        return downward[node]

    beliefs = [_normalised(from_above(node) * upward[node.level][node.place]) for node in nodes]
    return torch.stack(beliefs).permute(2, 0, 1)


def _normalised(weights: Float[Tensor, "... symbol sentence"]) -> Tensor:
    return normalize(weights, p=1, dim=-2, eps=1e-300)


def expected_accuracy(beliefs: Float[Tensor, "sentence symbol"], truth: Int[Tensor, " sentence"]) -> float:
    """Of the best guess, with a tie broken at random."""
    best = beliefs >= beliefs.amax(1, keepdim=True) - 1e-9
    return float((best.gather(1, truth[:, None])[:, 0] / best.sum(1)).mean())
