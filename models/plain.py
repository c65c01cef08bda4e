"""The plain path: any hooked model, run as it is and differentiated by autograd."""

from collections.abc import Sequence
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import cross_entropy

from ..tasks.errors import InputError
from ..tasks.task import Split, Task
from .architecture import Architecture, Execution, Reader, Weights


def _inputs(split: Split, model: Any) -> tuple[Tensor, dict[str, Tensor]]:
    device = next(model.parameters()).device
    return split.tokens.to(device), {name: extra.to(device) for name, extra in split.extras.items()}


def residual_sites(n_layers: int) -> tuple[str, ...]:
    return ("hook_embed", *(f"blocks.{layer}.hook_resid_post" for layer in range(n_layers)))


def check_fits(model: Any, task: Task, name: str = "model") -> None:
    """Refuse a model whose config says that it is too small for the task."""
    needs = {"d_vocab": task.n_tokens, "d_vocab_out": task.n_classes, "n_ctx": len(task.alphabets)}
    for key, needed in needs.items():
        if 0 < (size := getattr(getattr(model, "cfg", None), key, None) or needed) < needed:
            raise InputError(f"{name}: its cfg.{key} is {size}, and the task needs {needed}; give the model's own task")


def hooked_reader(model: Any, sites: Sequence[str], readout: int) -> Reader:
    @torch.no_grad()
    def read(split: Split) -> tuple[Tensor, dict[str, Tensor]]:
        tokens, extras = _inputs(split, model)
        logits, cache = model.run_with_cache(tokens, names_filter=list(sites), **extras)
        if missing := [site for site in sites if site not in cache]:
            raise InputError(f"model: it has no hook {missing[0]}; give it the hooks {', '.join(sites)}")
        return logits[:, readout].float().cpu(), {site: cache[site].float().cpu() for site in sites}

    return read


class PlainEngine:
    """Passes each run of a stack in turn through one hooked model."""

    def __init__(self, architecture: Architecture, execution: Execution) -> None:
        weights = architecture.initial_weights(0)
        self._model = architecture.on_device(weights, execution)
        self._readout = architecture.task.readout_from_end
        self._halved = execution.precision == "bfloat16"
        self._loss_dtype = getattr(torch, execution.loss_precision)
        self._shapes = {name: weight.shape for name, weight in weights.items()}
        # A bridge names its parameters differently from its state, but the two share storage.
        parameters = {parameter.data_ptr(): parameter for parameter in self._model.parameters()}
        state = self._model.state_dict()
        self._parameters = [parameters[state[name].data_ptr()] for name in weights]

    def flatten(self, weights: Weights) -> Float[Tensor, " weight"]:
        return torch.cat([weights[name].flatten() for name in self._shapes])

    def unflatten(self, row: Float[Tensor, " weight"]) -> Weights:
        parts = row.split([shape.numel() for shape in self._shapes.values()])
        return {name: part.view(shape).clone() for (name, shape), part in zip(self._shapes.items(), parts, strict=True)}

    def gradients(
        self, rows: Float[Tensor, "run weight"], batches: Sequence[Split]
    ) -> tuple[Float[Tensor, " run"], Float[Tensor, "run weight"]]:
        losses, gradients = zip(*map(self._differentiate, rows, batches), strict=True)
        return torch.stack(losses), torch.stack(gradients)

    def _logits(self, tokens: Tensor, extras: dict[str, Tensor]) -> Tensor:
        return self._model(tokens, **extras)

    def _differentiate(self, row: Tensor, batch: Split) -> tuple[Tensor, Tensor]:
        for parameter, weight in zip(self._parameters, self.unflatten(row).values(), strict=True):
            parameter.data.copy_(weight)
        tokens, extras = _inputs(batch, self._model)
        with torch.enable_grad(), torch.autocast(row.device.type, torch.bfloat16, enabled=self._halved):
            logits = self._logits(tokens, extras)[:, self._readout]
            loss = cross_entropy(logits.to(self._loss_dtype), batch.labels.to(row.device))
        parts = torch.autograd.grad(loss, self._parameters, materialize_grads=True)
        return loss.detach(), torch.cat([part.flatten() for part in parts])
