"""One probe on one model that a user hands over."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from ..core.errors import InputError
from ..core.options import parse_options
from ..core.records.rows import rows_frame
from ..models.own.hooked_modules import unwrapped
from ..models.own.other_weights import at_state
from ..models.own.user_model import UserModel, is_hooked
from ..tasks.task import Task
from .probe import Probe, ProbeOptions
from .recorder import DivergedError, Recorder


def measure_model(name: str, kind: type[Probe], model: Any, task: Task, options: Mapping[str, Any]) -> pd.DataFrame:
    for key in set(options) & set(ProbeOptions.model_fields):
        raise InputError(f"probe.{name}.{key}: it chooses among a study's checkpoints and runs; leave it out here")
    own = dict(options)
    forward, sites = own.pop("forward", None), None
    first = own.pop("first", None) if kind.looks_back else None
    # A probe's own option `sites` chooses among the hooks of a TransformerLens model.
    if "sites" not in kind.Options.model_fields or forward or not is_hooked(unwrapped(model)):
        sites = own.pop("sites", None)
    parsed = parse_options(kind.Options, own, f"probe.{name}")
    if not isinstance(task, Task):
        raise InputError(f"task: got {task!r}; give what tasks.create returns, or a run's .task")
    seen = UserModel(model, task, sites=None if sites == "auto" else sites, forward=forward)
    recorder = Recorder(task, {name: kind(task, seen.sites, seen.editable if kind.edits else (), parsed)}, stored=[0])
    if first is not None:
        state = UserModel(first, task, "first", None if sites == "auto" else sites, forward).weights()
        if at_state(seen, state) is None:
            raise InputError("first: its weights have other names or shapes; give the same model at an earlier step")
        recorder.first = lambda: state
    try:
        return rows_frame(str(name), recorder.observe(0, seen)[name].rows)
    except DivergedError:
        raise InputError("model: its logits are not finite; give a model that has not diverged") from None
