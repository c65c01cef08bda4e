"""Regression of a time that some runs never reach. Of those, all that is known is that it is past their last step."""

from dataclasses import dataclass

import numpy as np
from scipy.special import log_ndtr

MOST_ROUNDS = 500
TOLERANCE = 1e-6
SMALLEST_SCALE = 1e-3


@dataclass(frozen=True)
class LogNormalFit:
    """log(time) = intercept + features · weights + normal noise of deviation `scale`."""

    intercept: float
    weights: np.ndarray
    scale: float

    def log_median(self, features: np.ndarray) -> np.ndarray:
        return self.intercept + features @ self.weights


def fit_censored(features: np.ndarray, times: np.ndarray, reached: np.ndarray, penalty: float = 0.0) -> LogNormalFit:
    """Maximum likelihood by expectation maximisation, with a ridge penalty on the weights.

    `times` holds the last step of a run that has not `reached` the event. At least one run must have.
    """
    known, centre = np.log(times), features.mean(0)
    centred = features - centre
    solve = np.linalg.pinv(centred.T @ centred + penalty * np.eye(len(centre))) @ centred.T
    expected, variance, fitted = known, np.zeros(len(known)), np.full(len(known), np.inf)
    for _ in range(MOST_ROUNDS):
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
    return LogNormalFit(float(fitted.mean() - centre @ weights), weights, scale)
