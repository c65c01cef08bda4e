"""The plain path: any hooked model, run as it is and differentiated by autograd."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import cross_entropy, mse_loss

from ..core.errors import InputError
from ..tasks.task import Split, Task
from .editing import inputs_for
from .protocols import Execution, Reader, Row, Rows, Stream, Weights


def hooked_reader(model: Any, sites: Sequence[str], readout: int) -> Reader:
    @torch.no_grad()
    def read(split: Split) -> tuple[Tensor, dict[str, Tensor]]:
        tokens, extras = inputs_for(model, split)
        logits, cache = model.run_with_cache(tokens, names_filter=list(sites), **extras)
        if missing := [site for site in sites if site not in cache]:
            raise InputError(f"model: it has no hook {missing[0]}; give it the hooks {', '.join(sites)}")
        return logits[:, readout].float().cpu(), {site: cache[site].float().cpu() for site in sites}

    return read


class FlatWeights:
    """Weights as one row of numbers, in the order in which they are given."""

    def __init__(self, like: Weights) -> None:
        self._shapes = {name: weight.shape for name, weight in like.items()}
        self._sizes = [weight.numel() for weight in like.values()]

    def flatten(self, weights: Weights) -> Row:
        return torch.cat([weights[name].flatten() for name in self._shapes])

    def unflatten(self, row: Row) -> Weights:
        parts = zip(self._shapes.items(), row.split(self._sizes), strict=True)
        return {name: part.view(shape).clone() for (name, shape), part in parts}


def stacked(results: Iterable[tuple[Float[Tensor, ""], Row]]) -> tuple[Float[Tensor, " run"], Rows]:
    """The losses and gradients of runs that were differentiated one by one."""
    losses, gradients = zip(*results, strict=True)
    return torch.stack(losses), torch.stack(gradients)


class PlainEngine(FlatWeights):
    """Passes each run of a stack in turn through `model`, whose trained weights are named as in `like`."""

    def __init__(
        self, model: Any, like: Weights, task: Task, execution: Execution, echo_site: str, reals_per_dimension: int = 1
    ) -> None:
        super().__init__(like)
        self._model, self._readout = model, task.readout_from_end
        self._echo_site, self.reals_per_dimension = echo_site, reals_per_dimension
        self._halved = execution.precision == "bfloat16"
        self._loss_dtype = getattr(torch, execution.loss_precision)
        # A bridge names its parameters differently from its state, but the two share storage.
        parameters = {parameter.data_ptr(): parameter for parameter in model.parameters()}
        state = model.state_dict()
        self._parameters = [parameters[state[name].data_ptr()] for name in like]

    def gradients(self, rows: Rows, batches: Sequence[Split]) -> tuple[Float[Tensor, " run"], Rows]:
        return stacked(map(self._differentiate, rows, batches))

    @torch.no_grad()
    def stream(self, row: Row, inputs: Split) -> Stream:
        return self._stream(row, inputs)

    @torch.enable_grad()
    def echo_gradient(self, row: Row, inputs: Split, target: Stream) -> Row:
        return self._gradient(mse_loss(self._stream(row, inputs), target))

    def _stream(self, row: Row, inputs: Split) -> Stream:
        self._load(row)
        (tokens, extras), seen = inputs_for(self._model, inputs), []
        with self._model.hooks(fwd_hooks=[(self._echo_site, lambda stream, hook: seen.append(stream))]):
            self._model(tokens, **extras)
        return seen[-1]

    def _load(self, row: Row) -> None:
        for parameter, weight in zip(self._parameters, self.unflatten(row).values(), strict=True):
            parameter.data.copy_(weight)

    def _gradient(self, loss: Tensor) -> Row:
        parts = torch.autograd.grad(loss, self._parameters, materialize_grads=True)
        return torch.cat([part.flatten() for part in parts])

    def _differentiate(self, row: Row, batch: Split) -> tuple[Tensor, Row]:
        self._load(row)
        tokens, extras = inputs_for(self._model, batch)
        with torch.enable_grad(), torch.autocast(row.device.type, torch.bfloat16, enabled=self._halved):
            logits = self._model(tokens, **extras)[:, self._readout]
            loss = cross_entropy(logits.to(self._loss_dtype), batch.labels.to(row.device))
        return loss.detach(), self._gradient(loss)
