"""Is a held-out example's activation nearest to the region of its true class?"""

import torch

from ...core.records.measures import Signal
from ..checkpoint import Checkpoint
from ..geometry import ClassRegions
from ..probe import Measurement, Probe, rows_of
from ..scores import share_positive


def margin_signal(kind: str, site: str, place: str, words: str) -> Signal:
    name, label = f"{kind}_margin@{place}", f"{kind} margin at {words}"
    return Signal(name, label, "margin", f"{kind}_accuracy", site, array=f"{kind}_margin/{site}")


class Targets(Probe):
    """At every residual site, from centroids fitted on the checkpoint's training split. It needs only labels."""

    name = "targets"

    @staticmethod
    def example_bytes(n_sites: int, stored: bool) -> int:
        return 8 * n_sites

    def signals(self) -> list[Signal]:
        return [margin_signal("target", *names) for names in self.site_names()]

    @torch.inference_mode()
    def measure(self, checkpoint: Checkpoint) -> Measurement:
        found = Measurement()
        for site in self.sites:
            self._targets(checkpoint, site, found)
        return found

    def _targets(self, checkpoint: Checkpoint, site: str, found: Measurement) -> None:
        train, queries, task = checkpoint.train, checkpoint.queries, self.task
        points = train.activations[site][:, task.readout_from_end]
        regions = ClassRegions.fit(points, train.split.labels, task.n_classes)
        scores = regions.score(queries.activations[site], queries.split.labels)
        distances, margins = map(checkpoint.examples.by_control, scores)
        for control, own in margins.items():
            means = {"distance": distances[control].nanmean(), "target_margin": own.nanmean()}
            values = means | {"target_accuracy": share_positive(own)}
            found.rows.extend(rows_of(values, site, task.readout, control=control))
        found.arrays[f"distance/{site}"] = distances["none"].clone()
        found.arrays[f"target_margin/{site}"] = margins["none"].clone()
