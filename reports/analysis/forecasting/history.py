"""Forecasts of a run that has not flipped, from finished runs like it."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property, partial
from typing import Any

import numpy as np

from ....core.flips import flip_step
from ....core.phrases import count, listed
from .. import Evidence
from ..evidence import ACCURACY, LOSS
from .backtest import FEWEST_SETTINGS, horizon_of, only_the_quick
from .cohort import FEWEST_FLIPS, FEWEST_RUNS, Cohort, Forecaster, Past, enough, own_settings, past_runs
from .curves import Curves, InformationSet
from .features import GRID, Readings, is_number, setting_name, varied_keys

FRESH = 0.75  # of the step at which the history last measured a curve; a run's own must reach that far
FAR = 2  # ranges of the history's values, outside that range
MOST_FAR = 0.1  # of the curves of one information set
SMALLEST_RANGE = 0.05  # of all that a curve has spanned so far
FEWEST_SLOWER = 4  # runs of the history that had not flipped either
MISSED = 2  # of a curve's longest gaps so far, after which it has stopped
FOREVER = 2**62


class NoForecast(StrEnum):
    """Why a run gets no number."""

    LITTLE_HISTORY = "too little history"
    UNLIKE_SETTINGS = "settings unlike the history's"
    UNLIKE_CURVES = "curves unlike the history's"
    PAST_BAR = "already past the bar"


@dataclass(frozen=True, eq=False)
class RunSoFar:
    """A run that may be finished, unfinished or live."""

    id: str
    seed: int
    settings: Mapping[str, Any]
    """By keys such as `train.lr`. Leave out those that do not change the training, such as what is measured."""
    curves: Curves
    """From `curves_of`. Whatever lies after `step` is ignored."""
    step: int
    bar: float
    """The held-out accuracy at which it flips."""
    plateaus: Sequence[float] = ()
    """The loss of each plateau in its audit, for a history whose flip is a step of the loss."""


@dataclass(frozen=True)
class FlipForecast:
    """With a `reason`, the four numbers are NaN. A step is infinite if it lies past all that the history shows."""

    run: str
    seed: int
    step: int
    horizon: int
    probability: float = np.nan
    """Of a flip by the horizon."""
    median: float = np.nan
    low: float = np.nan
    high: float = np.nan
    """With `low`, a 90% interval for the step of the flip."""
    history: int = 0
    """How many runs it learnt from."""
    reason: NoForecast | None = None
    note: str = ""
    """The reason as a sentence."""


class _RefusedError(Exception):
    """With a `NoForecast` and its sentence."""


class _Experiment:
    """The main experiment of a history, or one of its parts."""

    def __init__(self, evidence: Evidence, settings: Mapping[str, Mapping[str, Any]] | None) -> None:
        self.evidence, self.horizon = evidence, horizon_of(evidence)
        self.settings = {run.id: own_settings(run) if settings is None else settings[run.id] for run in evidence.main}
        self.varied = varied_keys(list(self.settings.values()))
        self._distinct = list({setting_name(each, self.varied): each for each in self.settings.values()}.values())
        self._last_read: tuple[object, Readings] | None = None

    @cached_property
    def past(self) -> list[Past]:
        varied = {run: {key: own.get(key) for key in self.varied} for run, own in self.settings.items()}
        return past_runs(self.evidence, FOREVER, varied)

    def differences(self, settings: Mapping[str, Any]) -> list[str]:
        """A phrase for each setting that is outside the history's. One that only one side records is let pass."""
        found = [
            f"it has no {key}"
            for key in self.varied
            if all(key in each for each in self._distinct) and key not in settings
        ]
        for key, value in settings.items():
            seen = {setting_name(each, [key]): each[key] for each in self._distinct if key in each}
            if not seen or setting_name(settings, [key]) in seen:
                continue
            values = list(seen.values())
            if len(values) == 1 or not all(map(is_number, [value, *values])):
                found.append(f"its {key} is {value}, not {' or '.join(map(str, values[:4]))}")
            elif not min(values) < value < max(values):
                found.append(f"its {key} is {value}, outside {min(values)} to {max(values)}")
        return found

    def _check_bar(self, run: RunSoFar) -> None:
        level = self.evidence.forecast.get("loss_step")
        if level is not None and level >= len(run.plateaus):
            raise _RefusedError(
                NoForecast.UNLIKE_SETTINGS, f"The history is of step {level} of a loss, which it lacks."
            )
        sign, bar = (1, run.bar) if level is None else (-1, (run.plateaus[level - 1] + run.plateaus[level]) / 2)
        curve = run.curves.until(run.step).curve((ACCURACY if level is None else LOSS).metric)
        if curve is None:
            return
        rising = sign * curve.values
        if rising[-1] > sign * bar or flip_step((curve.steps, rising), sign * bar) is not None:
            raise _RefusedError(NoForecast.PAST_BAR, "It has already crossed its bar.")

    def _others(self, run: RunSoFar) -> list[Past]:
        return [each for each in self.past if each.seed != run.seed and each.id != run.id]

    def _check_lasted(self, run: RunSoFar) -> None:
        """Runs of other settings cannot vouch for it by never flipping, nor once it has outlasted all of its own."""
        own, others = setting_name(run.settings, self.varied), self._others(run)
        alike = {each for each in others if setting_name(each.settings, self.varied) == own}
        slower = {each for each in others if each.time >= run.step and (each.flipped or each in alike)}
        if len(slower) < FEWEST_SLOWER or (len(alike) >= FEWEST_SLOWER and not alike & slower):
            some = f"Only {count(len(slower), 'run')}" if slower & alike or (slower and not alike) else "No run"
            note = f"{some} like it in the history went on to step {run.step:,} without a flip."
            raise _RefusedError(NoForecast.LITTLE_HISTORY, note)

    def _waiting(self, run: RunSoFar) -> tuple[int, list[Past]]:
        """The latest step that the run has measured and at which enough others had not flipped, with those."""
        if biased := only_the_quick(self.evidence):
            raise _RefusedError(NoForecast.LITTLE_HISTORY, biased)
        if not enough(others := self._others(run)):
            have = f"{count(len(others), 'run')} of other seeds, of which {sum(each.flipped for each in others)} flip"
            need = f"a forecast needs {FEWEST_RUNS}, of which {FEWEST_FLIPS} flip, in three seeds or more"
            raise _RefusedError(NoForecast.LITTLE_HISTORY, f"The history has {have}; {need}.")
        steps = [0, *run.curves.until(run.step).steps.tolist()]
        lasted = bisect_left(steps, True, key=lambda step: not enough([each for each in others if each.time > step]))
        for step in reversed(steps[:lasted]):
            if enough(waiting := [each for each in others if each.waiting(step)]):
                return step, waiting
        raise _RefusedError(NoForecast.LITTLE_HISTORY, "Too many of the history's runs start above their bar.")

    def _readings(self, step: int, waiting: Sequence[Past], run: RunSoFar) -> Readings:
        """Of the curves that both have, with the run's last."""
        key = step, [each.id for each in waiting]
        if self._last_read is None or self._last_read[0] != key:
            self._last_read = key, Readings.of([each.curves.until(step) for each in waiting])
        known = self._last_read[1]
        own = run.curves.until(step).of(known.measures)
        _check_none_stopped(own, known)
        values = np.concatenate([known.values, own.at(GRID[:, None] * known.latest)[None]])
        return known._replace(values=values).keep(own.latest() >= FRESH * known.latest)

    def forecast(self, run: RunSoFar, horizon: int, is_asked: bool) -> FlipForecast:
        if differences := self.differences(run.settings):
            raise _RefusedError(NoForecast.UNLIKE_SETTINGS, f"It is unlike the history: {listed(differences[:3])}.")
        self._check_bar(run)
        step, waiting = self._waiting(run)
        cohort = Cohort(step, waiting, self._readings(step, waiting, run), [run.settings])
        alike = cohort.setting[:-1] == cohort.setting[-1]
        new_setting = len(set(cohort.seeds[alike])) < 2
        if new_setting and len(set(cohort.setting[:-1][cohort.flipped])) < FEWEST_SETTINGS:
            self._refuse_new_setting(run, step)
        _check_curves(cohort.readings, alike if alike.sum() >= FEWEST_RUNS else np.ones_like(alike))
        self._check_lasted(run)
        forecaster = Forecaster(cohort, InformationSet.INTERNALS, new_setting)
        predict = partial(forecaster.predict, np.array([len(waiting)]), passed=run.step if run.step > step else None)
        made = predict(horizon)
        # An interval without an end reaches past the history, which cannot say what happens there.
        end = int(cohort.times[alike if made.barren[0] else slice(None)].max())
        if np.isinf(made.high[0]) and horizon > max(end, run.step):
            if is_asked or end <= run.step:
                note = f"Runs like it in the history end without a flip by step {end:,}, before the horizon."
                raise _RefusedError(NoForecast.LITTLE_HISTORY, note)
            made = predict(horizon := end)
        probability, median, low, high = (float(each[0]) for each in made[:4])
        probability *= horizon > run.step
        return FlipForecast(run.id, run.seed, run.step, horizon, probability, median, low, high, len(waiting))

    def _refuse_new_setting(self, run: RunSoFar, step: int) -> None:
        own = setting_name(run.settings, self.varied)
        if any(setting_name(each, self.varied) == own for each in self._distinct):
            note = f"Fewer than two other seeds with its settings had not flipped by step {step:,}."
            raise _RefusedError(NoForecast.LITTLE_HISTORY, note)
        note = f"No run of the history has its {listed(self.varied)}, and a forecast for new settings needs "
        raise _RefusedError(NoForecast.UNLIKE_SETTINGS, f"{note}{FEWEST_SETTINGS} others that flip.")


def _check_none_stopped(own: Curves, known: Readings) -> None:
    """A loss that has turned to NaN must not pass for one that was never measured."""
    for place in np.flatnonzero(own.latest() < FRESH * known.latest).tolist():
        steps, measure = own.steps[~np.isnan(own.values[:, place])], known.measures[place]
        is_output = InformationSet.OUTPUTS.includes(measure.information)
        if is_output and len(steps) > 1 and own.steps[-1] - steps[-1] > MISSED * np.diff(steps).max():
            note = f"Its {measure} has no number after step {steps[-1]:,}, as if it had diverged."
            raise _RefusedError(NoForecast.UNLIKE_CURVES, note)


def _check_curves(readings: Readings, peers: np.ndarray) -> None:
    known, own = readings.values[:-1][peers], readings.values[-1, -1]
    low, high = np.fmin.reduce(known[:, -1]), np.fmax.reduce(known[:, -1])
    spanned = np.fmax.reduce(known, (0, 1)) - np.fmin.reduce(known, (0, 1))
    room = FAR * np.maximum(high - low, SMALLEST_RANGE * np.maximum(spanned, np.abs(high)))
    far = ((own < low - room) | (own > high + room)) & (room > 0)
    for information in InformationSet:
        among = np.array([each.information is information for each in readings.measures], bool)
        if (far & among).sum() > MOST_FAR * among.sum():
            first = int(np.argmax(far & among))
            note = f"Its {readings.measures[first]} is {own[first]:.3g} at step {readings.latest[first]:,}, where the "
            raise _RefusedError(NoForecast.UNLIKE_CURVES, f"{note}history has {low[first]:.3g} to {high[first]:.3g}.")


class History:
    """Finished runs to forecast others from. Build it once, and ask it at any step.

    Args:
        evidence: Of the finished runs. Where it has parts, a run is forecast from the one that is most like it.
        settings: All of each run's settings, by its id and under the keys of `RunSoFar.settings`. By default, those
            of its task and its model, and its place in the sweep.

    Example:
        >>> history, curves = History(evidence), curves_of(rows, declared)["mine"]  # doctest: +SKIP
        >>> history.forecast(RunSoFar("mine", 7, {"train.lr": 0.003}, curves, step=500, bar=0.58))  # doctest: +SKIP
    """

    def __init__(self, evidence: Evidence, settings: Mapping[str, Mapping[str, Any]] | None = None) -> None:
        experiments = [each for each in evidence.experiments if each.main] or [evidence]
        self._experiments = [_Experiment(each, settings) for each in experiments]

    def forecast(self, run: RunSoFar, horizon: int | None = None, usual: int | None = None) -> FlipForecast:
        """From the history's other seeds, and from every curve that both they and the run have.

        Args:
            run: What is known of the run.
            horizon: The step of "flips by the horizon". By default the history's own, or its planned training.
            usual: Another default. Unlike a `horizon`, a default is lowered to the last step that the history shows.

        Example:
            >>> history.forecast(run, horizon=2000).probability  # doctest: +SKIP
        """
        nearest = min(self._experiments, key=lambda each: len(each.differences(run.settings)))
        is_asked, horizon = bool(horizon), horizon or usual or nearest.horizon
        try:
            return nearest.forecast(run, horizon, is_asked)
        except _RefusedError as refusal:
            return FlipForecast(run.id, run.seed, run.step, horizon, reason=refusal.args[0], note=refusal.args[1])
