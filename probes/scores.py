"""The one form that every margin takes."""

import torch
from jaxtyping import Float, Int
from torch import Tensor


def margin(scores: Float[Tensor, "query cls ..."], labels: Int[Tensor, "query ..."]) -> Tensor:
    """The true class's score minus the best other. It is positive exactly when the true class wins."""
    labels = labels.unsqueeze(1)
    return scores.gather(1, labels).squeeze(1) - scores.scatter(1, labels, -torch.inf).amax(1)


def share_positive(margins: Tensor) -> float:
    """A tie or a NaN counts as a miss."""
    return int((margins > 0).sum()) / margins.numel()
