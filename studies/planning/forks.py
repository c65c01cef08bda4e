"""The table `[fork]`, and the forks that it asks of each main run. Importing this module does not import torch."""

import re
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import Field

from ...core.errors import InputError
from ...core.options import Names, Options, parse_options
from ...core.records.runs import SHUFFLED
from .spec import ResolvedStudy, hashed_id

MOST_COPIES, MOST_STEPS, MOST_EDITS = 32, 50, 50
USUAL_COPIES = 3
FULL_BATCHES = "train.full_batch leaves no other batches, so no such fork is trained: the weights settle the flip."

Step = Annotated[int, Field(ge=0, le=10**8)]
Parts = Annotated[Names, Field(min_length=1, max_length=256)]


class Edit(Options):
    """A table `[fork.edit.NAME]`."""

    action: Literal["reset", "freeze", "ablate", "supply"] = Field(
        description='"reset", "freeze", "ablate" or "supply"'
    )
    part: Parts = Field(description='a part such as "L0H1", "L0H*", "blocks.0.attn" or "embed", or a list of them')
    matched: Parts = Field(["auto"], description=f'another part or a list of them, "{SHUFFLED}" or "auto"')
    step: Step | None = Field(None, description="the step of the edit")
    pick: str | None = Field(None, description='a measure of each head, such as "previous_token"')
    matched_pick: str | None = Field(None, description='a measure of each head, such as "induction"')
    pick_at: Literal["fork", "last"] = Field("fork", description='"fork" (the step of the edit) or "last"')
    source: Step | Literal["last"] = Field("last", description='the later step that supplies the part, or "last"')
    steps: Annotated[int, Field(ge=1, le=10**8)] | Literal["all"] = Field(
        "all", description='how many steps the part stays frozen, or "all"'
    )

    def ignored(self) -> dict[str, str]:
        idle = {"source": "supply", "steps": "freeze"}
        reasons = {key: f'the action is not "{action}"' for key, action in idle.items() if self.action != action}
        return reasons | ({} if self.pick or self.matched_pick else {"pick_at": "there is no pick"})


class ForkOptions(Options):
    step: Step | Annotated[list[Step], Field(min_length=1, max_length=MOST_STEPS)] | None = Field(
        None, description=f"the step to go on from, or a list of up to {MOST_STEPS}"
    )
    copies: Annotated[int, Field(ge=0, le=MOST_COPIES)] | None = Field(
        None, description=f"a number of forks with other batches, from 0 to {MOST_COPIES}"
    )
    seeds: Annotated[int, Field(ge=1)] | Literal["all"] = Field(
        "all", description='how many of the seeds are forked, or "all"'
    )
    signals: Names = Field([], description='a list of signals, such as ["previous_token@layer0"]')
    edit: dict[str, dict[str, Any]] = Field(
        {}, max_length=MOST_EDITS, description=f"up to {MOST_EDITS} named tables: [fork.edit.NAME], then KEY = VALUE"
    )


@dataclass(frozen=True)
class Fork:
    """One continuation of a main run: on other batches, or on the run's own with an edit."""

    step: int
    copy: int = 0
    """Which stream of batches it takes. 0 is the run's own."""
    edit: Edit | None = None
    is_matched: bool = False
    """Whether it edits the matched part, as a control."""
    signals: tuple[str, ...] = ()

    @property
    def id(self) -> str:
        """Among its run's forks."""
        idle = set() if self.is_matched else {"matched", "matched_pick"}  # so edits with other controls share a fork
        edit = self.edit and self.edit.model_dump(exclude_defaults=True, exclude=idle)
        return hashed_id([self.step, self.copy, edit, self.is_matched, self.signals])

    @property
    def states(self) -> set[int]:
        """The steps at which it needs its run's state."""
        source = self.edit.source if self.edit and self.edit.action == "supply" else "last"
        return {self.step} if source == "last" else {self.step, source}


def resolve_forks(written: dict[str, Any], landmarks: list[int]) -> dict[str, Any]:
    """The table with its defaults written out. The steps are by default the forecast's landmarks."""
    table = parse_options(ForkOptions, written, "fork")
    steps = sorted({table.step} if isinstance(table.step, int) else set(table.step or landmarks))
    copies = USUAL_COPIES * (not table.edit) if table.copies is None else table.copies
    if copies and not steps:
        raise InputError(f"fork.step: missing; give {ForkOptions.model_fields['step'].description}")
    edits = {name: _resolved_edit(name, each, steps) for name, each in table.edit.items()}
    signals = list(dict.fromkeys(table.signals))
    return ({"step": steps} if steps else {}) | {
        "copies": copies,
        "seeds": table.seeds,
        "signals": signals,
        "edit": edits,
    }


def _resolved_edit(name: str, written: dict[str, Any], steps: list[int]) -> dict[str, Any]:
    key = f"fork.edit.{name}"
    if not re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*", name):
        raise InputError(f"{key}: its name goes into ids and file names; use lower-case letters, digits and hyphens")
    edit = parse_options(Edit, written, key)
    if idle := min(edit.ignored().keys() & edit.changed().keys(), default=None):
        raise InputError(f"{key}.{idle}: it has no effect, because {edit.ignored()[idle]}; remove it")
    if edit.step is None and len(steps) != 1:
        raise InputError(f"{key}.step: missing; give the step of the edit, or one step as fork.step")
    step = steps[0] if edit.step is None else edit.step
    if edit.source != "last" and edit.source <= step:
        raise InputError(
            f'{key}.source: step {edit.source} is not after the edit, at {step}; use a later one, or "last"'
        )
    return edit.model_dump(exclude=set(edit.ignored()), exclude_none=True) | {"step": step}


def forked_seeds(study: ResolvedStudy) -> list[int]:
    limit = study["fork"]["seeds"] if "fork" in study else 0
    return study["seeds"][: None if limit == "all" else limit]


def forks_of(study: ResolvedStudy, train: dict[str, Any]) -> list[tuple[str, Fork]]:
    """Those of a forked seed's main run with this `[train]`, each with its edit's name, or "" if it has none."""
    table = study.get("fork", {})
    signals, copies = tuple(table.get("signals", ())), 0 if train["full_batch"] else table.get("copies", 0)
    forks = [("", Fork(step, copy + 1, signals=signals)) for step in table.get("step", ()) for copy in range(copies)]
    for name, written in table.get("edit", {}).items():
        edit = parse_options(Edit, written)
        forks += [(name, Fork(written["step"], 0, edit, is_matched, signals)) for is_matched in (False, True)]
    return [(name, fork) for name, fork in forks if max(fork.states) < train["steps"]]


def fork_notes(study: ResolvedStudy, trains: list[dict[str, Any]]) -> list[str]:
    """Given `[train]` at each point of the sweep. A step that no run trains past is refused."""
    table, longest = study.get("fork", {}), max(train["steps"] for train in trains)
    steps = {"fork.step": max(table["step"])} if table.get("copies") else {}
    for name, edit in table.get("edit", {}).items():
        steps |= {f"fork.edit.{name}.{key}": edit[key] for key in ("step", "source") if edit.get(key, "last") != "last"}
    for key in (key for key, step in steps.items() if step >= longest):
        raise InputError(f"{key}: step {steps[key]} is not before training ends, at {longest}; use an earlier one")
    return [FULL_BATCHES] * bool(table.get("copies") and any(train["full_batch"] for train in trains))
