"""Estimates over seeds, the unit of replication, and the two rank statistics."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy import stats

LEVEL = 0.95
FEWEST_SEEDS = 3
WORST_FIRST = ("refuted", "inconclusive", "supported")


@dataclass(frozen=True)
class Estimate:
    """The mean of the seeds' means. It has an interval from two seeds on, and can decide from three."""

    per_seed: dict[int, float]
    mean: float | None
    interval: tuple[float, float] | None
    level: float

    @property
    def seeds(self) -> int:
        return len(self.per_seed)

    def above(self, threshold: float) -> bool:
        return self.seeds >= FEWEST_SEEDS and self.interval is not None and self.interval[0] > threshold

    def below(self, threshold: float) -> bool:
        return self.seeds >= FEWEST_SEEDS and self.interval is not None and self.interval[1] < threshold


def bonferroni(n_tests: int) -> float:
    """The level of each interval, so that all of them hold together at `LEVEL`."""
    return 1 - (1 - LEVEL) / n_tests


def half_width(deviation: np.ndarray, n: np.ndarray | int, level: float = LEVEL) -> np.ndarray:
    """Of the t-interval for the mean of `n` values with this sample deviation. NaN for a single value."""
    return stats.t.ppf((1 + level) / 2, n - 1) * deviation / n**0.5


def over_seeds(values: Iterable[tuple[int, float]], level: float = LEVEL) -> Estimate:
    """Average (seed, value) pairs within each seed, then take a t-interval over the seeds."""
    groups = defaultdict(list)
    for seed, value in values:
        groups[seed].append(value)
    per_seed = {seed: float(np.mean(group)) for seed, group in sorted(groups.items())}
    if not per_seed:
        return Estimate({}, None, None, level)
    means = np.array(list(per_seed.values()))
    mean = float(means.mean())
    if len(means) == 1:
        return Estimate(per_seed, mean, None, level)
    half = float(half_width(means.std(ddof=1), len(means), level))
    return Estimate(per_seed, mean, (mean - half, mean + half), level)


def exceeds(estimate: Estimate, threshold: float = 0.0) -> str:
    """The verdict on the claim that a quantity is greater than `threshold`. An exact tie refutes it."""
    threshold += 1e-9
    return "supported" if estimate.above(threshold) else "refuted" if estimate.below(threshold) else "inconclusive"


def stays_under(estimate: Estimate, threshold: float) -> str:
    opposite = {"supported": "refuted", "refuted": "supported", "inconclusive": "inconclusive"}
    return opposite[exceeds(estimate, threshold)]


def within(estimate: Estimate, low: float, high: float) -> str:
    """The verdict on the claim that a quantity lies between two bounds."""
    return min(exceeds(estimate, low), stays_under(estimate, high), key=WORST_FIRST.index)


def auroc(scores: np.ndarray, positive: np.ndarray) -> float:
    """The chance that a positive example outscores a negative one, with ties as half. 0.5 is no skill."""
    negatives = np.sort(scores[~positive])
    beaten = sum(np.searchsorted(negatives, scores[positive], side).mean() for side in ("left", "right"))
    return float(beaten) / 2 / len(negatives)


def spearman(predictor: np.ndarray, outcome: np.ndarray) -> float:
    """Rank correlation; 0 for a constant, which ranks nothing."""
    if len(set(predictor)) == 1 or len(set(outcome)) == 1:
        return 0.0
    return float(stats.spearmanr(predictor, outcome).statistic)
