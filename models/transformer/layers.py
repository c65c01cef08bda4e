"""Layers over a stack of runs. Each returns its output and the function that carries a gradient back.

Autograd's bookkeeping costs as much as the arithmetic at these sizes, and it cannot work in place.
A backward function may overwrite the gradient it is given. It files weight gradients in `Tape.gradients`.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn import functional

from .prefixes import Routes

Rows = Float[Tensor, "run row d"]
KeyRows = Float[Tensor, "run key_row d"]
Backward = Callable[[Tensor], Tensor]

NORM_EPS = 1e-5  # TransformerLens's default

# Views in this file are plain `view` calls: einops would add a tenth to a step's time.


class Tape(NamedTuple):
    """Matrices are `run d_in d_out`; biases and gains are `run 1 d`."""

    weights: dict[str, Tensor]
    heads: Float[Tensor, "d head"]
    routes: Routes
    gradients: dict[str, Tensor]


def take(table: Rows, index: Int[Tensor, " run_row"]) -> tuple[Rows, Backward]:
    runs, rows, width = table.shape

    def backward(gradient: Tensor) -> Tensor:
        total = gradient.new_zeros(runs * rows, width)
        return total.index_add_(0, index, gradient.reshape(-1, width)).view(runs, rows, width)

    return table.flatten(0, 1).index_select(0, index).view(runs, -1, width), backward


def linear(tape: Tape, name: str, x: Rows) -> tuple[Rows, Backward]:
    weight, bias = tape.weights[f"{name}.weight"], tape.weights.get(f"{name}.bias")

    def backward(gradient: Tensor) -> Tensor:
        tape.gradients[f"{name}.weight"] = torch.bmm(x.mT, gradient)
        if bias is not None:
            tape.gradients[f"{name}.bias"] = gradient.sum(1)
        return torch.bmm(gradient, weight.mT)

    y = torch.bmm(x, weight)
    return y if bias is None else y.add_(bias), backward


def norm(tape: Tape, name: str, x: Rows, kind: str | None) -> tuple[Rows, Backward]:
    if kind is None:
        return x, lambda gradient: gradient
    gain, bias = tape.weights[f"{name}.weight"], tape.weights.get(f"{name}.bias")
    width = x.shape[-1:]
    if kind == "LN":
        unit, mean, scale = torch.native_layer_norm(x, width, None, None, NORM_EPS)
    else:
        scale = x.square().mean(-1, keepdim=True).add_(NORM_EPS).rsqrt_()
        unit = x * scale

    def backward(gradient: Tensor) -> Tensor:
        tape.gradients[f"{name}.weight"] = (gradient * unit).sum(1)
        if bias is not None:
            tape.gradients[f"{name}.bias"] = gradient.sum(1)
        gradient.mul_(gain)
        if kind == "LN":
            layer_norm_backward = torch.ops.aten.native_layer_norm_backward.default
            return layer_norm_backward(gradient, x, width, mean, scale, None, None, [True, False, False])[0]
        return gradient.addcmul_(unit, (gradient * unit).mean(-1, keepdim=True), value=-1).mul_(scale)

    return unit * gain if bias is None else torch.addcmul(bias, unit, gain), backward


def activation(x: Rows, kind: str) -> tuple[Rows, Backward]:
    if kind == "relu":
        y = x.relu_()
        # torch's own backward branches on every element, and takes several times as long.
        return y, lambda gradient: gradient.mul_(y.sign_())
    forward, backward = getattr(functional, kind), getattr(torch.ops.aten, f"{kind}_backward").default
    if x.device.type != "cpu":
        return forward(x), lambda gradient: backward(gradient, x)
    # Run by run, since the CPU kernels round a tensor's last few elements differently from the others.
    y = torch.stack([forward(run) for run in x])
    return y, lambda gradient: torch.stack([backward(*run) for run in zip(gradient, x, strict=True)])


def attend(
    queries: Rows, keys: KeyRows, values: KeyRows, heads: Tensor, mask: Float[Tensor, "key row 1"] | None
) -> tuple[Rows, Callable[[Tensor], tuple[Tensor, Tensor, Tensor]]]:
    """Attention of each row over its own few keys.

    `heads` marks each channel's head. A product with it sums within heads, and one with its transpose
    spreads a head's number over its channels: both far cheaper than a batch of 3 × 8 matrix products.
    """
    runs, rows, width = queries.shape
    scale = (heads.shape[1] / width) ** 0.5
    queries = queries.unsqueeze(1)
    keys, values, spread = keys.view(runs, -1, rows, width), values.view(runs, -1, rows, width), heads.T
    scores = ((keys * queries) @ heads).mul_(scale)
    pattern = (scores if mask is None else scores.add_(mask)).softmax(1)
    shares = pattern @ spread

    def backward(gradient: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        gradient = gradient.unsqueeze(1)
        weighted = (values.mul_(gradient) @ heads).mul_(pattern)
        d_scores = weighted.addcmul_(pattern, weighted.sum(1, keepdim=True), value=-1).mul_(scale) @ spread
        return keys.mul_(d_scores).sum(1), d_scores.mul_(queries), shares.mul_(gradient)

    return (shares * values).sum(1), backward
