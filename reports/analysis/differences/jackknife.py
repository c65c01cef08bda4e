"""An interval for any difference between two groups of runs, from leaving out one seed at a time."""

from collections.abc import Callable

import numpy as np
from scipy import stats

from ..estimates import Estimate
from ..statistics import LEVEL, over_seeds

Statistic = Callable[[np.ndarray], float]
"""Of the runs that a mask keeps. NaN where they do not determine it."""


def _influence(statistic: Statistic, seeds: np.ndarray, among: np.ndarray) -> dict[int, float]:
    """Each seed's pull on the statistic. For a mean, that is the seed's own distance from it."""
    own = np.unique(seeds[among])
    without = np.array([statistic(~(among & (seeds == seed))) for seed in own])
    return dict(zip(own.tolist(), (len(own) - 1) * (without.mean() - without), strict=True))


def jackknife(statistic: Statistic, seeds: np.ndarray, second: np.ndarray, *, paired: bool) -> Estimate:
    """For a difference of means, this is exactly the paired t-interval, or Welch's.

    `second` marks the runs of the second group. The estimate is empty if it rests on one seed of several.
    """
    everything = np.ones(len(seeds), dtype=bool)
    if np.isnan(whole := statistic(everything)):
        return over_seeds([])
    groups = [everything] if paired else [~second, second]
    if any(len(set(seeds[group])) == 1 for group in (~second, second)):
        return Estimate({int(seeds[0]): whole}, whole, None, LEVEL)
    pulls = [_influence(statistic, seeds, group) for group in groups]
    if any(np.isnan([*each.values()]).any() for each in pulls):
        return over_seeds([])
    variances = np.array([np.var([*each.values()], ddof=1) / len(each) for each in pulls])
    half = 0.0
    if total := variances.sum():
        freedom = 1 / sum((own / total) ** 2 / (len(each) - 1) for own, each in zip(variances, pulls, strict=True))
        half = float(stats.t.ppf((1 + LEVEL) / 2, freedom) * total**0.5)
    per_seed = {seed: whole + float(pull) for seed, pull in min(pulls, key=len).items()}
    return Estimate(per_seed, whole, (whole - half, whole + half), LEVEL)
