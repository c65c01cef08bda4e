"""Each subtask on its own: what a stage of training learns, what it transfers to, and what it forgets."""

from collections.abc import Iterator

import torch
from pydantic import Field

from ..core.errors import InputError
from ..core.options import Choice
from ..core.records.measures import Signal
from ..tasks.task import Subtask
from .checkpoint import Checkpoint, sample
from .geometry import ClassRegions
from .probe import Measurement, Probe, ProbeOptions, Row
from .scores import margin, share_positive


class SubtaskOptions(ProbeOptions):
    names: Choice = Field("auto", description='"auto" (the task\'s usual ones), or a list of subtasks')
    examples: int = Field(1024, ge=2, le=65536, description="a most examples of each split, from 2 to 65,536")


class Subtasks(Probe[SubtaskOptions]):
    """Behaviour and target margins by subtask, whose own training examples the centroids are fitted on."""

    name = "subtasks"
    Options = SubtaskOptions

    def prepare(self) -> None:
        names = self.task.usual_subtasks if self.options.names == "auto" else dict.fromkeys(self.options.names)
        try:
            self._subtasks = [self.task.subtask(name) for name in names]
        except InputError as error:
            raise InputError(f"probe.subtasks.names: {error}") from None
        self._shortcuts: dict[str, dict[str, float]] = {}

    def signals(self) -> list[Signal]:
        return [
            Signal(f"subtask_margin@{place}", f"target margin at {words}", "falling", "subtask_target_accuracy", site)
            for site, place, words in self.site_names()[1:]
        ]

    @torch.inference_mode()
    def measure(self, checkpoint: Checkpoint) -> Measurement:
        return Measurement([row for subtask in self._subtasks for row in self._rows(checkpoint, subtask)])

    def _rows(self, checkpoint: Checkpoint, subtask: Subtask) -> Iterator[Row]:
        name = subtask.name
        splits = (sample(split, self.options.examples, self.task.seed) for split in (subtask.train, subtask.heldout))
        train, heldout = (checkpoint.read(split, at_readout=True) for split in splits)
        fit, margins = (margin(reading.logits, reading.split.labels) for reading in (train, heldout))
        yield Row("subtask_train_accuracy", share_positive(fit), variable=name)
        yield Row("subtask_accuracy", share_positive(margins), variable=name)
        yield Row("subtask_logit_margin", float(margins.mean()), variable=name)
        if name not in self._shortcuts:
            self._shortcuts[name] = subtask.shortcuts()
        for rule, accuracy in self._shortcuts[name].items():
            yield Row("shortcut", accuracy, variable=name, control=rule)
        for site in self.sites[1:]:
            regions = ClassRegions.fit(train.activations[site], train.split.labels, self.task.n_classes)
            margins = regions.score(heldout.activations[site], heldout.split.labels)[1]
            yield Row("subtask_target_accuracy", share_positive(margins), site, variable=name)
            yield Row("subtask_target_margin", float(margins.nanmean()), site, variable=name)
