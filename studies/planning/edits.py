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


def parts_of(model: Architecture, edit: Edit, is_matched: bool, scores: dict[str, float]) -> list[str]:
    """In one run. `*` is the layer's head with the highest of the `scores`, or in a matched part the lowest."""

    def picked(part: str) -> str:
        if not (HEAD.fullmatch(part) and part.endswith("*")):
            return part
        return sorted(heads_of(model, part, "part"), key=lambda head: scores.get(head, 0))[0 if is_matched else -1]

    if not is_matched:
        return [*map(picked, edit.part)]
    return [picked(part) for part in (_matched(model, edit) if edit.matched == ["auto"] else edit.matched)]


def _matched(model: Architecture, edit: Edit) -> list[str]:
    """Another head of the same layer, or the same part of the next layer. Other parts of a list stay as they are."""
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
    picks = [part for part in (*edit.part, *edit.matched) if HEAD.fullmatch(part) and part.endswith("*")]
    if bool(picks) != bool(edit.pick):
        raise InputError(
            'pick: it goes with a part such as "L0H*", and names the measure that picks that layer\'s head'
        )
    if edit.pick and edit.pick not in PICKS:
        raise InputError(f"pick: {edit.pick!r} is no measure of each head; {suggest(edit.pick, PICKS)}")
    own = masks_of(model, parts_of(model, edit, False, {}))
    if edit.pick and not head_scores(model, edit.pick, model.initial_weights(0), execution):
        raise InputError(f"pick: this task gives no head a score for {edit.pick}; use another measure")
    if (matched := parts_of(model, edit, True, {})) == [SHUFFLED]:
        if (edit.action, edit.part) != ("supply", ["embed"]) or EMBEDDING not in own:
            raise InputError(f'matched: "{SHUFFLED}" is for supplying the part "embed"; name another part')
    elif all(map(torch.equal, own.values(), masks_of(model, matched, "matched").values())):
        raise InputError("matched: the control needs another part than the edited one; name one of a like size")
