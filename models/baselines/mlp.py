"""Models without attention: a compact MLP over all positions, and one path for each of two outputs."""

from typing import Any, ClassVar

import torch
from pydantic import Field

from ...core.errors import InputError
from ...core.options import Options
from ...tasks.alien.routing import TwoOutputs
from ...tasks.task import Task
from ..architecture import EMBEDDING, Architecture, normal
from ..editing import residual_sites
from ..protocols import Execution, Weights


class MLPOptions(Options):
    d_model: int = Field(32, ge=2, le=2048, description="an embedding's width, from 2 to 2048")
    d_hidden: int = Field(128, ge=1, le=16384, description="a hidden width, from 1 to 16,384")
    n_layers: int = Field(1, ge=1, le=24, description="a number of hidden layers, from 1 to 24")


class MLP(Architecture):
    Options: ClassVar[type[Options]] = MLPOptions
    embedding, answers_each_position = EMBEDDING, False
    untuned_because = "an MLP of tokens has no tuned path"

    def __init__(self, options: MLPOptions, task: Task) -> None:
        self.options, self.task, self.width = options, task, options.d_model
        self.sites = self.editable = residual_sites(options.n_layers)
        self._paths = self.paths()

    def paths(self) -> list[tuple[list[int], int, int]]:
        """For each output: the positions that it reads, the one that it is written to, and its classes."""
        return [(list(range(len(self.task.alphabets))), self.task.readout, self.task.n_classes)]

    def shapes(self) -> dict[str, tuple[int, ...]]:
        width, hidden = self.width, self.options.d_hidden
        shapes: dict[str, tuple[int, ...]] = {EMBEDDING: (self.task.n_tokens, width)}
        for path, (reads, _, n_classes) in enumerate(self._paths):
            for name in (f"blocks.{layer}.paths.{path}" for layer in range(self.options.n_layers)):
                shapes[f"{name}.up.weight"] = hidden, len(reads) * width
                shapes |= {f"{name}.up.bias": (hidden,), f"{name}.down.weight": (width, hidden)}
            shapes[f"unembeds.{path}.weight"] = n_classes, width
        return shapes

    def initial_weights(self, seed: int) -> Weights:
        return {
            name: normal(seed, name, shape[1] ** -0.5, *shape) if shape[1:] else torch.zeros(shape)
            for name, shape in self.shapes().items()
        }

    def layer_floats(self, n_examples: int, execution: Execution) -> int:
        return 2 * n_examples * (len(self.task.alphabets) * self.width + len(self._paths) * self.options.d_hidden)

    def build(self, weights: Weights) -> Any:
        from .hooked import HookedMLP, MLPConfig  # TransformerLens takes seconds to import

        sizes = self.task.n_tokens, self.task.n_classes, len(self.task.alphabets), self.width, self.options.n_layers
        with torch.device("meta"):  # draws nothing from the caller's generator
            return HookedMLP(MLPConfig(*sizes, self.options.d_hidden, self._paths)).holding(weights)


class TwoPath(MLP):
    def paths(self) -> list[tuple[list[int], int, int]]:
        task = self.task
        if not isinstance(task, TwoOutputs):
            raise InputError(f"model.name: two-path needs {TwoOutputs.__doc__}; use mlp, or change task.name")
        return [
            ([task.context.position, slot.position], slot.position, n_classes)
            for slot, n_classes in zip(task.constituents, task.outputs, strict=True)
        ]
