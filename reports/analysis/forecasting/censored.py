"""Regression of a time that some runs never reach. Of those, all that is known is that it is past their last step."""

from dataclasses import dataclass

import numpy as np
from scipy.special import log_ndtr

MOST_ROUNDS = 500
TOLERANCE = 1e-6
SMALLEST_SCALE = 1e-3
TAIL = np.linspace(0, 8, 17)  # in units of the misses' mean deviation


@dataclass(frozen=True)
class LogNormalFit:
    """log(time) = intercept + features · weights + normal noise of deviation `scale`."""

    intercept: float
    weights: np.ndarray
    scale: float
    expected: np.ndarray
    """Each run's log time, or its mean under this fit where the run never reached the event."""
    variance: np.ndarray

    def log_median(self, features: np.ndarray) -> np.ndarray:
        return self.intercept + features @ self.weights


def fit_censored(
    features: np.ndarray,
    times: np.ndarray,
    reached: np.ndarray,
    penalty: float | np.ndarray = 0.0,
    rounds: int = MOST_ROUNDS,
) -> LogNormalFit:
    """Maximum likelihood by expectation maximisation, with a ridge penalty on the weights, or one on each.

    `times` holds the last step of a run that has not `reached` the event. At least one run must have.
    """
    known, centre = np.log(times), features.mean(0)
    centred = features - centre
    solve = np.linalg.pinv(centred.T @ centred + penalty * np.eye(len(centre))) @ centred.T
    expected, variance, fitted = known, np.zeros(len(known)), np.full(len(known), np.inf)
    for _ in range(rounds):
        weights, before = solve @ expected, fitted
        fitted = expected.mean() + centred @ weights
        scale = max(float(np.sqrt(np.mean((expected - fitted) ** 2 + variance))), SMALLEST_SCALE)
        if reached.all() or np.abs(fitted - before).max() < TOLERANCE:
            break
        # The mean and the variance of a normal that is cut off below the last step.
        z = (known - fitted) / scale
        hazard = np.exp(-(z**2) / 2 - log_ndtr(-z)) / np.sqrt(2 * np.pi)
        expected = np.where(reached, known, fitted + scale * hazard)
        variance = np.where(reached, 0, scale**2 * (1 + z * hazard - hazard**2))
    return LogNormalFit(float(fitted.mean() - centre @ weights), weights, scale, expected, variance)


def kaplan_meier(values: np.ndarray, reached: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The values that were reached, in order, and the share of runs that reach one no greater than each."""
    order = np.lexsort((~reached, values))
    shares = 1 - np.cumprod(1 - reached[order] / np.arange(len(order), 0, -1))
    return values[order][reached[order]], shares[reached[order]]


@dataclass(frozen=True)
class Misses:
    """How much later than forecast runs flip, in log steps, among runs that the forecast was not fitted on."""

    late: np.ndarray
    shares: np.ndarray
    runs: int

    @classmethod
    def of(cls, late: np.ndarray, flipped: np.ndarray) -> "Misses":
        """The run to come counts as one more, so that the k-th miss of n is the quantile k / (n + 1): conformal.

        Past the farthest run on either side, censored or not, what share is left falls off exponentially.
        """
        seen, shares = kaplan_meier(np.append(late, np.inf), np.append(flipped, False))
        if not len(seen):
            seen, shares = np.array([late.max(initial=0)]), np.array([0.5 / (len(late) + 1)])
        scale = max(np.abs(seen - np.median(seen)).mean(), SMALLEST_SCALE)
        knots = np.concatenate([seen[0] - scale * TAIL[::-1], seen, max([*late, seen[-1]]) + scale * TAIL])
        left = np.exp(-TAIL)
        return cls(knots, np.concatenate([shares[0] * left[::-1], shares, 1 - (1 - shares[-1]) * left]), len(late))

    def share_by(self, late: np.ndarray) -> np.ndarray:
        return np.asarray(np.interp(late, self.late, self.shares))

    def unsure(self, probability: np.ndarray) -> np.ndarray:
        """No nearer to 0 or 1 than half a run's share."""
        return probability.clip(0.5 / (self.runs + 1), 1 - 0.5 / (self.runs + 1))

    def quantile(self, share: np.ndarray) -> np.ndarray:
        return np.asarray(np.interp(share, self.shares, self.late))
