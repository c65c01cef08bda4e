"""What one run gives to a comparison: its flips, each seen or censored, or its last accuracy."""

from collections.abc import Mapping
from math import log
from typing import NamedTuple

import numpy as np

from .. import Evidence, RunEvidence
from ..evidence import describe
from ..races.flips import HOLD, accuracy_flip
from ..races.precedence import Lead, leads

Conditions = Mapping[RunEvidence, str]
"""Some runs, each with what it must share with the runs that it is set against."""


class Case(NamedTuple):
    seed: int
    condition: str
    values: tuple[float, ...]
    """Steps are given as logarithms."""
    seen: tuple[bool, ...]
    """Of a value that was not seen, all that is known is that it is larger."""
    coarse: bool = False
    """The checkpoints of its condition are too far apart to place a lead."""


def _timed(run: RunEvidence, condition: str, steps: np.ndarray, *flips: float | None) -> list[Case]:
    """A flip must hold, so the last checkpoints can show none. A flip at step 0, or no room for one, is no case."""
    last = steps[max(len(steps) - HOLD, 0)]
    times = [last if flip is None else flip for flip in flips]
    seen = tuple(flip is not None for flip in flips)
    return [Case(run.seed, condition, tuple(map(log, times)), seen)] if min(times) > 0 else []


def flip_cases(evidence: Evidence, runs: Conditions) -> list[Case]:
    return [
        case
        for run, condition in runs.items()
        for case in _timed(run, condition, evidence.accuracy(run).steps, accuracy_flip(evidence, run))
    ]


def lead_cases(evidence: Evidence, lead: Lead, runs: Conditions) -> list[Case]:
    """The signal's flip, and then the model's."""
    return [
        case._replace(coarse=describe(race.run.point) in lead.coarse)
        for race in lead.races
        if race.run in runs and (curve := evidence.signal_curve(race.run, lead.signal.name))
        for case in _timed(race.run, runs[race.run], curve.steps, race.signal_flip, race.model_flip)
    ]


def accuracy_cases(evidence: Evidence, runs: Conditions) -> list[Case]:
    return [Case(run.seed, condition, (evidence.final(run),), (True,)) for run, condition in runs.items()]


def every_lead(evidence: Evidence) -> dict[str, Lead]:
    """By signal, whether over accuracy or over a step of the loss."""
    return {lead.signal.name: lead for over in (False, True) for lead in leads(evidence, over_loss_steps=over)}
