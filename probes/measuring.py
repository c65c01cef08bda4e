"""One probe on one model that a user hands over."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from ..core.errors import InputError
from ..core.options import parse_options
from ..models.editing import frozen
from ..models.own.foreign import Foreign
from ..tasks.task import Task
from .checkpoint import Examples, of_model
from .probe import Probe, ProbeOptions, rows_frame

if TYPE_CHECKING:
    import pandas as pd


def measure_model(name: str, kind: type[Probe], model: Any, task: Task, options: Mapping[str, Any]) -> pd.DataFrame:
    for key in set(options) & set(ProbeOptions.model_fields):
        raise InputError(f"probe.{name}.{key}: it chooses among a study's checkpoints and runs; leave it out here")
    parsed = parse_options(kind.Options, options, f"probe.{name}")
    if not isinstance(task, Task):
        raise InputError(f"task: got {task!r}; give what tasks.create returns, or a run's .task")
    seen = Foreign(model, task)
    with frozen(model, weights=kind.edits):
        checkpoint = of_model(Examples(task), seen, stored=True)
        if not checkpoint.train.logits.isfinite().all():
            raise InputError("model: its logits are not finite; give a model that has not diverged")
        probe = kind(task, seen.sites, checkpoint.editor.sites if kind.edits else (), parsed)
        return rows_frame(str(name), probe.measure(checkpoint).rows)
