"""The base class of a model that reachlens trains. Its defaults run the hooked model, through hooks and autograd."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cache, cached_property, partial
from math import prod
from typing import Any, ClassVar

import torch
from torch import Tensor

from ..core import options
from ..core.errors import InputError
from ..core.seeding import rng_for
from ..tasks.task import IGNORED, Task
from .editing import Editor, HookEditor
from .plain import PlainEngine, read_hooked
from .protocols import EchoEngine, Engine, Execution, Reader, Weights, is_tuned

EMBEDDING = "embed.weight"


def normal(seed: int, name: str, deviation: float, *shape: int) -> Tensor:
    """Each weight has a generator of its own, so that adding one changes no other."""
    return torch.from_numpy(rng_for(seed, name).normal(0, deviation, shape)).float()


def to_device(model: Any, device: str) -> Any:
    """TransformerLens's own models announce a move unless told not to."""
    quietly = {"print_details": False} if model.to.__module__.startswith("transformer_lens") else {}
    return model.to(device, **quietly)


def early_targets(task: Task) -> list[int]:
    """The positions before the last at which some example is scored."""
    targets = [split.targets[:, :-1] for split in task.splits.values() if split.targets is not None]
    return (torch.cat(targets) != IGNORED).any(0).nonzero()[:, 0].tolist() if targets else []


def _setting(task_options: Mapping[str, bool]) -> str:
    return "set " + " and ".join(f"task.{key} = {json.dumps(value)}" for key, value in task_options.items())


class Architecture(ABC):
    """A kind of model, made from `(options, task)`. It holds no weights. `protocols.py` says what each member is."""

    Options: ClassVar[type[options.Options]]
    task: Task
    sites: tuple[str, ...]
    editable: tuple[str, ...]
    stackable = True
    has_own_body = False
    untuned_because: str | None = "this model has no tuned path"
    takes_extras: ClassVar[bool] = False
    """Whether the model takes a task's further inputs, such as keys."""
    takes_numbers: ClassVar[bool] = False
    """Whether it takes a task whose inputs are numbers and not tokens."""
    answers_each_position: ClassVar[bool] = True
    """Whether each position has logits of its own, which owe nothing to later tokens."""

    @abstractmethod
    def initial_weights(self, seed: int) -> Weights: ...

    @abstractmethod
    def build(self, weights: Weights) -> Any: ...

    @classmethod
    def check_inputs(cls, task: Task) -> None:
        if task.train.extras and not cls.takes_extras:
            mend = _setting(task.without_extras) if task.without_extras else "give it the tokens alone"
            raise InputError(f"model.name: this model takes only tokens, and the task gives keys too; {mend}")
        if task.n_features and not cls.takes_numbers:
            mend = 'use "mlp"' + f", or {_setting(task.without_numbers)}" * bool(task.without_numbers)
            raise InputError(f"model.name: this model takes only tokens, and the task gives numbers; {mend}")
        if early_targets(task) and not cls.answers_each_position:
            raise InputError(
                "model.name: this model reads a whole sequence for one answer, and the task has targets before "
                'its end, which later tokens may give away; use "transformer"'
            )

    def ignored(self) -> dict[str, str]:
        """The options that the task leaves without effect, each with the reason."""
        return {}

    def reader(self, weights: Weights, execution: Execution) -> Reader:
        return partial(read_hooked, self._on_device(weights, execution), self.sites, self.task)

    def editor(self, weights: Weights, execution: Execution) -> Editor:
        return HookEditor(self._on_device(weights, execution).requires_grad_(False), self.task)

    def engine(self, tasks: Sequence[Task], batch_size: int, execution: Execution) -> Engine:
        return self.echo_engine(execution)

    def steady_engines(self, execution: Execution) -> Callable[[int], Engine]:
        minds_size = self.stackable and is_tuned(self, execution)  # any other engine may hold a whole model
        engines = cache(lambda batch_size: self.engine([self.task], batch_size, execution))
        return lambda batch_size: engines(batch_size if minds_size else 1)

    def echo_engine(self, execution: Execution) -> EchoEngine:
        weights = self.initial_weights(0)
        return PlainEngine(self._on_device(weights, execution), weights, self.task, execution, self.sites[-1])

    def shapes(self) -> Mapping[str, Sequence[int]]:
        """A model that can be too large for memory tells them without drawing any weight."""
        return {name: weight.shape for name, weight in self.initial_weights(0).items()}

    def n_weights(self) -> int:
        return sum(map(prod, self.shapes().values()))

    @cached_property
    def width(self) -> int:
        """By default, that of a transformer with as many weights."""
        return int((self.n_weights() / 12 / max(len(self.sites) - 1, 1)) ** 0.5)

    def layer_floats(self, n_examples: int, execution: Execution) -> int:
        """By default, a transformer's."""
        return n_examples * len(self.task.alphabets) * 32 * self.width

    def _on_device(self, weights: Weights, execution: Execution) -> Any:
        return to_device(self.build(weights), execution.device)
