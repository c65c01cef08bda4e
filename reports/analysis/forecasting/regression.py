"""The forecaster: log flip steps from the settings, the curves' themes, and a few single candidates."""

from functools import partial
from typing import NamedTuple

import numpy as np

from .censored import fit_censored

PENALTIES = np.geomspace(1e-3, 1e3, 13)
MOST_EFFECTS = 4
ROUNDS = 12  # of expectation maximisation, whose last digits do not matter here


class Inputs(NamedTuple):
    """Three tables with a row for each run; or the weights of their columns."""

    settings: np.ndarray
    themes: np.ndarray
    candidates: np.ndarray

    def of(self, runs: np.ndarray) -> "Inputs":
        return Inputs(*(table[runs] for table in self))


class Fit(NamedTuple):
    intercept: float
    weights: Inputs
    inclusion: np.ndarray
    """For each candidate, the probability that it is one of the effects."""

    def log_steps(self, inputs: Inputs) -> np.ndarray:
        return np.asarray(self.intercept + sum(map(np.matmul, inputs, self.weights)))


class _Ridge:
    """A ridge regression, with the penalty that makes the targets likeliest."""

    def __init__(self, features: np.ndarray, worth: float = 1.0) -> None:
        self._worth = worth
        self._left, self._sizes, self._right = np.linalg.svd(features - features.mean(0), full_matrices=False)

    def penalty(self, targets: np.ndarray) -> float:
        if not self._sizes.size:
            return 1.0
        kept = PENALTIES[:, None] / (PENALTIES[:, None] + self._sizes**2)
        left_over = len(targets) * targets.var() - (1 - kept) @ (self._left.T @ (targets - targets.mean())) ** 2
        misfit = (len(targets) - 1) * np.log(left_over.clip(1e-12))
        cost = np.log1p(self._worth * self._sizes**2 / PENALTIES[:, None]).sum(1)
        return float(PENALTIES[np.argmin(self._worth * misfit + cost)])

    def weights(self, targets: np.ndarray) -> np.ndarray:
        gains = self._sizes / (self._sizes**2 + self.penalty(targets))
        return np.asarray(self._right.T @ (gains * (self._left.T @ (targets - targets.mean()))))

    def whitened(self, columns: np.ndarray, penalty: float) -> np.ndarray:
        """Without what the features may explain, so that plain least squares on the result allows for them."""
        centred = columns - columns.mean(0)
        if not self._sizes.size:
            return np.asarray(centred)
        removed = self._left * (1 - np.sqrt(penalty / (penalty + self._sizes**2)))
        return np.asarray(centred - removed.astype(columns.dtype) @ (self._left.T.astype(columns.dtype) @ centred))


def _effects(
    x: np.ndarray, y: np.ndarray, odds: np.ndarray, worth: float, unseen: float = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Forward selection that averages where it cannot choose: each effect's weights, and each column's inclusion.

    An effect is the mean of the regressions on every single column and on none, weighted by their posterior
    probabilities under Zellner's prior. `unseen` is the targets' squared error that censoring hides.
    """
    n, y = len(y), y.astype(x.dtype)
    left = np.einsum("ij,ij->j", x, x)  # of each column's square, beside the effects so far
    least, inclusion = 1e-3 * left + 1e-9, np.zeros(len(odds))
    effects, basis = [], list[tuple[np.ndarray, np.ndarray]]()
    for taken in range(min(MOST_EFFECTS, int(worth * n) // 6) * bool(len(odds))):
        products, freedom = y @ x, worth * n - 1 - taken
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


def _worth(residuals: np.ndarray, seeds: np.ndarray) -> float:
    """Of one run, in independent runs. A seed's runs in several settings may be near copies of each other."""
    by_seed = np.bincount(np.unique(seeds, return_inverse=True)[1], residuals)
    return float(min(1, (residuals @ residuals + 1e-12) / (by_seed @ by_seed + 1e-12)))


def fit(inputs: Inputs, odds: np.ndarray, seeds: np.ndarray, times: np.ndarray, flipped: np.ndarray) -> Fit:
    """`odds` are the candidates' prior ones. `times` holds the last step of a run that has not `flipped`."""
    (settings, themes, x), y = inputs, np.log(times)
    by_settings = _Ridge(settings)
    beside_settings = partial(by_settings.whitened, penalty=by_settings.penalty(y))
    worth = _worth(beside_settings(y), seeds)
    by_themes = _Ridge(beside_settings(themes), worth)
    beside_themes = partial(by_themes.whitened, penalty=by_themes.penalty(beside_settings(y)))
    white = beside_themes(beside_settings(x))
    effects, inclusion = _effects(white, beside_themes(beside_settings(y)), odds, worth)
    if not flipped.all():
        # The effects that are sure say where the censored runs would have flipped, and the choice is made again.
        sure = x @ effects[: int(inclusion.sum() + 0.5)].T
        rest, blocks = y - sure.sum(1), [settings, themes, sure]
        penalties = [by_settings.penalty(rest), by_themes.penalty(beside_settings(rest)), 0]
        penalty = np.repeat(penalties, [block.shape[1] for block in blocks])
        filled = fit_censored(np.column_stack(blocks), times, flipped, penalty, ROUNDS)
        y = filled.expected
        effects, inclusion = _effects(
            white, beside_themes(beside_settings(y)), odds, worth, float(filled.variance.sum())
        )
    of_candidates = effects.sum(0)
    rest = y - x @ of_candidates
    of_themes = by_themes.weights(beside_settings(rest))
    of_settings = by_settings.weights(rest := rest - themes @ of_themes)
    intercept = float((rest - settings @ of_settings).mean())
    return Fit(intercept, Inputs(of_settings, of_themes, of_candidates), inclusion)
