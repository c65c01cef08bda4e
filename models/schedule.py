"""The options of training: the optimiser's recipe, and when to measure and to store the model."""

from __future__ import annotations

from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, NonNegativeInt, model_validator

from ..tasks.options import Options
from .architecture import Execution

MAX_CHECKPOINTS = 2000

Count = Annotated[int, Field(ge=2, le=MAX_CHECKPOINTS)]
Steps = Annotated[list[NonNegativeInt], Field(max_length=MAX_CHECKPOINTS)]


class Stage(Options):
    """A stretch of training with an optimiser of its own."""

    steps: int = Field(1800, ge=1, le=10**8, description="a number of steps, from 1 to 100,000,000")
    batch_size: int = Field(256, ge=1, le=65536, description="a number of examples, from 1 to 65,536")
    lr: float = Field(3e-3, gt=0, description="a positive peak learning rate")
    beta1: float = Field(0.9, ge=0, lt=1, description="a decay for AdamW's first moment, in [0, 1)")
    beta2: float = Field(0.98, ge=0, lt=1, description="a decay for AdamW's second moment, in [0, 1)")
    weight_decay: float = Field(0.3, ge=0, description="a decoupled weight decay, 0 or more")
    warmup: int = Field(50, ge=0, description="a number of linear warm-up steps, 0 or more")
    cooldown: float = Field(0.2, ge=0, le=1, description="a last share of steps to decay over, in [0, 1]")
    clip: float = Field(1.0, ge=0, description="a largest gradient norm, or 0 for no clipping")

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
    device: Literal["cpu", "cuda", "mps", "auto"] = Field("cpu", description='"cpu", "cuda", "mps" or "auto"')
    tuned: bool = Field(True, description="true, or false to train the TransformerLens model itself")
    compile: bool = Field(False, description="true (torch.compile; needs a C++ compiler) or false")
    precision: Literal["float32", "bfloat16"] = Field("float32", description='"float32" or "bfloat16"')

    @model_validator(mode="after")
    def _steps_exist(self) -> Self:
        for key, steps in (("checkpoints", self.checkpoints), ("keep", self.keep)):
            if isinstance(steps, list) and max(steps, default=0) > self.steps:
                raise ValueError(
                    f"train.{key}: step {max(steps)} is past train.steps = {self.steps}; remove it or train for longer"
                )
        return self

    @property
    def stages(self) -> tuple[Stage, ...]:
        return (Stage(**{key: getattr(self, key) for key in Stage.model_fields}),)

    @property
    def execution(self) -> Execution:
        return Execution(self.device, self.tuned, self.compile, self.precision)

    def measured_steps(self) -> list[int]:
        """Always with the first and last step. A count is spaced quadratically, since flips come early."""
        if isinstance(self.checkpoints, list):
            steps = self.checkpoints
        else:
            steps = np.rint(self.steps * np.linspace(0, 1, self.checkpoints) ** 2).astype(int).tolist()
        return sorted({0, self.steps, *steps, *(self.keep if isinstance(self.keep, list) else ())})

    def stored_steps(self) -> list[int]:
        """A subset of the measured steps, always with the first and last."""
        measured = self.measured_steps()
        if isinstance(self.keep, list):
            return sorted({0, self.steps, *self.keep})
        count = len(measured) if self.keep == "all" else self.keep
        return sorted({measured[round(place)] for place in np.linspace(0, len(measured) - 1, count)})
