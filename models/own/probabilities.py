"""The logits of a model that ends in a sigmoid or a softmax. Taken for a logit, a lone probability is always "yes"."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

Inverse = Callable[[Tensor], Tensor]


def _log(probabilities: Tensor) -> Tensor:
    """Finite, though a sure model's probabilities round to 0 and 1."""
    probabilities = probabilities.to(torch.promote_types(probabilities.dtype, torch.float32))
    return probabilities.clamp_min(torch.finfo(torch.float32).tiny).log()


def _log_odds(probabilities: Tensor) -> Tensor:
    return _log(probabilities) - _log(1 - probabilities)


INVERSES: dict[str, Inverse] = {"softmax": _log, "sigmoid": _log_odds, "sigmoid_": _log_odds}


class Squashings(TorchFunctionMode):
    """It notes what each sigmoid and softmax gives. The range of an output would not do: small logits share it."""

    def __init__(self) -> None:
        super().__init__()
        self._given: list[tuple[Tensor, Inverse]] = []

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        if inverse := INVERSES.get(getattr(function, "__name__", "")):
            self._given.append((result.clone(), inverse))
        return result

    def inverse_for(self, output: Tensor) -> Inverse | None:
        """What turns this output into logits, if every number in it came from one of them."""
        if not output.any():  # a read-out of zeros, which any masked attention would match
            return None
        fitting = (inverse for given, inverse in reversed(self._given) if torch.isin(output, given.to(output)).all())
        return next(fitting, None)
