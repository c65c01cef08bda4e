"""The phase-keyed model's tuned path: the same function in fewer products, with the backward pass written out.

Scores are x (Q Kᴴ) xᴴ, so queries and keys share one product. The mean over positions is taken before the MLP's
second map. A complex number's gradient is ∂/∂re + i·∂/∂im.
"""

from typing import NamedTuple

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch import view_as_complex as joined
from torch import view_as_real as parted
from torch.nn.functional import one_hot, pad

from ...tasks.syntax.syntax import KEYS
from ...tasks.task import Split
from ..losses import CrossEntropy, Loss
from ..protocols import EchoEngine, Row, Stream, Weights

TINY = 1e-30  # a modulus of exactly 0 gets the gradient 0, as in autograd


def key_codes(key: Int[Tensor, " example"] | None, tokens: Tensor, width: int) -> Float[Tensor, "example key"]:
    """One-hot, and all zero where the key is −1 or left out."""
    index = tokens.new_full((len(tokens),), -1) if key is None else key
    return (index[:, None] == torch.arange(width, device=tokens.device)).float()


def class_logits(logits: Float[Tensor, "... logit"]) -> Float[Tensor, "... cls"]:
    """One logit stands beside a zero, which makes cross-entropy the binary one."""
    return pad(logits, (1, 0)) if logits.shape[-1] == 1 else logits


def as_real(stream: Tensor) -> Tensor:
    """Each complex number as two real ones, in the same memory."""
    return parted(stream).flatten(-2)


def _complex(parts: Tensor) -> Tensor:
    return joined(parts.unflatten(-1, (-1, 2)))


def _modulus(values: Tensor) -> Tensor:
    return torch.addcmul(values.real.square(), values.imag, values.imag).sqrt_()


def _outer(inputs: Tensor, gradient: Tensor) -> Tensor:
    """The gradient of a complex map, from its inputs and the gradient of its outputs."""
    return inputs.flatten(0, -2).mH @ gradient.flatten(0, -2)


def _turning(rotated: Tensor, gradient: Tensor) -> Float[Tensor, "example d"]:
    """The gradient of a rotation's angles."""
    return (gradient * rotated.conj()).sum(1).imag


class _Pass(NamedTuple):
    """A forward pass, as far as the MLP's hidden units."""

    tokens: Tensor
    codes: dict[str, Tensor]
    turns: tuple[Tensor, Tensor]
    first: Tensor
    """The stream after the first rotation."""
    maps: Tensor
    queries: Tensor
    values: Tensor
    products: Tensor
    moduli: Tensor
    pattern: Tensor
    second: Tensor
    hidden: Tensor


class PhaseEngine(EchoEngine):
    reals_per_dimension = 2

    def __init__(self, weights: Weights, loss: Loss) -> None:
        super().__init__(weights)
        self._loss = loss

    @torch.inference_mode()
    def stream(self, row: Row, inputs: Split) -> Stream:
        weights = self._weights(row)
        seen = self._forward(weights, inputs)
        return as_real(seen.second + seen.hidden @ weights["down"])

    @torch.inference_mode()
    def echo_gradient(self, row: Row, inputs: Split, target: Stream) -> Row:
        weights = self._weights(row)
        seen = self._forward(weights, inputs)
        error = _complex(as_real(seen.second + seen.hidden @ weights["down"]).sub_(target).mul_(2 / target.numel()))
        found = {name: torch.zeros_like(weights[name]) for name in ("unembed", "bias")}
        return self._backward(weights, seen, error, found | {"down": _outer(seen.hidden, error)})

    def _weights(self, row: Tensor) -> Weights:
        """By short names, and complex where they are. The copy has the same alignment wherever the row stands."""
        views = {name.removesuffix(".weight").split(".")[-1]: view for name, view in self._split(row.clone()).items()}
        return {name: joined(view) if view.ndim == 3 else view for name, view in views.items()}

    @torch.inference_mode()
    def differentiate(self, row: Tensor, batch: Split) -> tuple[Tensor, Tensor]:
        weights, labels = self._weights(row), batch.labels.to(row.device)
        seen = self._forward(weights, batch)
        hidden = _complex(as_real(seen.hidden).mean(1))
        pooled = torch.addmm(_complex(as_real(seen.second).mean(1)), hidden, weights["down"])
        moduli = _modulus(pooled)
        logits = class_logits(torch.addmm(weights["bias"], moduli, weights["unembed"]))

        losses, errors = self._loss.with_gradient(logits, labels)
        if isinstance(self._loss, CrossEntropy):  # equal but for rounding, which stored runs must replay exactly
            errors = logits.to(errors.dtype).softmax(1) - one_hot(labels, logits.shape[1])
        errors = errors.float()[:, -len(weights["bias"]) :] / len(labels)
        of_pooled = pooled * (errors @ weights["unembed"].T / moduli.clamp(min=TINY))
        found = {"unembed": moduli.T @ errors, "bias": errors.sum(0), "down": _outer(hidden, of_pooled)}
        of_stream = of_pooled[:, None] / seen.first.shape[1]
        return losses.mean(), self._backward(weights, seen, of_stream, found)

    def _forward(self, weights: Weights, inputs: Split) -> _Pass:
        device = weights["embed"].device
        tokens, given = inputs.tokens.to(device), {name: key.to(device) for name, key in inputs.extras.items()}
        codes = {name: key_codes(given.get(f"{name}_key"), tokens, width) for name, width in KEYS.items()}
        earlier = codes["domain"] @ weights["domain"]
        later = torch.addmm(codes["meta"] @ weights["meta"], codes["operation"], weights["operation"])
        before, after = (torch.complex(angles.cos(), angles.sin())[:, None] for angles in (earlier, later))
        embedded = weights["embed"].index_select(0, tokens.flatten()).unflatten(0, tokens.shape)
        first = embedded.add_(weights["pos_embed"]).mul_(before)
        maps = torch.cat([weights["q"] @ weights["k"].mH / first.shape[-1] ** 0.5, weights["v"]], 1)
        queries, values = (first @ maps).chunk(2, -1)
        products = queries @ first.mH
        moduli = _modulus(products)
        pattern = moduli.softmax(-1)
        second = _complex(torch.baddbmm(as_real(first), pattern, as_real(values))).mul_(after)
        hidden = second @ weights["up"]
        parted(hidden).relu_()
        parts = first, maps, queries, values, products, moduli, pattern, second, hidden
        return _Pass(tokens, codes, (before, after), *parts)

    def _backward(self, weights: Weights, seen: _Pass, of_stream: Tensor, found: Weights) -> Tensor:
        """From the final stream's gradient, which may be the same at every position."""
        of_hidden = _complex(as_real(seen.hidden).sign().mul_(as_real(of_stream @ weights["down"].mH)))
        found["up"] = _outer(seen.second, of_hidden)
        of_second = (of_hidden @ weights["up"].mH).add_(of_stream)
        later = _turning(seen.second, of_second)

        of_first = of_second.mul_(seen.turns[1].conj())
        of_pattern = as_real(of_first) @ as_real(seen.values).mT
        of_scores = seen.pattern * (of_pattern - (of_pattern * seen.pattern).sum(-1, keepdim=True))
        of_products = seen.products * (of_scores / seen.moduli.clamp(min=TINY))
        of_both = torch.cat([of_products @ seen.first, _complex(seen.pattern.mT @ as_real(of_first))], -1)
        of_first.baddbmm_(of_products.mH, seen.queries).flatten(0, 1).addmm_(of_both.flatten(0, 1), seen.maps.mH)
        of_product, found["v"] = _outer(seen.first, of_both).chunk(2, 1)
        of_product = of_product / seen.first.shape[-1] ** 0.5
        found["q"], found["k"] = of_product @ weights["k"], of_product.mH @ weights["q"]

        of_angles = {"domain": _turning(seen.first, of_first), "operation": later, "meta": later}
        found |= {name: seen.codes[name].T @ gradient for name, gradient in of_angles.items()}
        of_embedded = as_real(of_first.mul_(seen.turns[0].conj()))
        found["pos_embed"] = of_embedded.sum(0)
        table = torch.zeros_like(as_real(weights["embed"]))
        found["embed"] = table.index_add_(0, seen.tokens.flatten(), of_embedded.flatten(0, 1))
        in_order = (found[name] for name in weights)
        return torch.cat([(parted(part) if part.is_complex() else part).flatten() for part in in_order])
