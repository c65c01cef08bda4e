"""Studies: from a study file to a results folder. Importing this package does not import torch.

Each subpackage imports only those after it: cli, running, loading, store, planning, source.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ..core.errors import InputError
    from .loading.publishing import report
    from .loading.results import Results, Run, load
    from .running.estimating import estimate
    from .running.external import analyse
    from .running.runner import probe, run

__all__ = ["InputError", "Results", "Run", "analyse", "estimate", "load", "probe", "report", "run"]

_HOMES = {
    "InputError": "..core.errors",
    "Results": ".loading.results",
    "Run": ".loading.results",
    "analyse": ".running.external",
    "estimate": ".running.estimating",
    "load": ".loading.results",
    "probe": ".running.runner",
    "report": ".loading.publishing",
    "run": ".running.runner",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name], __name__), name)


def __dir__() -> list[str]:
    return __all__
