"""Training regimes: the main one, and the controls that vary its labels or its first weights."""

from typing import ClassVar

from ... import tasks
from ...core.errors import InputError
from ...core.records.audit import accuracy_bar
from ...core.records.runs import SHUFFLED, StartFacts
from ...models.architecture import EMBEDDING, Architecture
from ...models.protocols import Probeable, Transplantable, Weights
from ...models.training.parts import edited
from ...models.training.schedule import TrainOptions
from ...models.training.trainer import Trainer
from ...probes.behaviour import Behaviour
from ...probes.reach.reachability import Reachability
from ...probes.recorder import AtWeights, Recorder
from ...tasks.task import Composite, Task

FRESH = 2**32  # past every study's seeds: the host must not share the weights that the embeddings grew up with
NO_DONOR = (
    "its donor is the checkpoint at which retrieval has flipped, and without an A and a B there is no retrieval, so "
    "remove the control; the probe `targets` needs only labels"
)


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


class NoDonorError(RuntimeError):
    """This fails one run, and not the study."""


class Transplant(Regime):
    """Do embeddings whose geometry has already flipped bring the model's flip forward?

    It is a fork's edit `supply`, made to a fresh model at step 0. The donor is the main run, trained again as far as is
    needed, so that a job depends on no other.
    """

    part: ClassVar[str] = EMBEDDING

    def check(self, architecture: Probeable) -> None:
        if not isinstance(architecture.task, Composite):
            raise InputError(f"controls: a transplant needs {Composite.__doc__}; {NO_DONOR}")
        if not isinstance(architecture, Transplantable):
            raise InputError(
                "controls: a transplant needs a host with fresh weights, and this model trains no embed.weight or "
                "would keep the body that the embeddings were trained in; remove the control or change model.name"
            )

    def start(self, architecture: Architecture, training: TrainOptions) -> tuple[Weights, StartFacts]:
        task = architecture.task
        donor, bar = Trainer([architecture], training.stages, training.execution), accuracy_bar(task.audit())
        probes = Behaviour(task, architecture.sites), Reachability(task, architecture.sites[:1])
        recorder, fixed = Recorder(task, {probe.name: probe for probe in probes}), training.transplant_step
        for step in training.measured_steps() if fixed == "auto" else [fixed]:
            donor.advance(step)
            measured = recorder.observe(step, AtWeights(architecture, donor.weights(0), training.execution))
            found = {row.metric: row.value for each in measured.values() for row in each.rows if row.control == "none"}
            accuracy, retrieval = found["heldout_accuracy"], found["retrieval_accuracy"]
            if fixed != "auto" or retrieval > bar >= accuracy:
                host = architecture.initial_weights(task.seed + FRESH)
                facts = StartFacts(step=step, heldout_accuracy=accuracy, retrieval_accuracy=retrieval)
                return edited(architecture, "supply", [self.part], host, donor.weights(0)).weights, facts
            if accuracy > bar:
                break
        raise NoDonorError(
            "retrieval was above the bar before the model at no checkpoint; set train.transplant_step and a new --out"
        )


class ShuffledTransplant(Transplant):
    """The same vectors, each given to another symbol of its own slot."""

    part = SHUFFLED
