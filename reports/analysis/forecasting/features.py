"""From runs' settings and curves to the numbers that a forecaster chooses among. Nothing here sees an outcome."""

from collections import Counter
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import ndtri
from scipy.stats import rankdata

from .curves import Curves, Measure

GRID = np.linspace(0, 1, 9)  # shares of a curve's latest step, at which it is read
SUMMARIES = np.array(
    [
        [0, 0, 0, 0, 0, 0, 0, 0, 1],  # the level now
        [0, 0, 0, 0, 0, 0, 1 / 3, 1 / 3, 1 / 3],  # the same with less noise
        [0, 0, 0, 1 / 3, 1 / 3, 1 / 3, 0, 0, 0],  # the level halfway
        [0, 0, 0, 0, -0.4, -0.2, 0, 0.2, 0.4],  # the trend since then
        [-1, 0, 0, 0, 0, 0, 0, 0, 1],  # the change since the start
    ]
)
SUMMARY_PRIOR = np.array([0.4, 0.2, 0.1, 0.2, 0.1])
THEMES = 30
SHARED = 0.9  # of the runs must have a curve, and the rest get their median
OWN_EFFECT = 0.05  # the variance of a setting's own effect, beside 1 for a trend and 1 for a smooth departure from it


def is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and bool(np.isfinite(float(value)))


def setting_name(settings: Mapping[str, Any], keys: Sequence[str]) -> str:
    """Equal where these settings are."""
    return repr([float(value) if is_number(value) else value for value in map(settings.get, keys)])  # type: ignore[arg-type]


def varied_keys(settings: Sequence[Mapping[str, Any]]) -> list[str]:
    keys = sorted({key for each in settings for key in each})
    return [key for key in keys if len({setting_name(each, [key]) for each in settings}) > 1]


def setting_features(settings: Sequence[Mapping[str, Any]]) -> np.ndarray:
    """A row for each of these distinct settings. A ridge regression on them is a Gaussian process over settings.

    Numbers that are never negative, such as a learning rate, enter by their logarithm.
    """
    columns = []
    for key in varied_keys(settings):
        values = [each.get(key) for each in settings]
        if all(map(is_number, values)):
            x = np.array(values, float)
            x = x if x.min() < 0 else np.log(np.maximum(x, x[x > 0].min() / 3))
            columns.append((x - x.mean())[:, None] / x.std())
        else:
            names = np.array(list(map(repr, values)))
            columns.append(names[:, None] == np.unique(names))
    if not columns:
        return np.zeros((len(settings), 0))
    points = np.column_stack(columns) / np.sqrt(len(columns))
    kernel = points @ points.T + np.exp(-cdist(points, points) / 2) + OWN_EFFECT * np.eye(len(points))
    return np.linalg.cholesky(kernel)


class Readings(NamedTuple):
    """Some runs' curves up to a step, each read on the same grid."""

    measures: Sequence[Measure]
    latest: np.ndarray
    """For each measure, the last step at which most runs had measured it."""
    values: np.ndarray
    """By run, place on the grid and measure."""

    @classmethod
    def of(cls, curves: Sequence[Curves]) -> "Readings":
        """The curves, which have the same columns, must already be cut at the step."""
        last = np.array([each.latest() for each in curves])
        latest = np.sort(last, 0)[(len(last) - 1) // 2]
        values = np.array([each.at(GRID[:, None] * latest) for each in curves])
        return cls(curves[0].measures, latest, values).keep((last >= 0).mean(0) >= SHARED)

    def keep(self, measures: np.ndarray) -> "Readings":
        kept = [each for each, keep in zip(self.measures, measures, strict=True) if keep]
        return Readings(kept, self.latest[measures], self.values[..., measures])


class Candidates(NamedTuple):
    """Standardised columns, with the place of each one's measure, and its prior odds of mattering."""

    values: np.ndarray
    measure: np.ndarray
    odds: np.ndarray

    def keep(self, columns: np.ndarray) -> "Candidates":
        return Candidates(self.values[:, columns], self.measure[columns], self.odds[columns])

    def themes(self) -> np.ndarray:
        """The first principal components, which keep what many curves show, each too faintly to be chosen."""
        if not len(self.odds):
            return np.zeros((len(self.values), 0))
        variances, axes = np.linalg.eigh((self.values * (self.odds / self.odds.sum())) @ self.values.T)
        return np.asarray(axes * np.sqrt(variances.clip(0)))[:, -THEMES:]


def _tamed(values: np.ndarray) -> np.ndarray:
    """Centred, with outliers drawn in, so that one wild value neither hides a relation nor makes a wild forecast."""
    ordered, tenth = np.sort(values, 0), len(values) // 10
    low, high = ordered[tenth], ordered[-1 - tenth]
    kept = values.clip(2 * low - high, 2 * high - low)
    rounding = high - low <= 1e-9 * np.maximum(np.abs(low), np.abs(high))
    return np.where(rounding, 0, kept - kept.mean(0))


def candidates(readings: Readings, groups: np.ndarray) -> Candidates:
    """Each summary of each curve: as it is, on a logarithmic scale, and by rank. Runs are compared within `groups`.

    Each information set has the same prior odds, which its metrics share equally. So one measure is not drowned by
    another that is taken at a hundred places.
    """
    measures, values = readings.measures, readings.values
    if np.isnan(values).any():
        values = np.where(np.isnan(values), np.nanmedian(values, 0), values)
    n, positive = len(values), (values[:, len(GRID) // 3 :] > 0).all((0, 1))
    plain = (SUMMARIES @ values).reshape(n, -1)
    logs = (SUMMARIES @ np.log(np.where(positive & (values > 0), values, 1))).reshape(n, -1)
    columns = np.zeros((n, 3 * plain.shape[1]))
    for own in (groups == group for group in np.unique(groups)):
        amounts = _tamed(np.column_stack([plain[own], logs[own]]))
        ranks = ndtri((rankdata(plain[own], axis=0) - 0.5) / own.sum()) * amounts[:, : plain.shape[1]].any(0)
        columns[own] = np.column_stack([amounts, ranks])
    spread, measure = columns.std(0), np.tile(np.arange(len(measures)), 3 * len(SUMMARIES))
    usable = spread > 0
    measure, odds = measure[usable], np.tile(SUMMARY_PRIOR.repeat(len(measures)), 3)[usable]
    varying = [measures[place] for place in np.unique(measure)]
    places = Counter((each.information, each.metric) for each in varying)
    metrics = Counter(information for information, _ in places)
    rivals = np.array([places[each.information, each.metric] * metrics[each.information] for each in measures])
    odds = odds / np.bincount(measure, odds)[measure] / rivals[measure] / 2
    return Candidates((columns[:, usable] / spread[usable]).astype(np.float32), measure, odds)
