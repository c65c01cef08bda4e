"""Studies: from a study file to a results folder. Importing this package does not import torch."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ..tasks.errors import InputError
    from .estimating import estimate
    from .outside import analyse
    from .publishing import report
    from .results import Results, Run, load
    from .runner import probe, run

__all__ = ["InputError", "Results", "Run", "analyse", "estimate", "load", "probe", "report", "run"]

_HOMES = {
    "InputError": "..tasks.errors",
    "Results": ".results",
    "Run": ".results",
    "analyse": ".outside",
    "estimate": ".estimating",
    "load": ".results",
    "probe": ".runner",
    "report": ".publishing",
    "run": ".runner",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name], __name__), name)


def __dir__() -> list[str]:
    return __all__
