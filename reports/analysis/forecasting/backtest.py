"""How well each information set would have forecast a study's own runs, from steps that were fixed beforehand."""

from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property

import numpy as np
import pandas as pd

from ....core.phrases import count
from .. import Evidence
from .censored import kaplan_meier
from .cohort import FEWEST_FLIPS, FEWEST_RUNS, Cohort, Forecaster, Predictions, enough, past_runs
from .curves import InformationSet, Measure
from .features import Readings
from .landmarks import LANDMARKS

FEWEST_SETTINGS = 5  # that flip, to leave whole settings out
MOST_UNDER_WAY = 0.05  # of the finished runs, where those stop at their flips
COLUMNS = ["landmark", "information", "left_out", "error", "median_error", "brier", "coverage", "width", "runs"]
COLUMNS += ["flipped", "horizon"]


class LeftOut(StrEnum):
    SEEDS = "seeds"
    SETTINGS = "settings"


def planned_steps(evidence: Evidence) -> int:
    """Where runs differ in length, the middle one's."""
    lengths = sorted(run.planned_steps or evidence.accuracy(run).steps[-1] for run in evidence.main)
    return int(lengths[(len(lengths) - 1) // 2]) if lengths else 0


def horizon_of(evidence: Evidence) -> int:
    return evidence.forecast.get("horizon") or planned_steps(evidence)


def landmarks_of(evidence: Evidence) -> list[int]:
    planned = planned_steps(evidence)
    return sorted(set(evidence.forecast.get("landmarks") or {int(share * planned) for share in LANDMARKS} - {0}))


def only_the_quick(evidence: Evidence) -> str | None:
    """Where runs stop at their flips, those that have ended first are no fair sample. It says so, if they are not."""
    if evidence.under_way > MOST_UNDER_WAY * len(evidence.main) and any(run.planned_steps for run in evidence.main):
        ended = f"{count(len(evidence.main), 'run')} that ended"
        return f"Runs stop at their flips, and {evidence.under_way:,} have yet to, so the {ended} are the quick ones."
    return None


def _mean(values: np.ndarray) -> float:
    return float(values.mean()) if len(values) else np.nan


@dataclass(frozen=True, eq=False)
class Trial:
    """One information set's forecasts at one landmark, each made without the outcomes of the run's own fold."""

    cohort: Cohort
    information: InformationSet
    left_out: LeftOut
    horizon: int
    end: float
    """Of the longest training."""
    predictions: Predictions
    inclusion: dict[Measure, float]
    """How surely the forecaster uses each measure, averaged over the folds."""

    @classmethod
    def of(cls, cohort: Cohort, information: InformationSet, left_out: LeftOut, horizon: int, planned: int) -> "Trial":
        forecaster, measures = Forecaster(cohort, information, left_out is LeftOut.SETTINGS), cohort.readings.measures
        folds, inclusion = np.unique(forecaster.folds).tolist(), np.zeros(len(measures))
        rows = [np.flatnonzero(forecaster.folds == fold) for fold in folds]
        made = [forecaster.predict(own, horizon, fold) for fold, own in zip(folds, rows, strict=True)]
        order = np.argsort(np.concatenate(rows))
        predictions = Predictions(*(np.concatenate(each)[order] for each in zip(*made, strict=True)))
        for fit in filter(None, (forecaster.fitted(fold)[0] for fold in folds)):
            inclusion += np.bincount(forecaster.candidates.measure, fit.inclusion, len(measures)).clip(max=1)
        used = dict(zip(measures, (inclusion / len(folds)).tolist(), strict=True))
        return cls(cohort, information, left_out, horizon, max(cohort.times.max(), planned), predictions, used)

    @cached_property
    def scored(self) -> np.ndarray:
        """The runs whose step is scored. A setting that is known never to flip would flatter every forecaster."""
        cohort = self.cohort
        if self.left_out is LeftOut.SETTINGS:
            return np.ones(len(cohort.past), bool)
        return np.asarray(np.bincount(cohort.setting, cohort.flipped)[cohort.setting] > 0)

    def capped(self, steps: np.ndarray) -> np.ndarray:
        """At the end of the longest training, and at a run's own end if it never flips: nothing later is known."""
        return np.minimum(steps, np.where(self.cohort.flipped, self.end, self.cohort.times))

    @cached_property
    def errors(self) -> np.ndarray:
        """Of each scored run's median, as a share of its flip step."""
        errors = np.abs(self.capped(self.predictions.median) / self.cohort.times - 1)[self.scored]
        return np.asarray(errors.round(6))  # or rounding alone could tell two exact forecasters apart

    @property
    def error(self) -> float:
        return _mean(self.errors)

    @property
    def coverage(self) -> float:
        low, high, times = self.capped(self.predictions.low), self.capped(self.predictions.high), self.cohort.times
        return _mean(((low <= times * (1 + 1e-9)) & (times <= high * (1 + 1e-9)))[self.scored])

    @property
    def width(self) -> float:
        """The median over the runs that flip, as a share of the flip step."""
        widths = (self.capped(self.predictions.high) - self.capped(self.predictions.low)) / self.cohort.times
        return float(np.median(widths[self.cohort.flipped]))

    @property
    def brier(self) -> float:
        """Of "flips by the horizon". A run that ended sooner, unflipped, passes its weight to those that went on."""
        times, flipped = self.cohort.times, self.cohort.flipped
        ends, ended = kaplan_meier(times, ~flipped)
        lasting = 1 - np.append(0, ended)[np.searchsorted(ends, times.clip(max=self.horizon))]
        known = flipped | (times >= self.horizon)
        squares = (self.predictions.probability - (flipped & (times <= self.horizon))) ** 2
        return (
            float(np.average(squares[known], weights=1 / lasting[known])) if self.cohort.step < self.horizon else np.nan
        )

    def scores(self) -> dict[str, object]:
        names, errors = (self.cohort.step, self.information.value, self.left_out.value), self.errors
        scores = (_mean(errors), float(np.median(errors)), self.brier, self.coverage, self.width)
        counts = (len(self.cohort.past), int(self.cohort.flipped.sum()), self.horizon)
        return dict(zip(COLUMNS, (*names, *scores, *counts), strict=True))


class Backtest:
    """Forecasts of one experiment's main runs. It computes nothing until it is asked, and nothing twice.

    Args:
        evidence: A study's main experiment, or one of its `parts`. Its `forecast` may set the landmarks, the horizon
            and the step of the loss that stands for the flip.

    Example:
        >>> Backtest(evidence).table().query("left_out == 'seeds'")  # doctest: +SKIP
    """

    def __init__(self, evidence: Evidence) -> None:
        self.evidence, self.horizon, self.landmarks = evidence, horizon_of(evidence), landmarks_of(evidence)
        self._trials: dict[tuple[object, ...], Trial] = {}

    @cached_property
    def cohorts(self) -> dict[int, Cohort]:
        """By landmark, for those at which enough runs have yet to flip."""
        if len(self.evidence.main) < FEWEST_RUNS or not self.landmarks or only_the_quick(self.evidence):
            return {}
        past, found = past_runs(self.evidence, self.landmarks[-1]), {}
        for step in self.landmarks:
            if enough(waiting := [run for run in past if run.waiting(step)]):
                found[step] = Cohort(step, waiting, Readings.of([run.curves.until(step) for run in waiting]))
        return found

    def trial(self, step: int, information: InformationSet, left_out: LeftOut = LeftOut.SEEDS) -> Trial:
        if (key := (step, information, left_out)) not in self._trials:
            planned = planned_steps(self.evidence)
            self._trials[key] = Trial.of(self.cohorts[step], information, left_out, self.horizon, planned)
        return self._trials[key]

    @cached_property
    def sets(self) -> list[InformationSet]:
        """All but the sets of internals that would have none."""
        measured = {each.information for cohort in self.cohorts.values() for each in cohort.readings.measures}
        lacking = {InformationSet.UNLABELLED} - measured
        lacking |= {InformationSet.INTERNALS} - measured if lacking else set()
        return [each for each in InformationSet if each not in lacking]

    def steps(self, left_out: LeftOut) -> list[int]:
        """The landmarks that can be scored in this way."""
        fewest = FEWEST_SETTINGS if left_out is LeftOut.SETTINGS else 1
        return [step for step, each in self.cohorts.items() if len(set(each.setting[each.flipped])) >= fewest]

    def trials(self) -> list[Trial]:
        return [self.trial(step, each, way) for way in LeftOut for step in self.steps(way) for each in self.sets]

    def table(self) -> pd.DataFrame:
        """A row for each landmark and information set, with seeds left out; then the same with settings left out."""
        return pd.DataFrame([trial.scores() for trial in self.trials()], columns=COLUMNS)

    @property
    def shortfall(self) -> str | None:
        """Why the table is empty, if it is."""
        if self.cohorts:
            return None
        if biased := only_the_quick(self.evidence):
            return biased
        need = f"A backtest needs {FEWEST_RUNS} runs that have not flipped at a landmark, of which {FEWEST_FLIPS} flip "
        need += "later, in three seeds or more."
        past = past_runs(self.evidence, 0)
        have = f"Here {sum(run.flipped for run in past)} of {count(len(past), 'finished run')} flip"
        if len(past) < FEWEST_RUNS or not self.landmarks:
            return f"{need} {have}."
        waiting = sum(run.waiting(self.landmarks[0]) for run in past)
        return f"{need} {have}, and {waiting} had not at step {self.landmarks[0]:,}, the first landmark."
