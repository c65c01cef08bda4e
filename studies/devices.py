"""Which devices this process can train on."""

import torch


def available_devices() -> list[str]:
    """Fastest first."""
    found = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    return [device for device, available in found.items() if available]


def resolve_device(device: str) -> str:
    return available_devices()[0] if device == "auto" else device
