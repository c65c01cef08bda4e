"""The forecaster: log flip steps from the settings, and from the few candidates that the runs give evidence for."""

from typing import NamedTuple

import numpy as np

from .censored import fit_censored

PENALTIES = np.geomspace(1e-3, 1e3, 13)
MOST_EFFECTS = 4
ROUNDS = 12  # of expectation maximisation, whose last digits do not matter here


class Fit(NamedTuple):
    intercept: float
    of_settings: np.ndarray
    of_candidates: np.ndarray
    inclusion: np.ndarray
    """For each candidate, the probability that it is one of the effects."""

    def log_steps(self, settings: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        return self.intercept + settings @ self.of_settings + candidates @ self.of_candidates


class _Ridge:
    """On the settings' features, with the penalty that makes the targets likeliest."""

    def __init__(self, features: np.ndarray) -> None:
        self.centre = features.mean(0)
        self._left, self._sizes, self._right = np.linalg.svd(features - self.centre, full_matrices=False)

    def penalty(self, targets: np.ndarray) -> float:
        if not self._sizes.size:
            return 1.0
        kept = PENALTIES[:, None] / (PENALTIES[:, None] + self._sizes**2)
        left_over = len(targets) * targets.var() - (1 - kept) @ (self._left.T @ (targets - targets.mean())) ** 2
        return float(PENALTIES[np.argmin((len(targets) - 1) * np.log(left_over.clip(1e-12)) - np.log(kept).sum(1))])

    def weights(self, targets: np.ndarray) -> np.ndarray:
        gains = self._sizes / (self._sizes**2 + self.penalty(targets))
        return np.asarray(self._right.T @ (gains * (self._left.T @ (targets - targets.mean()))))

    def whitened(self, columns: np.ndarray, penalty: float) -> np.ndarray:
        """Without what the settings may explain, so that plain least squares on the result allows for them."""
        centred = columns - columns.mean(0)
        if not self._sizes.size:
            return np.asarray(centred)
        removed = self._left * (1 - np.sqrt(penalty / (penalty + self._sizes**2)))
        return np.asarray(centred - removed.astype(columns.dtype) @ (self._left.T.astype(columns.dtype) @ centred))


def _effects(x: np.ndarray, y: np.ndarray, odds: np.ndarray, unseen: float = 0) -> tuple[np.ndarray, np.ndarray]:
    """Forward selection that averages where it cannot choose: each effect's weights, and each column's inclusion.

    An effect is the mean of the regressions on every single column and on none, weighted by their posterior
    probabilities under Zellner's prior. `unseen` is the targets' squared error that censoring hides.
    """
    n, y = len(y), y.astype(x.dtype)
    left = np.einsum("ij,ij->j", x, x)  # of each column's square, beside the effects so far
    least, inclusion = 1e-3 * left + 1e-9, np.zeros(len(odds))
    effects, basis = [], list[tuple[np.ndarray, np.ndarray]]()
    for taken in range(min(MOST_EFFECTS, n // 6) * bool(len(odds))):
        products, freedom = y @ x, n - 1 - taken
        slopes = products / np.maximum(left, least) * (left > least)
        unexplained = (1 - slopes * products / (y @ y + unseen + 1e-12)).clip(0).astype(float)
        support = np.log(odds) + (freedom - 1) / 2 * np.log1p(n) - freedom / 2 * np.log1p(n * unexplained)
        shares = np.exp(support - (top := max(support.max(), 0)))
        shares /= shares.sum() + np.exp(-top)
        weights = own = (shares * slopes).astype(x.dtype)
        for earlier, overlaps in basis:
            weights = weights - (overlaps @ own) * earlier
        effects.append(weights)
        inclusion += shares
        effect = x @ weights
        if shares.sum() < 0.5 or (size := effect @ effect) < 1e-12:
            break
        overlaps = effect @ x / size
        basis.append((weights, overlaps))
        y, left = y - (y @ effect / size) * effect, left - size * overlaps**2
    return np.array(effects, x.dtype).reshape(len(effects), len(odds)), inclusion.clip(max=1)


def fit(settings: np.ndarray, x: np.ndarray, odds: np.ndarray, times: np.ndarray, flipped: np.ndarray) -> Fit:
    """`x` has a column for each candidate. `times` holds the last step of a run that has not `flipped`."""
    ridge, y, unseen = _Ridge(settings), np.log(times), 0.0
    penalty = ridge.penalty(y)
    white = ridge.whitened(x, penalty)
    effects, inclusion = _effects(white, ridge.whitened(y, penalty), odds)
    if not flipped.all():
        # The effects that are sure say where the censored runs would have flipped, and the choice is made again.
        sure = x @ effects[: int(inclusion.sum() + 0.5)].T
        penalties = np.repeat([ridge.penalty(y - sure.sum(1)), 0], [settings.shape[1], sure.shape[1]])
        filled = fit_censored(np.column_stack([settings, sure]), times, flipped, penalties, ROUNDS)
        y, unseen = filled.expected, float(filled.variance.sum())
        effects, inclusion = _effects(white, ridge.whitened(y, penalty), odds, unseen)
    of_candidates = effects.sum(0)
    rest = y - x @ of_candidates
    of_settings = ridge.weights(rest)
    return Fit(float(rest.mean() - ridge.centre @ of_settings), of_settings, of_candidates, inclusion)
