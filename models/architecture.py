"""What every kind of model gives: weights, a hooked model that holds them, and ways to run them."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import torch
from jaxtyping import Float
from torch import Tensor

from ..core import options
from ..core.errors import InputError
from ..core.seeding import rng_for
from ..tasks.task import Task
from .editing import Editor, HookEditor
from .protocols import EchoEngine, Engine
from .protocols import Execution as Execution
from .protocols import Reader as Reader
from .protocols import Weights as Weights


def normal(seed: int, name: str, deviation: float, *shape: int) -> Tensor:
    """Each weight has a stream of its own, so that adding one changes no other."""
    return torch.from_numpy(rng_for(seed, name).normal(0, deviation, shape)).float()


class Architecture(ABC):
    """A kind of model with its options, sized for one task. It holds no weights."""

    Options: ClassVar[type[options.Options]]
    task: Task
    sites: tuple[str, ...]
    """The residual stream's hook names, from the embedding to the last layer."""
    editable: tuple[str, ...]
    """The hook names that its editor offers."""
    embedding: ClassVar[str] = "embed.weight"
    """The weight that has a row for each token."""
    starts_afresh: bool = True
    """Whether another seed's `initial_weights` make a model that shares no weight with this seed's."""
    takes_extras: ClassVar[bool] = False
    """Whether the model takes a task's further inputs, such as keys."""
    stackable: ClassVar[bool] = True
    """Whether its tuned path gains from training several runs at once."""
    reals_per_dimension: ClassVar[int] = 1
    """2 for a complex stream, whose squared error is that of both parts."""
    penalised: tuple[str, ...] = ()
    """The weights that `penalty` reads."""

    @classmethod
    def check_inputs(cls, task: Task) -> None:
        if task.train.extras and not cls.takes_extras:
            mend = " and ".join(f"task.{key} = {json.dumps(value)}" for key, value in task.without_extras.items())
            raise InputError(f"model.name: this model takes only tokens, and the task gives keys too; set {mend}")

    def check_execution(self, execution: Execution) -> None:  # noqa: B027 (optional)
        """Refuse arithmetic that this model cannot do."""

    @property
    def final_site(self) -> str:
        """The stream that a noise echo holds in place."""
        return self.sites[-1]

    def penalty(self, weights: Weights) -> Float[Tensor, ""]:
        """What the first stage adds to the loss."""
        raise NotImplementedError

    @abstractmethod
    def initial_weights(self, seed: int) -> Weights: ...

    @abstractmethod
    def build(self, weights: Weights) -> Any:
        """An ordinary hooked model, on the CPU, holding a copy of `weights`."""

    def on_device(self, weights: Weights, execution: Execution) -> Any:
        return self.build(weights).to(execution.device)

    def sizes(self) -> Mapping[str, int]:
        """Each weight's count of numbers. A model that can be too large for memory tells them without drawing any."""
        return {name: weight.numel() for name, weight in self.initial_weights(0).items()}

    def n_weights(self) -> int:
        return sum(self.sizes().values())

    @property
    def width(self) -> int:
        """The real numbers at one position of the stream. By default, those of a transformer with as many weights."""
        return int((self.n_weights() / 12 / max(len(self.sites) - 1, 1)) ** 0.5)

    def layer_floats(self, n_examples: int, execution: Execution) -> int:
        """Roughly the activations that one layer holds for the backward pass. By default, a transformer's."""
        return n_examples * len(self.task.alphabets) * 32 * self.width

    def untuned_because(self) -> str | None:
        """Why only the plain path can run this model, or None if it has a tuned one."""
        return "this model has no tuned path"

    def is_tuned(self, execution: Execution) -> bool:
        return execution.tuned and not self.untuned_because()

    def engine(self, tasks: Sequence[Task], batch_size: int, execution: Execution) -> Engine:
        """The engine for a stack of runs on `tasks`, which all have the shape of this one's."""
        from .plain import PlainEngine

        return PlainEngine(self, execution)

    def echo_engine(self, execution: Execution) -> EchoEngine:
        from .plain import PlainEngine

        return PlainEngine(self, execution)

    def reader(self, weights: Weights, execution: Execution) -> Reader:
        from .plain import hooked_reader

        return hooked_reader(self.on_device(weights, execution), self.sites, self.task.readout_from_end)

    def editor(self, weights: Weights, execution: Execution) -> Editor:
        return HookEditor(self.on_device(weights, execution).requires_grad_(False), self.task)
