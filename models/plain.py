"""The plain path: any hooked model, run as it is and differentiated by autograd."""

from collections.abc import Sequence
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import cross_entropy, mse_loss

from ..core.errors import InputError
from ..tasks.task import Split
from .architecture import Architecture
from .protocols import Execution, Reader, Weights


def _inputs(split: Split, model: Any) -> tuple[Tensor, dict[str, Tensor]]:
    device = next(model.parameters()).device
    return split.tokens.to(device), {name: extra.to(device) for name, extra in split.extras.items()}


def residual_sites(n_layers: int) -> tuple[str, ...]:
    return ("hook_embed", *(f"blocks.{layer}.hook_resid_post" for layer in range(n_layers)))


def hooked_reader(model: Any, sites: Sequence[str], readout: int) -> Reader:
    @torch.no_grad()
    def read(split: Split) -> tuple[Tensor, dict[str, Tensor]]:
        tokens, extras = _inputs(split, model)
        logits, cache = model.run_with_cache(tokens, names_filter=list(sites), **extras)
        if missing := [site for site in sites if site not in cache]:
            raise InputError(f"model: it has no hook {missing[0]}; give it the hooks {', '.join(sites)}")
        return logits[:, readout].float().cpu(), {site: cache[site].float().cpu() for site in sites}

    return read


class Layout:
    """Weights as one row of numbers, in the order in which they are given."""

    def __init__(self, weights: Weights) -> None:
        self._shapes = {name: weight.shape for name, weight in weights.items()}
        self._sizes = [weight.numel() for weight in weights.values()]

    def flatten(self, weights: Weights) -> Float[Tensor, " weight"]:
        return torch.cat([weights[name].flatten() for name in self._shapes])

    def unflatten(self, row: Float[Tensor, " weight"]) -> Weights:
        parts = zip(self._shapes.items(), row.split(self._sizes), strict=True)
        return {name: part.view(shape).clone() for (name, shape), part in parts}


class PlainEngine(Layout):
    """Passes each run of a stack in turn through one hooked model."""

    def __init__(self, architecture: Architecture, execution: Execution) -> None:
        weights = architecture.initial_weights(0)
        super().__init__(weights)
        self._model = architecture.on_device(weights, execution)
        self._readout, self._final_site = architecture.task.readout_from_end, architecture.final_site
        self._halved = execution.precision == "bfloat16"
        self._loss_dtype = getattr(torch, execution.loss_precision)
        # A bridge names its parameters differently from its state, but the two share storage.
        parameters = {parameter.data_ptr(): parameter for parameter in self._model.parameters()}
        state = self._model.state_dict()
        self._parameters = [parameters[state[name].data_ptr()] for name in weights]

    def gradients(
        self, rows: Float[Tensor, "run weight"], batches: Sequence[Split]
    ) -> tuple[Float[Tensor, " run"], Float[Tensor, "run weight"]]:
        losses, gradients = zip(*map(self._differentiate, rows, batches), strict=True)
        return torch.stack(losses), torch.stack(gradients)

    @torch.no_grad()
    def stream(self, row: Float[Tensor, " weight"], inputs: Split) -> Float[Tensor, "example pos d"]:
        return self._stream(row, inputs)

    @torch.enable_grad()
    def echo_gradient(
        self, row: Float[Tensor, " weight"], inputs: Split, target: Float[Tensor, "example pos d"]
    ) -> Float[Tensor, " weight"]:
        return self._gradient(mse_loss(self._stream(row, inputs), target))

    def _stream(self, row: Tensor, inputs: Split) -> Tensor:
        self._load(row)
        (tokens, extras), seen = _inputs(inputs, self._model), []
        with self._model.hooks(fwd_hooks=[(self._final_site, lambda stream, hook: seen.append(stream))]):
            self._model(tokens, **extras)
        return seen[-1]

    def _load(self, row: Tensor) -> None:
        for parameter, weight in zip(self._parameters, self.unflatten(row).values(), strict=True):
            parameter.data.copy_(weight)

    def _gradient(self, loss: Tensor) -> Tensor:
        parts = torch.autograd.grad(loss, self._parameters, materialize_grads=True)
        return torch.cat([part.flatten() for part in parts])

    def _logits(self, tokens: Tensor, extras: dict[str, Tensor]) -> Tensor:
        return self._model(tokens, **extras)

    def _differentiate(self, row: Tensor, batch: Split) -> tuple[Tensor, Tensor]:
        self._load(row)
        tokens, extras = _inputs(batch, self._model)
        with torch.enable_grad(), torch.autocast(row.device.type, torch.bfloat16, enabled=self._halved):
            logits = self._logits(tokens, extras)[:, self._readout]
            loss = cross_entropy(logits.to(self._loss_dtype), batch.labels.to(row.device))
        return loss.detach(), self._gradient(loss)
