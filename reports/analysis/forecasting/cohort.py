"""The runs that have not flipped at a step, and forecasts of some of them from the outcomes of the others."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ....core.flips import flip_step
from .. import Evidence, RunEvidence
from ..races.flips import event
from .censored import Misses
from .curves import NO_CURVES, Curves, InformationSet, curves_of
from .features import Candidates, Readings, candidates, setting_features, setting_name, varied_keys
from .regression import Fit, Inputs, fit

FOLDS = 8
LEVEL = 0.9
FEWEST_RUNS = 20  # a 90% interval needs 19 misses
FEWEST_FLIPS = 8
FEWEST_SEEDS = 3  # in which runs flip
MOST_GONE = 0.95  # the share of its forecast that a run can be said to have outlasted
FEWEST_BARREN = 4  # runs of a setting, none of which flips, to say that it does not
FEWEST_ALIKE = 12  # runs in a typical setting, for curves to be compared within each


@dataclass(frozen=True, eq=False)
class Past:
    """A finished run. `time` is its flip, or else the last step at which it was seen below its bar."""

    id: str
    seed: int
    settings: Mapping[str, Any]
    curves: Curves
    time: float
    flipped: bool
    above: tuple[np.ndarray, np.ndarray]
    """Its steps, and whether it was above its bar at each."""

    def waiting(self, step: int) -> bool:
        """Whether it had yet to flip then, and looked so."""
        steps, above = self.above
        return self.time > step and not above[: np.searchsorted(steps, step, "right")][-1:].any()


def own_settings(run: RunEvidence) -> dict[str, Any]:
    tables = {"task": run.task, "model": run.model}
    return {f"{table}.{key}": value for table, own in tables.items() for key, value in own.items()} | dict(run.point)


def past_runs(evidence: Evidence, until: int, settings: Mapping[str, Mapping[str, Any]] | None = None) -> list[Past]:
    """The main runs, with what they knew by a step. Their settings are by id; by default, their place in the sweep."""
    curves, found = curves_of(evidence.until(until).measurements, evidence.declared), []
    nothing = NO_CURVES.of(next(iter(curves.values()), NO_CURVES).measures)
    for run in evidence.main:
        (steps, values), bar = event(evidence, run, evidence.forecast.get("loss_step"))
        flip, planned = flip_step((steps, values), bar), ~np.isin(steps, run.added_steps)
        time = steps[values <= bar].max(initial=0) if flip is None else flip
        own, above = run.point if settings is None else settings[run.id], (steps[planned], values[planned] > bar)
        found.append(Past(run.id, run.seed, own, curves.get(run.id, nothing), float(time), flip is not None, above))
    return found


def enough(runs: Sequence[Past]) -> bool:
    """To fit a forecaster without any two folds of seeds, and to give it an interval."""
    seeds = [run.seed for run in runs if run.flipped]
    return len(runs) >= FEWEST_RUNS and len(seeds) >= FEWEST_FLIPS and len(set(seeds)) >= FEWEST_SEEDS


def folds_of(groups: np.ndarray) -> np.ndarray:
    return np.asarray(np.unique(groups, return_inverse=True)[1] % FOLDS)


class Predictions(NamedTuple):
    """For each of some runs. A step is infinite if it lies past all that the history shows."""

    probability: np.ndarray
    median: np.ndarray
    low: np.ndarray
    high: np.ndarray
    barren: np.ndarray
    """Whether the history shows that its setting does not flip."""


class Cohort:
    """What was known of some runs at a step. Those after the `past` ones, if any, have no outcome yet."""

    def __init__(
        self, step: int, past: Sequence[Past], readings: Readings, further: Sequence[Mapping[str, Any]] = ()
    ) -> None:
        self.step, self.past, self.readings = step, past, readings
        self.times, self.flipped = np.array([run.time for run in past]), np.array([run.flipped for run in past])
        self.seeds = np.array([run.seed for run in past])
        settings = [*(run.settings for run in past), *further]
        keys = varied_keys(settings[: len(past)])
        names = [setting_name(each, keys) for each in settings]
        _, firsts, self.setting = np.unique(names, return_index=True, return_inverse=True)
        distinct = [{key: settings[first].get(key) for key in keys} for first in firsts]
        self.setting_features = setting_features(distinct)[self.setting]

    @cached_property
    def _pooled(self) -> Candidates:
        return candidates(self.readings, np.zeros_like(self.setting))

    @cached_property
    def _within_settings(self) -> Candidates:
        alike = self.setting.max() > 0 and np.median(np.bincount(self.setting)) >= FEWEST_ALIKE
        return candidates(self.readings, self.setting) if alike else self._pooled

    def candidates(self, information: InformationSet, new_settings: bool) -> Candidates:
        every = self._pooled if new_settings else self._within_settings
        allowed = np.array([information.includes(each.information) for each in self.readings.measures], bool)
        return every.keep(allowed[every.measure])


class Forecaster:
    """For one information set. The folds leave out whole seeds, or whole settings if it is for `new_settings`."""

    def __init__(self, cohort: Cohort, information: InformationSet, new_settings: bool = False) -> None:
        self.cohort, self.candidates = cohort, cohort.candidates(information, new_settings)
        blind = information is InformationSet.TIME
        settings, self._setting = cohort.setting_features[:, : 0 if blind else None], cohort.setting * (not blind)
        self._inputs = Inputs(settings, self.candidates.themes(), self.candidates.values)
        self.folds = folds_of(cohort.setting[: len(cohort.past)] if new_settings else cohort.seeds)
        self._fits: dict[frozenset[int], tuple[Fit | None, np.ndarray, np.ndarray]] = {}

    def fitted(self, *without: int) -> tuple[Fit | None, np.ndarray, np.ndarray]:
        """The fit on all other folds, every run's log step by it, and whether the run's setting never flips there."""
        if (key := frozenset(without)) not in self._fits:
            cohort, setting = self.cohort, self._setting
            rows, size = np.flatnonzero((self.folds[:, None] != without).all(1)), setting.max() + 1
            runs, flips = (np.bincount(setting[rows], each, size) for each in (None, cohort.flipped[rows]))
            barren = ((runs >= FEWEST_BARREN) & (flips == 0))[setting]
            found, log_steps = None, np.full(len(setting), np.log(cohort.times[rows].max(initial=cohort.step + 1)))
            rows = rows[~barren[rows]]
            if cohort.flipped[rows].any():
                outcomes = cohort.seeds[rows], cohort.times[rows], cohort.flipped[rows]
                found = fit(self._inputs.of(rows), self.candidates.odds, *outcomes)
                log_steps = found.log_steps(self._inputs)
            self._fits[key] = found, log_steps, barren
        return self._fits[key]

    def misses(self, *without: int) -> Misses:
        """Of each other fold in turn, by a fit that has seen neither it nor these."""
        late, counted = np.log(self.cohort.times), np.zeros(len(self.folds), bool)
        for fold in set(self.folds.tolist()) - set(without):
            _, log_steps, barren = self.fitted(fold, *without)
            own = np.flatnonzero(self.folds == fold)
            late[own] -= log_steps[own]
            counted[own] = ~barren[own]
        return Misses.of(late[counted], self.cohort.flipped[counted])

    def predict(self, rows: np.ndarray, horizon: int, *without: int, passed: int | None = None) -> Predictions:
        """Without the outcomes of these folds. `passed` is a later step by which the runs have still not flipped."""
        (_, log_steps, barren), misses, cohort = self.fitted(*without), self.misses(*without), self.cohort
        log_steps, barren, now = log_steps[rows], barren[rows], passed or cohort.step
        # A run that is overdue may flip at once, but its interval must not shrink to this very step.
        log_steps = log_steps.clip(np.log(max(now, 1)) - misses.quantile(np.array(MOST_GONE if passed else 0.5)))
        gone = misses.share_by(np.log(passed) - log_steps).clip(max=MOST_GONE) if passed else np.zeros(len(rows))
        known = (self.folds[:, None] != without).all(1)
        longest = np.flatnonzero(known)[np.argmax(cohort.times[known])]
        # If the longest run had not flipped, nothing shows that a later flip ever comes.
        end = np.inf if cohort.flipped[longest] else max(cohort.times[longest], now)
        probability = misses.unsure((misses.share_by(np.log(min(horizon, end)) - log_steps) - gone) / (1 - gone))
        # Where it has outlasted most of the misses, the few that are left show the tails poorly, so it reaches farther.
        tail = (1 - LEVEL) / 2 * np.where(gone > 0, ((1 - gone) * misses.runs / FEWEST_RUNS).clip(max=1), 1)
        shares = gone + (1 - gone) * np.array([np.full(len(rows), 0.5), tail, 1 - tail])
        median, low, high = np.exp(log_steps + misses.quantile(shares)).clip(now)
        median, high = (np.where(barren | (each > end), np.inf, each) for each in (median, high))
        low = low.clip(max=end)
        for place in np.flatnonzero(barren):
            ends = cohort.times[known & (self._setting[: len(known)] == self._setting[rows[place]])]
            # Jeffreys' estimate, from the runs that lasted until the horizon.
            probability[place], low[place] = 0.5 / ((ends >= horizon).sum() + 1), max(np.median(ends), now)
        return Predictions(probability, median, low, high, barren)
