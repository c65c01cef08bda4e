"""The program that calls us keeps its settings of torch, and they change none of our results."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

from .plugins.plugin import Arguments, Result, short_traceback

AUTOCAST_DEVICES = ("cpu", "cuda", "mps", "xpu")

_set_aside: ContextVar[tuple[Any, Any] | None] = ContextVar("set_aside", default=None)
"""The host's default dtype and device, if they are not torch's own."""


def entry_point(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """For every public function that makes tensors."""
    return short_traceback(torch_defaults()(function))


@contextmanager
def torch_defaults() -> Iterator[None]:
    """Float32 on the CPU, with gradients and without autocast, as in a worker. The host's settings are put back."""
    with ExitStack() as undo:
        if torch := sys.modules.get("torch"):  # else nobody has changed them, and it takes a second to import
            hosts, usual = (torch.get_default_dtype(), torch.get_default_device()), (torch.float32, torch.device("cpu"))
            if hosts != usual:
                undo.callback(_set_aside.reset, _set_aside.set(hosts))
                _set_defaults(torch, undo, *usual)
            if torch.is_inference_mode_enabled() or not torch.is_grad_enabled():
                undo.enter_context(torch.inference_mode(False))
                undo.enter_context(torch.enable_grad())
            for kind in filter(torch.is_autocast_enabled, AUTOCAST_DEVICES):
                undo.enter_context(torch.autocast(kind, enabled=False))
        yield


@contextmanager
def defaults_of_its_host(model: Any) -> Iterator[None]:
    """A model that was made under the host's default dtype or device may count on them in its forward pass."""
    with ExitStack() as undo:
        if hosts := _set_aside.get():
            torch, weight = sys.modules["torch"], next(model.parameters())
            dtype = hosts[0] if hosts[0] == weight.dtype else torch.float32
            _set_defaults(torch, undo, dtype, hosts[1] if hosts[1].type == weight.device.type else torch.device("cpu"))
        yield


def _set_defaults(torch: Any, undo: ExitStack, dtype: Any, device: Any) -> None:
    undo.callback(torch.set_default_dtype, torch.get_default_dtype())
    torch.set_default_dtype(dtype)
    if torch.get_default_device() != device:  # only then, since a device's context slows every call of torch
        undo.enter_context(device)
