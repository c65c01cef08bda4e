"""Which devices this process can train on."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch


def available_devices() -> list[str]:
    """Fastest first."""
    found = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    return [device for device, available in found.items() if available]


def slow_settings(trainings: Iterable[Mapping[str, Any]]) -> list[str]:
    """A warning if these `[train]` sections ask this CPU for a precision that it can only emulate."""
    native = any(has for feature, has in torch.cpu.get_capabilities().items() if feature.endswith("bf16"))
    if native or not any((train["device"], train["precision"]) == ("cpu", "bfloat16") for train in trainings):
        return []
    return ["This CPU has no bfloat16 instructions: train.precision=float32 would be several times faster."]


def resolve_device(device: str) -> str:
    return available_devices()[0] if device == "auto" else device
