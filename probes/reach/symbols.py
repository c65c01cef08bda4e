"""The geometry behind the reachability margins, fitted to one site of one checkpoint."""

from functools import cached_property
from typing import Any

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor
from torch.nn.functional import normalize

from ...core.seeding import rng_for
from ...tasks.task import Split
from ..checkpoint import Reading
from ..geometry import Regions, centred, cosines, group_means, stratified_means
from .retrieval import Queries, Voters


class Symbols:
    """A composite task's training split, arranged for representing its symbols and for retrieval."""

    def __init__(self, task: Any) -> None:
        self.task = task

    def queries(self, split: Split) -> Queries:
        c, a, b = (split.latents[slot.name] for slot in (self.task.context, *self.task.constituents))
        return Queries(c, a, b, split.labels)

    def represent(self, train: Reading, site: str) -> list[tuple[Float[Tensor, "symbol d"], Bool[Tensor, " symbol"]]]:
        """For each slot, its symbols' mean activations at its own position, and which symbols training shows.

        By context: otherwise the sample's chance mix of contexts would pass for a symbol's own geometry.
        """
        points, context = train.activations[site], self.task.context
        return [
            stratified_means(points[:, slot.position], train.split.cells(slot, context), support)
            for slot, support in zip(self.task.constituents, self._supports, strict=True)
        ]

    @cached_property
    def _supports(self) -> list[Tensor]:
        return [self.task.train.support(slot, self.task.context) for slot in self.task.constituents]

    @cached_property
    def voters(self) -> Voters:
        task = self.task
        sizes = (task.context.size, task.constituents[0].size, task.constituents[1].size, task.n_classes)
        return Voters(self.queries(task.train), sizes, rng_for(task.seed, "temperature"))


class Aim:
    """The target margin of runs whose tokens no longer say what they hold."""

    def __init__(self, task: Any, train: Reading, site: str) -> None:
        self._task = task
        self._regions = Regions.fit(train.activations[site][:, task.readout], train.split.labels, task.n_classes)

    def margins(self, stream: Float[Tensor, "query pos d"], labels: Int[Tensor, " query"]) -> dict[str, Tensor]:
        return {"target_margin": self._regions.score(stream[:, self._task.readout], labels)[1]}


class Reach(Aim):
    """Both margins of such runs, read from their activations alone.

    The context is the one whose mean at the read-out is nearest. A constituent is the activation at its own
    position, less that context's mean there, and is compared with every symbol's representation.
    """

    def __init__(self, symbols: Symbols, train: Reading, site: str) -> None:
        task, points = symbols.task, train.activations[site]
        super().__init__(task, train, site)
        means = group_means(points.flatten(1), train.split.latents[task.context.name], task.context.size)[0]
        self._contexts = means.view(-1, *points.shape[1:])
        self._symbols = [centred(*each) for each in symbols.represent(train, site)]
        self._retrieval = symbols.voters.fit(*map(cosines, self._symbols))

    def margins(self, stream: Float[Tensor, "query pos d"], labels: Int[Tensor, " query"]) -> dict[str, Tensor]:
        readout = self._task.readout
        contexts = torch.cdist(stream[:, readout], self._contexts[:, readout]).argmin(1)
        own = normalize(stream - self._contexts[contexts], dim=-1)
        cos_a, cos_b = (
            own[:, slot.position] @ normalize(symbols, dim=1).T
            for slot, symbols in zip(self._task.constituents, self._symbols, strict=True)
        )
        retrieval = self._retrieval.margins_near(contexts, cos_a, cos_b, labels)
        return super().margins(stream, labels) | {"retrieval_margin": retrieval}
