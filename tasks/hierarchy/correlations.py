"""How strongly the last token covaries with earlier ones: measured, exact, and by Cagnetta and Wyart's formula."""

from collections.abc import Iterator

import numpy as np
import torch
from jaxtyping import Float, Int
from torch.nn.functional import one_hot

from .grammar import Grammar, Node

SAMPLE_SIZES = (2**6, 2**8, 2**10, 2**12, 2**14, 2**16, 2**18)
MOST_LEAVES = 2**23
MOST_NODES = 4  # at each distance


def rms_covariance(first: Int[np.ndarray, " n"], second: Int[np.ndarray, " n"], shape: tuple[int, int]) -> float:
    """The root mean square of P(i, j) − P(i)·P(j). Only the pairs that occur are ever held."""
    rows = np.bincount(first, minlength=shape[0]) / len(first)
    columns = np.bincount(second, minlength=shape[1]) / len(second)
    pairs, counts = np.unique(first * shape[1] + second, return_counts=True)
    joint, apart = counts / len(first), rows[pairs // shape[1]] * columns[pairs % shape[1]]
    total = (joint * (joint - 2 * apart)).sum() + np.square(rows).sum() * np.square(columns).sum()
    return float(np.sqrt(max(total, 0) / (shape[0] * shape[1])))


def threshold(v: int, m: int, s: int, level: int) -> float | None:
    """P_ℓ, where the formula meets the sampling floor. None if every tuple is used, and nothing covaries."""
    return v * m ** (2 * level - 1) / (1 - m / v ** (s - 1)) if m < v ** (s - 1) else None


def exact_covariance(grammar: Grammar, node: Node) -> Float[torch.Tensor, "symbol token"]:
    """Of the last token with the symbol of a node that is not its ancestor."""
    v, s, last = grammar.v, grammar.s, grammar.n_leaves - 1

    def place_at(level: int, of: Node) -> int:
        return int(of.place // s ** (level - of.level))

    def children(level: int, of: Node) -> Int[torch.Tensor, "symbol rule"]:
        return grammar.rules[level - 1, :, :, place_at(level - 1, of) % s]

    def descend(top: int, bottom: int, of: Node) -> Float[torch.Tensor, "above below"]:
        matrix = torch.eye(v, dtype=torch.float64)
        for level in range(top, bottom, -1):
            matrix = matrix @ one_hot(children(level, of), v).double().mean(1)
        return matrix

    token, levels = Node(0, last), range(node.level + 1, grammar.depth + 1)
    shared = next(level for level in levels if place_at(level, node) == place_at(level, token))
    weights = descend(grammar.depth, shared, token).mean(0).repeat_interleave(grammar.m) / grammar.m
    left, right = (descend(shared - 1, of.level, of)[children(shared, of).flatten()] for of in (node, token))
    joint = (left * weights[:, None]).T @ right
    return joint - joint.sum(1, keepdim=True) * joint.sum(0)


def correlations(grammar: Grammar, rng: np.random.Generator) -> Iterator[dict[str, float | str]]:
    """A record for each kind, level and sample size. The samples are nested, and come from the whole language."""
    v, m, s = grammar.v, grammar.m, grammar.s
    sizes = [size for size in SAMPLE_SIZES if size * grammar.n_leaves <= MOST_LEAVES]
    trees = grammar.sample(sizes[-1], rng)
    last = trees[0][:, -1].numpy()
    # A tuple is its parent's symbol and one of m rules, so its covariance is the parent's over m.
    for kind, height, rules in (("token", 0, 1), ("tuple", 1, m)):
        width = trees[height].shape[1]
        for level in range(height + 1, grammar.depth + 1):
            places = range(width - s ** (level - height), width - s ** (level - height - 1))
            nodes = [Node(height, place) for place in places[:: -(-len(places) // MOST_NODES)]]
            used = {node: grammar.rule_used(trees, node) if height else 0 for node in nodes}
            values = [(trees[height][:, node.place] * rules + used[node]).numpy() for node in nodes]
            # For a token whose common ancestor with the last one is at `level`. It holds for large v and m.
            formula = float(np.sqrt((1 - m / v ** (s - 1)) / (v**3 * m ** (2 * level - 1))))
            exact = torch.stack([exact_covariance(grammar, node) for node in nodes]).square().mean().sqrt() / rules
            for size in sizes:
                measured = [rms_covariance(each[:size], last[:size], (v * rules, v)) for each in values]
                yield {
                    "kind": kind,
                    "level": level,
                    "samples": size,
                    "measured": float(np.sqrt(np.mean(np.square(measured)))),
                    "exact": float(exact),
                    "formula": formula / rules**0.5,
                    "floor": (v**2 * size * rules) ** -0.5,
                }
