"""What the probes of a tree share: which nodes they race, and where a model's positions lie in the sentence."""

from dataclasses import replace

from jaxtyping import Float
from torch import Tensor

from ...core.options import OptionsT
from ...core.records.measures import Signal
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
        """At each level below the root, the node next to the last token's own ancestor, if it is seen."""
        grammar = self.task.grammar
        nodes = [Node(level, grammar.s ** (grammar.depth - level) - 2) for level in range(1, grammar.depth)]
        return list(filter(self.is_seen, nodes))

    def is_seen(self, node: Node) -> bool:
        return bool(self.task.grammar.below(node).stop > self.task.visible.start)

    def raced(self, name: str, label: str, metric: str, site: str | None, node: Node, ideal: float) -> list[Signal]:
        """A node's signal. Where the target is a token, there is one for each loss step that the context allows."""
        task = self.task
        signal = Signal(name, label, "scale", metric, site, node.name, None, ideal, task.readout if site else None)
        if task.target.level:
            return [signal]
        steps = [step for step in range(1, task.grammar.depth + 1) if task.grammar.s**step - 1 <= len(task.visible)]
        return [replace(signal, name=f"{name}:step{step}", loss_step=step) for step in steps]
