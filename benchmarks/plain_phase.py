"""The phase-keyed model as one would first write it: complex tensors and autograd, with no hooks."""

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits


class PlainPhase(nn.Module):
    def __init__(self, weights: dict[str, Tensor]) -> None:
        super().__init__()
        for name, weight in weights.items():
            own = torch.view_as_complex(weight) if weight.ndim == 3 else weight
            self.register_parameter(name.removesuffix(".weight").rpartition(".")[2], nn.Parameter(own.clone()))

    def loss(self, tokens: Tensor, domain: Tensor, operation: Tensor, labels: Tensor) -> Tensor:
        x = (self.embed[tokens] + self.pos_embed) * torch.exp(1j * self.domain[domain])[:, None]
        scores = (x @ self.q @ (x @ self.k).mH).abs() / x.shape[-1] ** 0.5
        x = x + scores.softmax(-1).to(x.dtype) @ (x @ self.v)
        x = x * torch.exp(1j * self.operation[operation])[:, None]
        hidden = x @ self.up
        x = x + torch.complex(hidden.real.relu(), hidden.imag.relu()) @ self.down
        logits = (x.mean(1).abs() @ self.unembed + self.bias)[:, 0]
        penalty = torch.linalg.matrix_norm(self.domain @ self.operation.T)
        return binary_cross_entropy_with_logits(logits, labels.float()) + 0.05 * penalty
