"""The embedding transplant: does geometry that has already flipped bring the model's flip forward?"""

from typing import Any

import torch

from ...core.errors import InputError
from ...core.seeding import rng_for
from ...models.architecture import Architecture, Weights
from ...models.protocols import Transplantable
from ...models.training.schedule import TrainOptions
from ...models.training.trainer import Trainer
from ...probes.behaviour import Behaviour
from ...probes.checkpoint import Examples, at_weights
from ...probes.reach.reachability import Reachability
from ...tasks.task import Composite
from .regimes import Regime

FRESH = 2**32  # past every study's seeds: the host must not share the weights that the embeddings grew up with


class NoDonorError(RuntimeError):
    """This fails one run, and not the study."""


class Transplant(Regime):
    """The donor is the main run, trained again as far as is needed, so that a job depends on no other."""

    def check(self, architecture: Architecture) -> None:
        if not isinstance(architecture.task, Composite):
            raise InputError(f"controls: a transplant needs {Composite.__doc__}; remove it or change task.name")
        if not isinstance(architecture, Transplantable):
            raise InputError(
                "controls: a transplant needs a host with fresh weights, and this model trains no embed.weight or "
                "would keep the body that the embeddings were trained in; remove the control or change model.name"
            )

    def start(self, architecture: Architecture, training: TrainOptions) -> tuple[Weights, dict[str, Any]]:
        assert isinstance(architecture, Transplantable)
        task, name = architecture.task, architecture.embedding
        donor, audit = Trainer([architecture], training.stages, training.execution), task.audit()
        bar, examples = (audit["floor"] + audit["ceiling"]) / 2, Examples(task)
        probes = Behaviour(task, architecture.sites), Reachability(task, architecture.sites[:1])
        fixed = training.transplant_step
        for step in training.measured_steps() if fixed == "auto" else [fixed]:
            donor.advance(step)
            checkpoint = at_weights(examples, architecture, donor.weights(0), training.execution, stored=False)
            rows = (row for probe in probes for row in probe.measure(checkpoint).rows)
            found = {row.metric: row.value for row in rows if row.control == "none"}
            facts = {"step": step} | {key: found[key] for key in ("heldout_accuracy", "retrieval_accuracy")}
            if fixed != "auto" or found["retrieval_accuracy"] > bar >= found["heldout_accuracy"]:
                embedding = self.graft(donor.weights(0)[name], architecture)
                return architecture.initial_weights(task.seed + FRESH) | {name: embedding}, facts
            if found["heldout_accuracy"] > bar:
                break
        raise NoDonorError(
            "retrieval was above the bar before the model at no checkpoint; set train.transplant_step and a new --out"
        )

    def graft(self, embedding: torch.Tensor, architecture: Architecture) -> torch.Tensor:
        return embedding


class ShuffledTransplant(Transplant):
    """The same vectors, each given to another symbol of its own slot."""

    def graft(self, embedding: torch.Tensor, architecture: Architecture) -> torch.Tensor:
        rng, shuffled = rng_for(architecture.task.seed, "shuffled-transplant"), embedding.clone()
        for alphabet in architecture.task.alphabets:
            shuffled[alphabet] = embedding[alphabet[torch.from_numpy(rng.permutation(len(alphabet)))]]
        return shuffled
