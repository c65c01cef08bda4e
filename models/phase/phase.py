"""The phase-keyed model: one complex-valued layer, whose stream is rotated by keys."""

from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from pydantic import Field
from torch import Tensor

from ...core.errors import InputError
from ...core.options import Options
from ...core.seeding import rng_for
from ...tasks.syntax.syntax import KEYS
from ...tasks.task import Task
from ..architecture import EMBEDDING, Architecture
from ..editing import block_sites, key_site, residual_sites
from ..losses import loss_of
from ..plain import PlainEngine
from ..protocols import EchoEngine, Execution, Weights
from .engine import PhaseEngine


class PhaseOptions(Options):
    d_model: int = Field(64, ge=1, le=1024, description="a number of complex dimensions, from 1 to 1,024")
    d_mlp: int = Field(128, ge=1, le=8192, description="a number of complex hidden units, from 1 to 8,192")
    orthogonality: float = Field(0.05, ge=0, description="a weight for the keys' orthogonality penalty, 0 or more")


class Phase(Architecture):
    """A complex weight is stored with a last axis of two: its real part, and its imaginary part."""

    Options = PhaseOptions
    takes_extras, stackable, embedding = True, False, EMBEDDING
    answers_each_position = False
    sites = residual_sites(2)
    untuned_because = None

    def __init__(self, options: PhaseOptions, task: Task) -> None:
        self.options, self.task, self.width = options, task, 2 * options.d_model
        keys = [key_site(key) for key in KEYS if f"{key}_key" in task.train.extras]
        self.editable = (*keys, *block_sites(1), self.sites[-1])
        self.penalised = ("keys.domain.weight", "keys.operation.weight") if options.orthogonality else ()

    def penalty(self, weights: Weights) -> Float[Tensor, ""]:
        domain, operation = (weights[name] for name in self.penalised)
        return self.options.orthogonality * torch.linalg.matrix_norm(domain @ operation.T)

    def initial_weights(self, seed: int) -> Weights:
        """Embeddings are standard complex normal. Maps are uniform within ±1/√inputs, and the complex ones real."""
        task, d, hidden = self.task, self.options.d_model, self.options.d_mlp
        n_logits = 1 if task.n_classes == 2 else task.n_classes
        tables = {"embed": task.n_tokens, "pos_embed": len(task.alphabets)}
        complex_maps = {f"blocks.0.attn.{name}": (d, d) for name in "qkv"}
        complex_maps |= {"blocks.0.mlp.up": (d, hidden), "blocks.0.mlp.down": (hidden, d)}
        real_maps = {f"keys.{key}": (width, d) for key, width in KEYS.items()} | {"unembed": (d, n_logits)}

        def uniform(name: str, shape: tuple[int, int]) -> np.ndarray:
            return rng_for(seed, name).uniform(-1, 1, shape) / shape[0] ** 0.5

        drawn = {name: rng_for(seed, name).normal(0, 0.5**0.5, (size, d, 2)) for name, size in tables.items()}
        drawn |= {name: uniform(name, shape)[..., None] * [1, 0] for name, shape in complex_maps.items()}
        drawn |= {name: uniform(name, shape) for name, shape in real_maps.items()}
        weights = {f"{name}.weight": torch.from_numpy(values).float() for name, values in drawn.items()}
        return weights | {"unembed.bias": torch.from_numpy(uniform("unembed.bias", (d, n_logits))[0]).float()}

    def layer_floats(self, n_examples: int, execution: Execution) -> int:
        return n_examples * len(self.task.alphabets) * (10 * self.width + 4 * self.options.d_mlp)

    def build(self, weights: Weights) -> Any:
        from .hooked import HookedPhase  # TransformerLens takes seconds to import

        return HookedPhase(weights)

    def check_execution(self, execution: Execution) -> None:
        if execution.compile or execution.precision != "float32":
            key, plain = ("compile", "false") if execution.compile else ("precision", '"float32"')
            raise InputError(f"train.{key}: the model phase has no such path; use {plain}")

    def echo_engine(self, execution: Execution) -> EchoEngine:
        """It trains too. The echo holds the stream before the pooling."""
        weights, loss = self.initial_weights(0), loss_of(execution, one_logit=self.task.n_classes == 2)
        if execution.tuned and execution.precision == "float32":  # a Hessian asks for float64
            return PhaseEngine(weights, loss)
        engine = PlainEngine(self._on_device(weights, execution), weights, self.task, execution, self.sites[1])
        engine.reals_per_dimension, engine.loss = PhaseEngine.reals_per_dimension, loss
        return engine
