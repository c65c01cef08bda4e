"""Forecasts of a run's flip from what was known at a landmark: a step that is fixed before any run is seen."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from scipy.stats import norm, rankdata

from ....core.records.measures import Uses
from .. import Curve, Evidence, RunEvidence, Series
from ..estimates import FEWEST_SEEDS
from .censored import fit_censored

LANDMARKS = (1 / 32, 1 / 16, 1 / 8, 1 / 4, 1 / 2)  # of the planned training; a share of a run's own flip is hindsight
MOST_FOLDS = 10
PENALTIES = np.geomspace(0.1, 1000, 9)
Feature = Callable[[Evidence, RunEvidence], Curve | None]


def seed_folds(seeds: np.ndarray) -> Iterator[np.ndarray]:
    """Masks that leave out whole seeds: one at a time, or a few where there are many."""
    places = np.unique(seeds, return_inverse=True)[1] % MOST_FOLDS
    return (places == fold for fold in range(places.max() + 1))


def settings_of(runs: Sequence[RunEvidence]) -> np.ndarray:
    """A column for each value of each swept key."""
    points = pd.DataFrame([{key: str(value) for key, value in run.point.items()} for run in runs])
    return pd.get_dummies(points).to_numpy(float) if points.size else np.zeros((len(runs), 0))


def output_curves(evidence: Evidence) -> list[Feature]:
    """Every curve that is measured without a look inside the model."""
    declared = (metric for metric in evidence.declared["behaviour"] if Uses.INTERNALS not in metric.uses)
    return [partial(Evidence.curve, series=Series(metric.name)) for metric in declared]


@dataclass(frozen=True)
class Cohort:
    """The runs that have not flipped at a landmark. For one that never does, the time is its last step."""

    step: int
    known: Evidence
    runs: Sequence[RunEvidence]
    times: np.ndarray
    flipped: np.ndarray

    def features(self, curves: Sequence[Feature]) -> np.ndarray:
        """The level of each curve at the landmark and at half of it, which together give its slope.

        They enter by their rank among the runs, so that no rescaling of a curve changes a forecast.
        """
        columns = [np.zeros((len(self.runs), 0))]
        for read in curves:
            found = [read(self.known, run) for run in self.runs]
            if all(curve and curve.steps[0] <= self.step / 2 for curve in found):
                at = [self.step / 2, self.step]
                levels = np.array([each.values[np.searchsorted(each.steps, at, "right") - 1] for each in found if each])
                columns.append(norm.ppf((rankdata(np.nan_to_num(levels), axis=0) - 0.5) / len(levels)))
        return np.column_stack(columns)

    def forecasts(self, features: np.ndarray) -> np.ndarray:
        """Each run's median flip step, from a ridge regression on the other seeds. Its penalty is chosen on those."""
        from sklearn.linear_model import RidgeCV

        medians = np.empty(len(self.runs))
        for test in seed_folds(np.array([run.seed for run in self.runs])):
            x, times, flipped = features[~test], self.times[~test], self.flipped[~test]
            penalty = RidgeCV(PENALTIES).fit(x, np.log(times)).alpha_ if np.ptp(x, axis=0).any() else 1.0
            medians[test] = np.exp(fit_censored(x, times, flipped, penalty).log_median(features[test]))
        return medians.clip(self.step)

    def errors(self, features: np.ndarray) -> np.ndarray:
        """In log steps. Where a run never flipped, only a forecast before its last step is known to be wrong."""
        late = np.log(self.times / self.forecasts(features))
        return np.where(self.flipped, np.abs(late), late.clip(0))


def cohorts(evidence: Evidence, flips: dict[RunEvidence, float | None], fewest: int) -> Iterator[Cohort]:
    """At each landmark that has this many runs still to flip, of which half do, in at least three seeds."""
    ends = {run: float(evidence.accuracy(run).steps[-1]) for run in flips}
    planned = min(run.planned_steps or ends[run] for run in flips)
    for step in sorted({int(share * planned) for share in LANDMARKS} - {0}):
        times = {run: time for run, flip in flips.items() if (time := ends[run] if flip is None else flip) > step}
        flipped = [run for run in times if flips[run] is not None]
        if len(times) >= fewest and len(flipped) >= fewest / 2 and len({run.seed for run in flipped}) >= FEWEST_SEEDS:
            known = evidence.until(step)
            cut = {run.id: run for run in known.runs}
            reached = np.array([flips[run] is not None for run in times])
            yield Cohort(step, known, [cut[run.id] for run in times], np.array([*times.values()]), reached)
