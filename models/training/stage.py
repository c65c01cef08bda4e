"""One stage of training: its optimiser's recipe, what it trains on, and how it keeps what earlier stages learnt."""

from collections.abc import Collection, Sequence
from typing import Annotated, Literal

from pydantic import Field

from ...core.errors import InputError
from ...core.options import Names, Options
from ...core.seeding import rng_for
from ...tasks.task import ALL, Split, Subtask, Task
from .parts import weights_of

MAX_BATCH = 65536

Some = Annotated[Names, Field(min_length=1, max_length=256)]
Retention = Literal["none", "replay", "echo", "echo-bank"]


class Stage(Options):
    """A stretch of training with an optimiser of its own."""

    steps: int = Field(1800, ge=0, le=10**8, description="a number of steps, from 1 to 100,000,000")
    batch_size: int = Field(256, ge=1, le=MAX_BATCH, description="a number of examples, from 1 to 65,536")
    full_batch: bool = Field(False, description="true (every training example at every step) or false")
    optimizer: Literal["adamw", "adam", "sgd", "muon"] = Field("adamw", description='"adamw", "adam", "sgd" or "muon"')
    lr: float = Field(3e-3, gt=0, description="a positive peak learning rate")
    beta1: float = Field(0.9, ge=0, lt=1, description="a decay for Adam's first moment, in [0, 1)")
    beta2: float = Field(0.98, ge=0, lt=1, description="a decay for Adam's second moment, in [0, 1)")
    momentum: Annotated[float, Field(ge=0, lt=1)] | Literal["auto"] = Field(
        "auto", description='a decay for the momentum, in [0, 1), or "auto": 0 for SGD and 0.95 for Muon'
    )
    weight_decay: float = Field(0.3, ge=0, description="a weight decay, 0 or more")
    warmup: int = Field(50, ge=0, description="a number of linear warm-up steps, 0 or more")
    cooldown: float = Field(0.2, ge=0, le=1, description="a last share of steps to decay over, in [0, 1]")
    clip: float = Field(1.0, ge=0, description="a largest gradient norm, or 0 for no clipping")
    mix: Some = Field([ALL], description=f'a list of 1 to 256 subtasks, such as ["context=0"], or ["{ALL}"]')
    order: Literal["turns", "random"] = Field("turns", description='"turns" or "random"')
    trained: Some = Field([ALL], description=f'a list of the model\'s parts, such as ["mlp"], or ["{ALL}"]')
    frozen: Names = Field([], description='a list of the model\'s parts, such as ["attn"]')
    retention: Retention = Field("none", description='"none", "replay", "echo" or "echo-bank"')
    echo_weight: float = Field(2.0, gt=0, description="a positive weight for the echo's squared error")
    bank_size: int = Field(1024, ge=1, le=MAX_BATCH, description="a number of noise inputs, from 1 to 65,536")

    def batch(self, mix: Sequence[Subtask], step: int) -> Split:
        """Of one of the subtasks that `mix` names."""
        if self.full_batch:
            return mix[0].train
        turn = step if self.order == "turns" else int(rng_for(mix[0].task.seed, "mix", step).integers(len(mix)))
        return mix[turn % len(mix)].batch(step, self.batch_size)

    def learning_rate(self, step: int) -> float:
        """The rate of the update that follows `step` completed ones."""
        rising = (step + 1) / self.warmup if self.warmup else 1.0
        falling = (self.steps - step) / (self.cooldown * self.steps) if self.cooldown else 1.0
        return self.lr * min(1.0, rising, falling)

    @property
    def freezes(self) -> bool:
        return bool(self.frozen) or ALL not in self.trained

    def frozen_weights(self, names: Collection[str]) -> set[str]:
        untrained = set(names).difference(*(weights_of(part, names, "trained") for part in self.trained))
        frozen = untrained.union(*(weights_of(part, names, "frozen") for part in self.frozen))
        if names and frozen == set(names):
            raise InputError("frozen: it leaves nothing to train; freeze fewer parts")
        return frozen


def old_subtasks(task: Task, stages: Sequence[Stage], place: int) -> list[str]:
    """What the stages before this one trained on, and it does not. The whole task stands for its usual subtasks."""

    def named(stage: Stage) -> list[str]:
        return [each for name in stage.mix for each in (task.usual_subtasks if name == ALL else [name])]

    earlier = dict.fromkeys(name for stage in stages[:place] for name in named(stage))
    return [name for name in earlier if name not in named(stages[place])]


def stage_key(place: int) -> str:
    """The table of the study file that sets a stage."""
    return f"train.stage{place + 1}" if place else "train"
