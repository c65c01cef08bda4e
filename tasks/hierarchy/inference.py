"""Exact inference on a grammar's tree, by passing messages up and down it."""

from collections.abc import Sequence

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn.functional import normalize, one_hot

from .grammar import Grammar, Node

CHUNK_CELLS = 2**22


def posteriors(
    grammar: Grammar, leaves: Int[Tensor, "sentence leaf"], visible: Sequence[int], nodes: Sequence[Node]
) -> Float[Tensor, "sentence node symbol"]:
    """Each node's distribution given the leaves at the positions `visible`. Other leaves are never read."""
    size = max(1, CHUNK_CELLS // (grammar.n_leaves * grammar.v * grammar.m))
    return torch.cat([_posteriors(grammar, chunk, list(visible), nodes) for chunk in leaves.split(size)])


def _posteriors(grammar: Grammar, leaves: Tensor, visible: list[int], nodes: Sequence[Node]) -> Tensor:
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
