"""The losses that training can minimise: for autograd, and with the gradient written out for the tuned engines."""

from abc import ABC, abstractmethod

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn.functional import cross_entropy

from .protocols import Execution

Logits = Float[Tensor, "... cls"]
Labels = Int[Tensor, " ..."]
Losses = Float[Tensor, " ..."]


class Loss(ABC):
    """Every label must be a class: a caller leaves out the positions that are not scored, or weights them by 0."""

    def __init__(self, precision: str) -> None:
        self.dtype = getattr(torch, precision)

    def with_gradient(self, logits: Logits, labels: Labels) -> tuple[Losses, Logits]:
        """Each example's loss, and the gradient of that with respect to its logits: new tensors, of `dtype`."""
        return self._with_gradient(logits.to(self.dtype), labels.unsqueeze(-1))

    def mean(self, logits: Float[Tensor, "example cls"], labels: Int[Tensor, " example"]) -> Float[Tensor, ""]:
        """The mean over the examples, for autograd."""
        return self.with_gradient(logits, labels)[0].mean()

    @abstractmethod
    def _with_gradient(self, logits: Logits, labels: Int[Tensor, "... 1"]) -> tuple[Losses, Logits]: ...


class CrossEntropy(Loss):
    def mean(self, logits: Float[Tensor, "example cls"], labels: Int[Tensor, " example"]) -> Float[Tensor, ""]:
        return cross_entropy(logits.to(self.dtype), labels)

    def _with_gradient(self, logits: Logits, labels: Int[Tensor, "... 1"]) -> tuple[Losses, Logits]:
        log_shares = logits.log_softmax(-1)
        true = log_shares.gather(-1, labels)
        return -true.squeeze(-1), log_shares.exp_().scatter_add_(-1, labels, torch.full_like(true, -1))


class Hinge(Loss):
    """Crammer and Singer's: how far the true logit falls short of leading every other by 1.

    With two classes it is max(0, 1 − y·f), where f is the difference of the logits and y is ±1.
    """

    def _with_gradient(self, logits: Logits, labels: Int[Tensor, "... 1"]) -> tuple[Losses, Logits]:
        is_binary = logits.shape[-1] == 2
        rivals = 1 - labels if is_binary else logits.detach().scatter(-1, labels, -torch.inf).argmax(-1, keepdim=True)
        losses = (logits.gather(-1, rivals) - logits.gather(-1, labels) + 1).relu()
        short = losses.detach().sign()
        return losses.squeeze(-1), torch.zeros_like(logits).scatter_(-1, rivals, short).scatter_(-1, labels, -short)


class SquaredError(Loss):
    """The mean over the classes, against 1 for the true class and 0 for the others."""

    def _with_gradient(self, logits: Logits, labels: Int[Tensor, "... 1"]) -> tuple[Losses, Logits]:
        errors = logits - self._wanted(torch.zeros_like(logits).scatter_(-1, labels, 1))
        return errors.square().mean(-1), errors.detach() * (2 / logits.shape[-1])

    def _wanted(self, one_hot: Logits) -> Logits:
        return one_hot


class SignedSquaredError(SquaredError):
    """For one logit that stands beside a fixed zero. It is pulled to ±1, since a pull to 0 would leave a tie."""

    def _wanted(self, one_hot: Logits) -> Logits:
        return one_hot - one_hot[..., :1]


LOSSES: dict[str, type[Loss]] = {"cross-entropy": CrossEntropy, "hinge": Hinge, "squared-error": SquaredError}


def loss_of(execution: Execution, *, one_logit: bool = False) -> Loss:
    """`one_logit` is for a model that tells two classes apart by one logit, and holds the other at zero."""
    kind = LOSSES[execution.loss]
    return (SignedSquaredError if one_logit and kind is SquaredError else kind)(execution.loss_precision)
