"""The tuned network behind the interfaces that training and probing use."""

from collections.abc import Sequence
from functools import cache

import numpy as np
import torch
from einops import rearrange
from jaxtyping import Float
from torch import Tensor

from ...tasks.task import Split, Task
from ..editing import residual_sites
from ..losses import loss_of
from ..protocols import Engine, Execution, Reader, Row, Rows, Weights
from .layers import Tape
from .network import Network
from .prefixes import PrefixTree, Routes

TABLES = ("embed.weight", "pos_embed.weight")


def _swap_layout(weights: Weights) -> Weights:
    """Between torch's `d_out d_in` and the `d_in d_out` that multiplies faster. It is its own inverse."""
    return {name: weight if name in TABLES or weight.ndim == 1 else weight.T for name, weight in weights.items()}


class TunedEngine(Engine):
    def __init__(self, network: Network, tasks: Sequence[Task], batch_size: int, execution: Execution) -> None:
        like = {name: torch.empty(shape, device="meta") for name, shape in network.state_shapes().items()}
        super().__init__(_swap_layout(like))
        self._network = network
        self._tree = PrefixTree(tasks, batch_size, execution.device)
        self._dtype, self._loss = getattr(torch, execution.precision), loss_of(execution)
        self._heads = network.heads().to(execution.device, self._dtype)
        self._pass = self._differentiate
        if execution.compile:
            # Each shape compiles anew, and past eight of them torch would stop compiling without a word.
            torch._dynamo.config.cache_size_limit = 256
            self._pass = torch.compile(self._differentiate, dynamic=False)
        self._viewed: Tensor | None = None
        self._views: Weights = {}

    def flatten(self, weights: Weights) -> Row:
        return super().flatten(_swap_layout(weights))

    def _split(self, row: Row) -> Weights:
        return _swap_layout(super()._split(row))

    @torch.inference_mode()
    def gradients(self, rows: Rows, batches: Sequence[Split]) -> tuple[Float[Tensor, " run"], Rows]:
        if rows is not self._viewed:  # the optimiser works in place, so the views outlive a step
            self._viewed = rows
            parts = zip(self._shapes.items(), rows.split(self._sizes, 1), strict=True)
            self._views = {name: part.view(len(rows), -1, shape[-1]) for (name, shape), part in parts}
        routes = self._tree.route(np.stack([batch.tokens.numpy() for batch in batches]))
        return self._pass(self._views, routes, torch.stack([b.labels for b in batches]).to(rows.device))

    def _differentiate(self, weights: Weights, routes: Routes, labels: Tensor) -> tuple[Tensor, Tensor]:
        tape = Tape({name: weight.to(self._dtype) for name, weight in weights.items()}, self._heads, routes, {})
        losses, gradients = self._network.loss_and_gradients(tape, labels, self._loss)
        return losses, torch.cat([gradients[name].flatten(1) for name in self._shapes], 1).float()


def tuned_reader(network: Network, weights: Weights, task: Task, device: str) -> Reader:
    stack = {name: torch.atleast_2d(weight)[None].to(device) for name, weight in _swap_layout(weights).items()}
    heads = network.heads().to(device)
    tree = cache(lambda n_examples: PrefixTree([task], n_examples, device))

    @torch.inference_mode()
    def read(split: Split) -> tuple[Tensor, dict[str, Tensor]]:
        routes = tree(len(split)).route(split.tokens.numpy()[None])
        logits, streams = network.activations(Tape(stack, heads, routes, {}))
        paths = (stream[0].index_select(0, routes.readout_keys).cpu() for stream in streams)
        by_example = (rearrange(path, "(pos example) d -> example pos d", example=len(split)) for path in paths)
        return logits[0].cpu(), dict(zip(residual_sites(network.n_layers), by_example, strict=True))

    return read
