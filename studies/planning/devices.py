"""What this machine can train on, and with."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch

from ...core.errors import InputError


def available_devices() -> list[str]:
    """Fastest first."""
    found = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    return [device for device, available in found.items() if available]


def check_machine(trainings: Iterable[Mapping[str, Any]], where: str = "this machine") -> None:
    """Refuse `[train]` sections that need a device or a compiler which is not here."""
    available = available_devices()
    for device, compiled in sorted({(train["device"], train["compile"] and train["tuned"]) for train in trainings}):
        if device not in available:
            raise InputError(f"train.device: {where} has no {device}; use --device {' or '.join(available)}")
        if compiled and device == "cpu":
            from torch._inductor import cpp_builder, exc

            try:
                cpp_builder.get_cpp_compiler()
            except exc.InvalidCxxCompiler:
                raise InputError(f"train.compile: {where} has no C++ compiler; install one, or use false") from None


def slow_settings(trainings: Iterable[Mapping[str, Any]]) -> list[str]:
    """A warning if these `[train]` sections ask this CPU for a precision that it can only emulate."""
    native = any(has for feature, has in torch.cpu.get_capabilities().items() if feature.endswith("bf16"))
    if native or not any((train["device"], train["precision"]) == ("cpu", "bfloat16") for train in trainings):
        return []
    return ["This CPU has no bfloat16 instructions: train.precision=float32 would be several times faster."]
