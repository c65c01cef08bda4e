"""A convolutional network whose filters match a task's tree: each layer merges s neighbours into one."""

from __future__ import annotations

from typing import Any

import torch
from pydantic import Field

from ...core.errors import InputError
from ...core.options import Options
from ...tasks.hierarchy.hierarchy import Tree
from ...tasks.task import Task
from ..architecture import Architecture, normal
from ..plain import residual_sites
from ..protocols import Execution, Weights


class CNNOptions(Options):
    channels: int = Field(64, ge=2, le=2048, description="a number of channels, from 2 to 2048")


class CNN(Architecture):
    Options = CNNOptions

    def __init__(self, options: CNNOptions, task: Task) -> None:
        if not isinstance(task, Tree):
            raise InputError(f"model.name: cnn needs {Tree.__doc__}; use transformer, or change task.name")
        self.options, self.task, self._grammar = options, task, task.grammar
        self.sites = self.editable = residual_sites(task.grammar.depth)

    def initial_weights(self, seed: int) -> Weights:
        """He's deviation for the filters, which keeps the activations' size from layer to layer."""
        width, inputs = self.options.channels, self.options.channels * self._grammar.s

        def drawn(name: str, deviation: float, *shape: int) -> Weights:
            return {name: normal(seed, name, deviation, *shape)}

        weights = drawn("embed.weight", 1, self.task.n_tokens, width)
        for layer in range(self._grammar.depth):
            weights |= drawn(f"blocks.{layer}.filter.weight", (2 / inputs) ** 0.5, width, inputs)
            weights[f"blocks.{layer}.filter.bias"] = torch.zeros(width)
        return weights | drawn("unembed.weight", 1 / width, self.task.n_classes, width)

    @property
    def width(self) -> int:
        return self.options.channels

    def layer_floats(self, n_examples: int, execution: Execution) -> int:
        return 2 * n_examples * len(self.task.alphabets) * self.width

    def build(self, weights: Weights) -> Any:
        from .hooked_cnn import HookedCNN, HookedCNNConfig  # TransformerLens takes seconds to import

        task, grammar = self.task, self._grammar
        with torch.device("meta"):  # draws nothing from the caller's generator
            model = HookedCNN(
                HookedCNNConfig(task.n_tokens, task.n_classes, self.options.channels, grammar.depth, grammar.s)
            )
        model.load_state_dict({name: weight.clone() for name, weight in weights.items()}, assign=True)
        return model

    def untuned_because(self) -> str | None:
        return "the CNN has no tuned path"
