"""The options of training: the optimiser's recipe, and when to measure and to store the model."""

from __future__ import annotations

from math import ceil
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from ..tasks.errors import InputError
from ..tasks.options import Options
from ..tasks.task import Split, Task
from .architecture import Execution

MAX_CHECKPOINTS = 2000
MAX_BATCH = 65536
OFFSET = 10

Count = Annotated[int, Field(ge=2, le=MAX_CHECKPOINTS)]
Steps = Annotated[list[NonNegativeInt], Field(max_length=MAX_CHECKPOINTS)]


class Stage(Options):
    """A stretch of training with an optimiser of its own."""

    steps: int = Field(1800, ge=0, le=10**8, description="a number of steps, from 1 to 100,000,000")
    batch_size: int = Field(256, ge=1, le=MAX_BATCH, description="a number of examples, from 1 to 65,536")
    full_batch: bool = Field(False, description="true (every training example at every step) or false")
    lr: float = Field(3e-3, gt=0, description="a positive peak learning rate")
    beta1: float = Field(0.9, ge=0, lt=1, description="a decay for AdamW's first moment, in [0, 1)")
    beta2: float = Field(0.98, ge=0, lt=1, description="a decay for AdamW's second moment, in [0, 1)")
    weight_decay: float = Field(0.3, ge=0, description="a decoupled weight decay, 0 or more")
    warmup: int = Field(50, ge=0, description="a number of linear warm-up steps, 0 or more")
    cooldown: float = Field(0.2, ge=0, le=1, description="a last share of steps to decay over, in [0, 1]")
    clip: float = Field(1.0, ge=0, description="a largest gradient norm, or 0 for no clipping")

    def batch(self, task: Task, step: int) -> Split:
        return task.train if self.full_batch else task.batch(task.seed, step, self.batch_size)

    def learning_rate(self, step: int) -> float:
        """The rate of the update that follows `step` completed ones."""
        rising = (step + 1) / self.warmup if self.warmup else 1.0
        falling = (self.steps - step) / (self.cooldown * self.steps) if self.cooldown else 1.0
        return self.lr * min(1.0, rising, falling)


class TrainOptions(Stage):
    checkpoints: Count | Steps = Field(
        40, description=f"a number of checkpoints to measure, from 2 to {MAX_CHECKPOINTS}, or a list of steps"
    )
    keep: Count | Steps | Literal["all"] = Field(
        10, description='a number of checkpoints to store (2 or more), a list of steps, or "all"'
    )
    spacing: Literal["quadratic", "geometric", "even"] = Field(
        "quadratic", description='"quadratic", "geometric" or "even"'
    )
    epochs: float = Field(0.0, ge=0, description="a most passes over the training set after warm-up, or 0 for no limit")
    transplant_step: PositiveInt | Literal["auto"] = Field(
        "auto", description='the step whose embeddings are transplanted, or "auto"'
    )
    device: Literal["cpu", "cuda", "mps", "auto"] = Field("cpu", description='"cpu", "cuda", "mps" or "auto"')
    tuned: bool = Field(True, description="true, or false to train the TransformerLens model itself")
    compile: bool = Field(False, description="true (torch.compile; needs a C++ compiler) or false")
    precision: Literal["float32", "bfloat16"] = Field("float32", description='"float32" or "bfloat16"')
    loss_precision: Literal["float32", "float64"] = Field("float32", description='"float32" or "float64"')

    @model_validator(mode="after")
    def _steps_exist(self) -> Self:
        for key, steps in (("checkpoints", self.checkpoints), ("keep", self.keep)):
            if isinstance(steps, list) and max(steps, default=0) > self.steps:
                raise ValueError(
                    f"train.{key}: step {max(steps)} is past train.steps = {self.steps}; remove it or train for longer"
                )
        if self.transplant_step != "auto" and self.transplant_step > self.steps:
            raise ValueError(f"train.transplant_step: it is past train.steps = {self.steps}; use an earlier step")
        return self

    def for_examples(self, n_examples: int) -> TrainOptions:
        """These options on so many examples: with a full batch's size, and the steps that `epochs` allows."""
        if self.full_batch and self.batch_size != n_examples:
            if n_examples > MAX_BATCH:
                raise InputError(f"train.full_batch: {n_examples:,} examples are over {MAX_BATCH:,}; use false")
            return self.model_copy(update={"batch_size": n_examples}).for_examples(n_examples)
        steps = self.warmup + ceil(min(self.steps, self.epochs * n_examples / self.batch_size))
        if not self.epochs or steps >= self.steps:
            return self
        changes: dict[str, object] = {"steps": steps}
        for key in ("checkpoints", "keep"):
            if isinstance(listed := getattr(self, key), list):
                changes[key] = [step for step in listed if step <= steps]
        if self.transplant_step != "auto":
            changes["transplant_step"] = min(self.transplant_step, steps)
        return self.model_copy(update=changes)

    @property
    def stages(self) -> tuple[Stage, ...]:
        return (Stage(**{key: getattr(self, key) for key in Stage.model_fields}),)

    @property
    def execution(self) -> Execution:
        return Execution(self.device, self.tuned, self.compile, self.precision, self.loss_precision)

    def measured_steps(self) -> list[int]:
        """Always with the first and last step. A count is densest early, where flips come."""
        if isinstance(self.checkpoints, list):
            steps = self.checkpoints
        elif self.spacing == "geometric":
            # Offset, so that the first few do not round to the same step.
            steps = (np.rint(np.geomspace(OFFSET, self.steps + OFFSET, self.checkpoints)) - OFFSET).astype(int).tolist()
        else:
            power = 1 if self.spacing == "even" else 2
            steps = np.rint(self.steps * np.linspace(0, 1, self.checkpoints) ** power).astype(int).tolist()
        return sorted({0, self.steps, *steps, *(self.keep if isinstance(self.keep, list) else ())})

    def stored_steps(self) -> list[int]:
        """A subset of the measured steps, always with the first and last."""
        measured = self.measured_steps()
        if isinstance(self.keep, list):
            return sorted({0, self.steps, *self.keep})
        return measured if self.keep == "all" else spread(measured, self.keep)


def spread(steps: list[int], count: int) -> list[int]:
    """`count` of these steps, evenly placed among them, with the first and the last."""
    return sorted({steps[round(place)] for place in np.linspace(0, len(steps) - 1, count)})
