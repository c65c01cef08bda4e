"""Is the held-out answer within reach of the model's geometry, whether or not the model gives it?"""

from collections.abc import Sequence
from functools import cached_property
from typing import cast

import torch

from ..tasks.seeding import stream
from ..tasks.task import Composite, Slot, Split, Task
from .checkpoint import Checkpoint
from .geometry import Regions, centred, cosines, separation, stratified_means
from .margin import share_positive
from .probe import Measurement, Probe, Row, Signal
from .retrieval import Queries, Retrieval, Voters

NEIGHBOURS = 5


class Reachability(Probe):
    """At every residual site: target margin (in within-class spreads), retrieval margin (in vote shares)
    and constituent separation. A margin of 0 or less means out of reach; a separation of 0, no structure.

    Everything is fitted on the training split of the one checkpoint.
    """

    needs = (Composite,)

    def __init__(self, task: Task, sites: Sequence[str]) -> None:
        super().__init__(task, sites)
        composite = cast(Composite, task)
        self._context, self._slots = composite.context, composite.constituents

    def signals(self) -> list[Signal]:
        signals = []
        places = [("embedding", "the embedding")]
        places += [(f"layer{layer}", f"layer {layer}") for layer in range(len(self.sites) - 2)]
        for site, (place, words) in zip(self.sites, [*places, ("last", "the last layer")], strict=True):
            for measure in ("retrieval", "target"):
                name, label = f"{measure}_margin@{place}", f"{measure} margin at {words}"
                array = f"{measure}_margin/{site}"
                signals.append(Signal(name, label, "margin", f"{measure}_accuracy", site, array=array))
            for hidden in (hidden for slot in self._slots for hidden in slot.hidden):
                name, label = f"separation.{hidden}@{place}", f"separation of {hidden} at {words}"
                signals.append(Signal(name, label, "scale", "separation", site, hidden))
        return signals

    @torch.inference_mode()
    def measure(self, checkpoint: Checkpoint) -> Measurement:
        found = Measurement(list(self._data_only))
        for site in self.sites:
            self._targets(checkpoint, site, found)
            self._symbols(checkpoint, site, found)
        return found

    def _targets(self, checkpoint: Checkpoint, site: str, found: Measurement) -> None:
        train, readout = checkpoint.train, self.task.readout
        regions = Regions.fit(train.activations[site][:, readout], train.split.labels, self.task.n_classes)
        scores = regions.score(checkpoint.queries.activations[site], checkpoint.queries.split.labels)
        distances, margins = map(checkpoint.examples.by_control, scores)
        for control in margins:
            values = {
                "distance": float(distances[control].nanmean()),
                "target_margin": float(margins[control].nanmean()),
                "target_accuracy": share_positive(margins[control]),
            }
            found.rows.extend(Row(*item, site, readout, control=control) for item in values.items())
        found.arrays[f"distance/{site}"] = distances["none"].clone()
        found.arrays[f"target_margin/{site}"] = margins["none"].clone()

    def _symbols(self, checkpoint: Checkpoint, site: str, found: Measurement) -> None:
        train, similarities = checkpoint.train, []
        for slot, support in zip(self._slots, self._supports, strict=True):
            # By context: otherwise the sample's chance mix of contexts would pass for a symbol's own geometry.
            points = train.activations[site][:, slot.position]
            means, seen = stratified_means(points, self._cells(train.split, slot), support)
            symbols = centred(means, seen)
            similarities.append(cosines(symbols))
            distances = torch.cdist(symbols[seen], symbols[seen])
            for name, hidden in slot.hidden.items():
                value = separation(distances, hidden[seen])
                found.rows.append(Row("separation", value, site, slot.position, name))

        retrieval = self._voters.fit(*similarities)
        for slot, temperature in zip(self._slots, retrieval.temperatures, strict=True):
            found.rows.append(Row("temperature", temperature, site, slot.position, slot.name))
        left_out = retrieval.margins(self._voters.train, leave_out=True)
        found.rows.append(Row("leave_one_out_accuracy", share_positive(left_out), site))
        margins = checkpoint.examples.by_control(retrieval.margins(self._queries(checkpoint.queries.split)))
        for control in margins:
            found.rows.extend(_retrieval_rows(margins[control], site, control))
        found.arrays[f"retrieval_margin/{site}"] = margins["none"].clone()
        if checkpoint.stored:
            self._keep_neighbours(retrieval, site, found)

    def _keep_neighbours(self, retrieval: Retrieval, site: str, found: Measurement) -> None:
        rows, weights = self._voters.neighbours(retrieval, self._queries(self.task.heldout), NEIGHBOURS)
        found.arrays.update({f"neighbours/{site}": rows, f"neighbour_weights/{site}": weights})

    def _queries(self, split: Split) -> Queries:
        c, a, b = (split.latents[slot.name] for slot in (self._context, *self._slots))
        return Queries(c, a, b, split.labels)

    def _cells(self, split: Split, slot: Slot) -> torch.Tensor:
        return split.latents[slot.name] * self._context.size + split.latents[self._context.name]

    @cached_property
    def _supports(self) -> list[torch.Tensor]:
        """For each slot, the training examples per symbol and context."""
        return [
            self._cells(self.task.train, slot).bincount(minlength=slot.size * self._context.size).view(slot.size, -1)
            for slot in self._slots
        ]

    @cached_property
    def _voters(self) -> Voters:
        sizes = (self._context.size, self._slots[0].size, self._slots[1].size, self.task.n_classes)
        return Voters(self._queries(self.task.train), sizes, stream(self.task.seed, "temperature"))

    @cached_property
    def _data_only(self) -> list[Row]:
        margins = self._voters.data_only().margins(self._queries(self.task.heldout))
        return _retrieval_rows(margins, None, "data-only")


def _retrieval_rows(margins: torch.Tensor, site: str | None, control: str) -> list[Row]:
    values = {"retrieval_margin": float(margins.mean()), "retrieval_accuracy": share_positive(margins)}
    return [Row(*item, site, control=control) for item in values.items()]
