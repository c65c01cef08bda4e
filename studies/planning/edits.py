"""An edit to one part of a model: which weights it means in a given run, and whether the model has them."""

import re
from collections.abc import Collection
from dataclasses import replace

import torch

from ...core.errors import InputError, suggest
from ...core.records.runs import SHUFFLED
from ...models.architecture import EMBEDDING, Architecture
from ...models.protocols import Execution, Weights
from ...models.training.parts import HEAD, heads_of, masks_of
from ...models.training.schedule import TrainOptions
from ...probes.recorder import AtWeights, Recorder
from .forks import Edit
from .probe_requests import ProbeRequest
from .spec import ResolvedStudy

PICKS = dict.fromkeys(("previous_token", "induction", "attention_entropy"), "attention")
PICKS |= dict.fromkeys(("logit_attribution", "margin_attribution"), "attribution")
"""The metrics that have one value for each head, with their probes."""


def head_scores(model: Architecture, metric: str, weights: Weights, execution: Execution) -> dict[str, float]:
    """By head, as in `L0H1`."""
    probe = ProbeRequest(PICKS[metric]).create(model)
    measured = Recorder(model.task, {probe.name: probe}).observe(0, AtWeights(model, weights, execution))
    rows = (row for row in measured[probe.name].rows if (row.metric, row.control) == (metric, "none"))
    return {row.coordinates["component"]: row.value for row in rows if row.coordinates}


def parts_of(model: Architecture, edit: Edit, is_matched: bool, weights: Weights, execution: Execution) -> list[str]:
    """At these weights. `*` is the layer's highest head; or, in a control by the same measure, its lowest."""
    parts = _matched(model, edit) if is_matched else edit.part
    key, place = ("pick", -1) if not is_matched else ("matched_pick", -1) if edit.matched_pick else ("pick", 0)
    if not (layers := {part: heads_of(model, part, "part") for part in parts if _is_open(part)}):
        return parts
    if (metric := getattr(edit, key)) not in PICKS:
        problem = f"{metric!r} is no measure of each head" if metric else f"missing, and {min(layers)} needs a measure"
        raise InputError(f"{key}: {problem}; {suggest(metric or '', PICKS)}")
    if not (scores := head_scores(model, metric, weights, execution)):
        raise InputError(f"{key}: this task gives no head a score for {metric}; use another measure")
    return [sorted(layers[part], key=scores.__getitem__)[place] if part in layers else part for part in parts]


def _is_open(part: str) -> bool:
    return bool(HEAD.fullmatch(part)) and part.endswith("*")


def _matched(model: Architecture, edit: Edit) -> list[str]:
    """Another head of the same layer, or the same part of the next layer. Other parts of a list stay as they are."""
    if edit.matched != ["auto"]:
        return edit.matched
    if any(map(HEAD.fullmatch, edit.part)):
        return [_next_head(model, part) if HEAD.fullmatch(part) and "*" not in part else part for part in edit.part]
    if edit.action == "supply" and edit.part == ["embed"]:
        return [SHUFFLED]
    n_layers = len({layer[1] for name in model.shapes() if (layer := re.match(r"blocks\.([0-9]+)\.", name))}) or 1
    return [
        re.sub(r"(?<=^blocks\.)[0-9]+", lambda layer: str((int(layer[0]) + 1) % n_layers), each) for each in edit.part
    ]


def _next_head(model: Architecture, head: str) -> str:
    heads = heads_of(model, head, "part")
    return heads[(heads.index(head) + 1) % len(heads)]


def check_forks(study: ResolvedStudy, model: Architecture, training: TrainOptions, signals: Collection[str]) -> None:
    """Refuse, before training, what does not fit one point of the sweep."""
    if not model.sites or len(training.stages) > 1:
        raise InputError("fork: it continues a model that has one stage of training; remove it, or move it to a part")
    if not model.task.audit().get("plateaus") and "validation" in model.task.splits:
        raise InputError("fork: this task has neither a flip nor steps of the loss for a fork to time; remove it")
    for name in (name for name in study["fork"]["signals"] if name not in signals):
        mend = suggest(name, signals) if signals else "add the probe that measures it to `probes`"
        raise InputError(f"fork.signals: no probe of this study gives the signal {name!r}; {mend}")
    for name, written in study["fork"]["edit"].items():
        try:
            _check_edit(Edit(**written), model, replace(training.execution, device="cpu", compile=False))
        except InputError as error:
            raise InputError(f"fork.edit.{name}.{error}") from None


def _check_edit(edit: Edit, model: Architecture, execution: Execution) -> None:
    weights = model.initial_weights(0)
    own = masks_of(model, parts_of(model, edit, False, weights, execution))
    users = {"pick": edit.part + _matched(model, edit) * (not edit.matched_pick), "matched_pick": _matched(model, edit)}
    for key in (key for key, parts in users.items() if getattr(edit, key) and not any(map(_is_open, parts))):
        raise InputError(f'{key}: it has no head to pick; name a part such as "L0H*", or remove it')
    if (matched := parts_of(model, edit, True, weights, execution)) == [SHUFFLED]:
        if (edit.action, edit.part) != ("supply", ["embed"]) or EMBEDDING not in own:
            raise InputError(f'matched: "{SHUFFLED}" is for supplying the part "embed"; name another part')
    elif all(map(torch.equal, own.values(), masks_of(model, matched, "matched").values())):
        raise InputError("matched: the control needs another part than the edited one; name one of a like size")
