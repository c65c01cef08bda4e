"""From a model and a task to rows and named arrays. Importing this package does not import torch."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ..tasks.registry import Registry

if TYPE_CHECKING:
    import pandas as pd

    from ..tasks.task import Task

__all__ = ["measure"]

PROBES = Registry("probe", __name__)
PROBES.add("behaviour", ".behaviour:Behaviour", "Accuracy, loss and logit margin (always measured)")
PROBES.add("reachability", ".reachability:Reachability", "Target and retrieval margins, and separation")


def measure(name: str, model: Any, task: Task) -> pd.DataFrame:
    """Run one probe on one hooked model. The columns are those of a study's measurements from `probe` on."""
    from ..models.plain import check_fits, hooked_reader, residual_sites
    from .checkpoint import Checkpoint, Examples
    from .probe import rows_frame

    check_fits(model, task)
    sites = residual_sites(model.cfg.n_layers)
    probe = PROBES.load(name)(task, sites)
    checkpoint = Checkpoint(Examples(task), hooked_reader(model, sites, task.readout), stored=False)
    return rows_frame(name, probe.measure(checkpoint).rows)
