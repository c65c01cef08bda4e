"""From a model and a task to rows and named arrays. Importing this package does not import torch."""

from __future__ import annotations

from functools import cache, partial
from typing import TYPE_CHECKING, Any

from ..tasks.errors import InputError
from ..tasks.registry import Registry

if TYPE_CHECKING:
    import pandas as pd

    from ..tasks.task import Task

__all__ = ["measure"]

PROBES = Registry("probe", __name__)
PROBES.add("behaviour", ".behaviour:Behaviour", "Accuracy, loss and logit margin (always measured)")
PROBES.add("reachability", ".reachability:Reachability", "Target and retrieval margins, and separation")
PROBES.add("targets", ".targets:Targets", "The target margin alone, for any task")
PROBES.add("rounds", ".rounds:Rounds", "Retrieval repeated on its own result, and whose errors the model shares")
PROBES.add("support", ".support:Support", "Does an example's success follow its own constituents' support?")
PROBES.add("fourier", ".fourier:Fourier", "How much of the geometry of `modular` lies in a few frequencies")
PROBES.add("proof", ".proof:Proof", "The error of snapping to a grid, beside its bound")
PROBES.add("directions", ".directions:Directions", "Linear probes, subspace ranks and angles, additivity, logit lens")
PROBES.add("erasure", ".erasure:Erasure", "Does the model use a variable? LEACE beside a random subspace")
PROBES.add("steering", ".steering:Steering", "Mean-difference vectors by dose, and learned subspaces by rank")
PROBES.add("patching", ".patching:Patching", "Patching the context, A and B by layer, position and head")
PROBES.add("ancestors", ".ancestors:Ancestors", "Linear probes for every ancestor in a tree, and swaps of them")
PROBES.add("invariance", ".invariance:Invariance", "Sensitivity to a subtree redrawn under the same symbol")


def measure(name: str, model: Any, task: Task, **options: Any) -> pd.DataFrame:
    """Run one probe on one hooked model, which is left as it was.

    `options` are the keys of `[probe.NAME]`. The columns are those of a study's measurements from `probe` on.
    """
    from ..models.adoption import editor_for
    from ..models.editing import frozen
    from ..models.plain import check_fits, hooked_reader, residual_sites
    from ..tasks.options import parse_options
    from .checkpoint import Checkpoint, Examples
    from .probe import ProbeOptions, rows_frame

    kind = PROBES.load(name)
    for key in set(options) & set(ProbeOptions.model_fields):
        raise InputError(f"probe.{name}.{key}: it chooses among a study's checkpoints and runs; leave it out here")
    parsed = parse_options(kind.Options, options, f"probe.{name}")
    check_fits(model, task)
    sites, editor = residual_sites(model.cfg.n_layers), cache(partial(editor_for, model, task))
    with frozen(model):
        checkpoint = Checkpoint(Examples(task), hooked_reader(model, sites, task.readout_from_end), True, editor)
        if not checkpoint.train.logits.isfinite().all():
            raise InputError("model: its logits are not finite; give a model that has not diverged")
        probe = kind(task, sites, editor().sites if kind.edits else (), parsed)
        return rows_frame(name, probe.measure(checkpoint).rows)
