"""What the probes of a tree share: which nodes they race, and where a model's positions lie in the sentence."""

from collections.abc import Iterator

from jaxtyping import Float
from torch import Tensor

from ...core.options import OptionsT
from ...tasks.hierarchy.grammar import Node, Trees, posteriors
from ...tasks.hierarchy.hierarchy import Tree
from ..probe import Probe


def positions(activations: Tensor, n_leaves: int) -> range:
    """Where a layer has merged positions, each stands at the last leaf that it covers."""
    stride = n_leaves // activations.shape[1]
    return range(stride - 1, n_leaves, stride)


def outside_posterior(task: Tree, trees: Trees, node: Node) -> Float[Tensor, "sentence symbol"]:
    """A node's distribution given the visible tokens that are not below it."""
    own = task.grammar.below(node)
    outside = [at for at in task.visible if not own.start <= at < own.stop]
    return posteriors(task.grammar, trees[0], outside, [node])[:, 0]


class TreeProbe(Probe[OptionsT]):
    needs = (Tree,)

    def nearest(self) -> list[Node]:
        """At each level below the root, the node next to the last token's own ancestor."""
        grammar = self.task.grammar
        return [Node(level, grammar.s ** (grammar.depth - level) - 2) for level in range(1, grammar.depth)]

    def is_seen(self, node: Node) -> bool:
        return bool(self.task.grammar.below(node).stop > self.task.visible.start)

    def loss_steps(self) -> Iterator[tuple[str, int | None]]:
        """What a signal is raced against, as the end of its name: each loss step that the context allows."""
        grammar = self.task.grammar
        if self.task.target.level:
            yield "", None
            return
        for step in range(1, grammar.depth + 1):
            if grammar.s**step - 1 <= len(self.task.visible):
                yield f":step{step}", step
