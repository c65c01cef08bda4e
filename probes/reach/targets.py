"""Is a held-out example's activation nearest to the region of its true class?"""

import torch

from ...core.records.measures import Signal
from ..checkpoint import Checkpoint
from ..geometry import Regions
from ..margin import share_positive
from ..probe import Measurement, Probe, Row


class Targets(Probe):
    """At every residual site: the distance to the true class's centroid and the target margin, in within-class
    spreads. A margin of 0 or less means out of reach. It asks nothing of a task but its labels.

    The centroids are fitted on the training split of the one checkpoint.
    """

    name = "targets"

    @staticmethod
    def example_bytes(n_sites: int, stored: bool) -> int:
        return 8 * n_sites

    def signals(self) -> list[Signal]:
        return [self._margin_signal("target", site) for site in self.places()]

    @torch.inference_mode()
    def measure(self, checkpoint: Checkpoint) -> Measurement:
        found = Measurement()
        for site in self.sites:
            self._targets(checkpoint, site, found)
        return found

    def _margin_signal(self, measure: str, site: str) -> Signal:
        place, words = self.places()[site]
        name, label = f"{measure}_margin@{place}", f"{measure} margin at {words}"
        return Signal(name, label, "margin", f"{measure}_accuracy", site, array=f"{measure}_margin/{site}")

    def _targets(self, checkpoint: Checkpoint, site: str, found: Measurement) -> None:
        train, task = checkpoint.train, self.task
        regions = Regions.fit(train.activations[site][:, task.readout_from_end], train.split.labels, task.n_classes)
        scores = regions.score(checkpoint.queries.activations[site], checkpoint.queries.split.labels)
        distances, margins = map(checkpoint.examples.by_control, scores)
        for control in margins:
            values = {
                "distance": float(distances[control].nanmean()),
                "target_margin": float(margins[control].nanmean()),
                "target_accuracy": share_positive(margins[control]),
            }
            found.rows.extend(Row(*item, site, task.readout, control=control) for item in values.items())
        found.arrays[f"distance/{site}"] = distances["none"].clone()
        found.arrays[f"target_margin/{site}"] = margins["none"].clone()
