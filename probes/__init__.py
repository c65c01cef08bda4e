"""From a model and a task to rows and named arrays. Importing this package does not import torch."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ..core.host import entry_point
from ..core.plugins.plugin import Definition
from .catalogue import PROBES as PROBES

if TYPE_CHECKING:
    import pandas as pd

    from ..tasks.task import Task

__all__ = ["define", "measure"]

ALWAYS_MEASURED = "behaviour"


def define(function: Callable[..., Any] | None = None, /, *, margin: bool = False, ideal: float | None = None) -> Any:
    """Make a probe of a function of `train`, `heldout`, `site`, `task`, `model` or `checkpoint`, and of its options.

    Args:
        function: It returns a number, one for each held-out example, or a dict of those.
        margin: Whether it is positive on the held-out examples that it gets right. It then flips at the accuracy's bar.
        ideal: The value that it should move towards. It then flips halfway there. Without either, it is
            still a signal, and is judged by its onset and its information.

    Example:
        >>> from reachlens import probes
        >>> @probes.define(ideal=0)
        ... def size(heldout):
        ...     return heldout.activations.norm(dim=-1).mean()
    """

    def mark(function: Callable[..., Any]) -> Definition:
        return Definition("probe", function, {"margin": margin, "ideal": ideal})

    return mark if function is None else mark(function)


@entry_point
def measure(name: str | Definition, model: Any, task: Task, **options: Any) -> pd.DataFrame:
    """Run one probe on one model. The columns are those of a study's measurements from `probe` on.

    Args:
        name: A built-in probe's name, `"module:function"`, or what `define` returned.
        model: Any `nn.Module`. It is left as it was.
        task: What `tasks.create` returned, or a run's `.task`.
        **options: The keys of `[probe.NAME]`; and `sites` and `forward`, as `studies.watch` takes them. For `weights`
            and `spectrum`, `first` is an earlier copy of the model to compare with.

    Example:
        >>> from reachlens import models, probes, tasks
        >>> task = tasks.create("fixed", seed=0)
        >>> rows = probes.measure("targets", models.create("transformer", task), task)
    """
    from ..core.plugins.finder import Finder
    from .measuring import measure_model

    found = Finder()(PROBES, name)
    return measure_model(found, PROBES.load(found), model, task, options)
