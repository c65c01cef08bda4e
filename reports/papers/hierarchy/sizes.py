"""Runs that are judged by their loss, at the checkpoint that the validation split chooses."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from ..page.panels import title
from .evidence import LOSS, VALIDATION, Curve, Evidence, RunEvidence, Series, by_condition

FEWEST_SIZES = 3


def chosen(evidence: Evidence, run: RunEvidence, series: Series = LOSS) -> float:
    """The series where the validation loss is least, among the steps that have it. A small set overfits early."""
    curve, validation = evidence.curve(run, series), evidence.curve(run, VALIDATION)
    if curve is None or validation is None:
        return np.nan
    return float(curve.values[validation.values[np.isin(validation.steps, curve.steps)].argmin()])


def over_sizes(runs: Sequence[RunEvidence], read: Callable[[RunEvidence], float]) -> list[tuple[int, Curve]]:
    """For each seed, a value against the number of training examples."""
    points = defaultdict(list)
    for run in runs:
        if not np.isnan(value := read(run)):
            points[run.seed].append((run.audit["train"], value))
    return [(seed, Curve(*np.array(sorted(each), dtype=float).T)) for seed, each in points.items()]


def sweeps(evidence: Evidence, fact: str) -> dict[str, list[RunEvidence]]:
    """The sweeps over the training set's size, by title, among the main runs whose audit has this fact."""
    groups = by_condition((run for run in evidence.main if fact in run.audit), without=evidence.amount).values()
    enough = (runs for runs in groups if len({run.audit["train"] for run in runs}) >= FEWEST_SIZES)
    return {title(runs[0], evidence.amount): runs for runs in enough} if evidence.amount else {}


def crossing(curve: Curve, bar: float = 0.5) -> float:
    """The size from which a rising curve stays above the bar, interpolated in its logarithm.

    NaN if that is outside the sweep, on either side.
    """
    below = np.flatnonzero(curve.values <= bar)
    if not len(below) or below[-1] == len(curve.values) - 1:
        return np.nan
    gap = slice(below[-1], below[-1] + 2)
    return float(np.exp(np.interp(bar, curve.values[gap], np.log(curve.steps[gap]))))
