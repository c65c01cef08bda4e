"""From a model and a task to rows and named arrays. Importing this package does not import torch."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ..core.plugins.plugin import Definition, briefly
from ..core.registry import Registry

if TYPE_CHECKING:
    import pandas as pd

    from ..tasks.task import Task

__all__ = ["define", "measure"]

ALWAYS_MEASURED = "behaviour"

PROBES = Registry("probe", __name__, adapter=".function_probe:kind_of")
PROBES.add(ALWAYS_MEASURED, ".behaviour:Behaviour", "Accuracy, loss and logit margin (always measured)")
PROBES.add("reachability", ".reach.reachability:Reachability", "Target and retrieval margins, and separation")
PROBES.add("targets", ".reach.targets:Targets", "The target margin alone, for any task")
PROBES.add("subtasks", ".subtasks:Subtasks", "Accuracy, shortcuts and target margins of each subtask, for stages")
PROBES.add("rounds", ".reach.rounds:Rounds", "Retrieval repeated on its own result, and whose errors the model shares")
PROBES.add("support", ".reach.support:Support", "Does an example's success follow its own constituents' support?")
PROBES.add("fourier", ".directions.fourier:Fourier", "How much of the geometry of `modular` lies in a few frequencies")
PROBES.add("proof", ".reach.proof:Proof", "The error of snapping to a grid, beside its bound")
PROBES.add(
    "directions",
    ".directions.directions:Directions",
    "Linear probes, subspace ranks and angles, additivity, logit lens",
)
PROBES.add("erasure", ".interventions.erasure:Erasure", "Does the model use a variable? LEACE beside a random subspace")
PROBES.add(
    "steering", ".interventions.steering:Steering", "Mean-difference vectors by dose, and learned subspaces by rank"
)
PROBES.add("patching", ".interventions.patching:Patching", "Patching the context, A and B by layer, position and head")
PROBES.add("ancestors", ".trees.ancestors:Ancestors", "Linear probes for every ancestor in a tree, and swaps of them")
PROBES.add("invariance", ".trees.invariance:Invariance", "Sensitivity to a subtree redrawn under the same symbol")


def define(function: Callable[..., Any] | None = None, /, *, margin: bool = False, ideal: float | None = None) -> Any:
    """Make a probe of a function of `train`, `heldout`, `site`, `task` or `model`. Other parameters are its options.

    It returns a number, one for each held-out example, or a dict of those. It gives a signal if it is a `margin`,
    positive on the examples that it gets right, or if it has an `ideal` value to move towards.
    """

    def mark(function: Callable[..., Any]) -> Definition:
        return Definition("probe", function, {"margin": margin, "ideal": ideal})

    return mark if function is None else mark(function)


@briefly
def measure(name: str | Definition, model: Any, task: Task, **options: Any) -> pd.DataFrame:
    """Run one probe on one hooked model, which is left as it was.

    `options` are the keys of `[probe.NAME]`. The columns are those of a study's measurements from `probe` on.
    """
    from ..core.plugins.finder import Finder
    from .measuring import measure_model

    found = Finder()(PROBES, name)
    return measure_model(found, PROBES.load(found), model, task, options)
