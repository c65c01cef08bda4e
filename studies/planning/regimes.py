"""Training regimes beside the main one. Importing this module does not import torch."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

from ... import tasks
from ...core.plugins.registry import Registry
from ...core.records.runs import MAIN, StartFacts

if TYPE_CHECKING:
    from ...models.architecture import Architecture
    from ...models.protocols import Probeable, Weights
    from ...models.training.schedule import TrainOptions
    from ...tasks.task import Task

REGIMES = Registry("control", "reachlens.studies")
REGIMES.add("random-labels", ".planning.regimes:RandomLabels", "Train on shuffled labels")
REGIMES.add("transplant", ".planning.transplant:Transplant", "Start afresh from embeddings whose retrieval has flipped")
REGIMES.add("shuffled-transplant", ".planning.transplant:ShuffledTransplant", "The same, shuffled among the symbols")


class Regime:
    """The main regime, which the others vary."""

    should_fail: ClassVar[bool] = False
    """Whether nothing can be learnt under it, so that a signal which flips here is void."""

    def check(self, architecture: Probeable) -> None:
        """Refuse, before training, a task or a model that it does not fit."""

    def task(self, task: Task) -> Task:
        return task

    def start(self, architecture: Architecture, training: TrainOptions) -> tuple[Weights, StartFacts]:
        """The weights of step 0, and facts about them for the run's record."""
        return architecture.initial_weights(architecture.task.seed), {}


class RandomLabels(Regime):
    should_fail = True

    def task(self, task: Task) -> Task:
        return tasks.random_labels(task)


def regime(name: str) -> Regime:
    return Regime() if name == MAIN else REGIMES.load(name, "controls")()
