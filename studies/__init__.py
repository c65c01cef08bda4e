"""Studies: from a study file to a results folder. Importing this package does not import torch."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ..core.errors import InputError
    from .results.publishing import report
    from .results.results import Results, load
    from .results.run import Run
    from .running.estimating import estimate
    from .running.external import analyse
    from .running.runner import probe, run

__all__ = ["InputError", "Results", "Run", "analyse", "estimate", "load", "probe", "report", "run"]

_HOMES = {
    "InputError": "..core.errors",
    "Results": ".results.results",
    "Run": ".results.run",
    "analyse": ".running.external",
    "estimate": ".running.estimating",
    "load": ".results.results",
    "probe": ".running.runner",
    "report": ".results.publishing",
    "run": ".running.runner",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name], __name__), name)


def __dir__() -> list[str]:
    return __all__
