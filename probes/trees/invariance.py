"""Does an activation still react when a subtree is redrawn under the same symbol?"""

from functools import cached_property
from itertools import product
from math import nan

import numpy as np
import torch
from pydantic import Field

from ...core.records.measures import Signal
from ...core.seeding import rng_for
from ...tasks.hierarchy.grammar import Node
from ...tasks.task import Split
from ..checkpoint import Checkpoint
from ..probe import Measurement, ProbeOptions, rows_of
from .tree_probe import TreeProbe, positions

IGNORED = 1e-4  # of the activation's variance: a subtree that moves it less is not read there


class InvarianceOptions(ProbeOptions):
    sentences: int = Field(256, ge=16, le=16384, description="a number of held-out sentences, from 16 to 16,384")


class Invariance(TreeProbe[InvarianceOptions]):
    """`sensitivity` is the mean squared change when a subtree is redrawn under its own symbol, over that when
    the symbol is redrawn too. 0 is invariance, and about 1 is none. It is null where the subtree is ignored.

    It is measured at the read-out, and at the position that first sees the whole subtree.
    """

    name = "invariance"
    Options = InvarianceOptions

    def signals(self) -> list[Signal]:
        signals = []
        for node, (site, place, words) in product(self.nearest(), self.site_names()[1:]):
            label = f"invariance to a level-{node.level} subtree at {words}"
            signals += self.raced(f"invariance.level{node.level}@{place}", label, "sensitivity", site, node, ideal=0.0)
        return signals

    @torch.inference_mode()
    def measure(self, checkpoint: Checkpoint) -> Measurement:
        grammar, rows = self.task.grammar, []
        sentences, redrawn = self._sentences
        original = checkpoint.read(sentences).activations
        for node, pair in redrawn.items():
            # A subtree that the context cut hides changes no token.
            changed = checkpoint.read(pair).activations if self.is_seen(node) else None
            for site, before in original.items():
                ends = positions(before, grammar.n_leaves)
                own = int(np.searchsorted(ends, grammar.below(node).stop - 1))
                for index in sorted({own, len(ends) - 1}):
                    points = before[:, index].double()
                    same = other = 0.0
                    if changed is not None:
                        parts = changed[site][:, index].chunk(2)
                        same, other = (float((part - points).square().sum(1).mean()) for part in parts)
                    variance, size = float(points.var(0).sum()), float(points.square().sum(1).mean())
                    read = other > max(IGNORED * variance, 1e-10 * size)
                    values = {"sensitivity": same / other if read else nan, "symbol_change": other}
                    rows += rows_of(values, site, ends[index], node.name, coordinates={"level": node.level})
        return Measurement(rows)

    @cached_property
    def _sentences(self) -> tuple[Split, dict[Node, Split]]:
        """Held-out sentences; and for each node, those redrawn under its symbol, then under a random one."""
        task, grammar, n = self.task, self.task.grammar, self.options.sentences
        trees, redrawn = task.draw("heldout", n, "invariance"), {}
        masked = None if task.target.level else task.target.place
        for node in grammar.nodes():
            if node.level == grammar.depth or grammar.below(node).stop - 1 == masked:
                continue
            rng = rng_for(task.seed, f"redraw {node.name}")
            choices = (None, torch.from_numpy(rng.integers(grammar.v, size=n)))
            both = Split.join([task.examples(grammar.redraw(trees, node, rng, symbols)) for symbols in choices])
            redrawn[node] = Split(both.tokens, both.labels)
        return task.examples(trees), redrawn
