"""A convolutional network whose filters match a task's tree: each layer merges s neighbours into one."""

from typing import Any

import torch
from pydantic import Field

from ...core.errors import InputError
from ...core.options import Options
from ...tasks.hierarchy.hierarchy import Tree
from ...tasks.task import Task
from ..architecture import EMBEDDING, Architecture, normal
from ..editing import residual_sites
from ..protocols import Execution, Weights


class CNNOptions(Options):
    channels: int = Field(64, ge=2, le=2048, description="a number of channels, from 2 to 2048")


class CNN(Architecture):
    Options = CNNOptions
    embedding, answers_each_position = EMBEDDING, False
    untuned_because = "the CNN has no tuned path"

    def __init__(self, options: CNNOptions, task: Task) -> None:
        if not isinstance(task, Tree):
            raise InputError(f"model.name: cnn needs {Tree.__doc__}; use transformer, or change task.name")
        self.task, self.width, self._grammar = task, options.channels, task.grammar
        self.sites = self.editable = residual_sites(task.grammar.depth)

    def initial_weights(self, seed: int) -> Weights:
        """He's deviation for the filters, which keeps the activations' size from layer to layer."""
        width, inputs = self.width, self.width * self._grammar.s
        weights = {EMBEDDING: normal(seed, EMBEDDING, 1, self.task.n_tokens, width)}
        for name in (f"blocks.{layer}.filter" for layer in range(self._grammar.depth)):
            weights[f"{name}.weight"] = normal(seed, f"{name}.weight", (2 / inputs) ** 0.5, width, inputs)
            weights[f"{name}.bias"] = torch.zeros(width)
        return weights | {"unembed.weight": normal(seed, "unembed.weight", 1 / width, self.task.n_classes, width)}

    def layer_floats(self, n_examples: int, execution: Execution) -> int:
        return 2 * n_examples * len(self.task.alphabets) * self.width

    def build(self, weights: Weights) -> Any:
        from .hooked import CNNConfig, HookedCNN  # TransformerLens takes seconds to import

        sizes = self.task.n_tokens, self.task.n_classes, len(self.task.alphabets), self.width, self._grammar.depth
        with torch.device("meta"):  # draws nothing from the caller's generator
            return HookedCNN(CNNConfig(*sizes, self._grammar.s)).holding(weights)
