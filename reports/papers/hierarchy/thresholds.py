"""Measured sample sizes beside the thresholds P_ℓ of a hierarchy."""

from collections.abc import Sequence
from math import exp, log

import numpy as np
import pandas as pd

from ....core.phrases import count
from ...analysis.evidence import Curve, Evidence, RunEvidence, describe
from ...analysis.findings import Finding
from ...analysis.selection import estimate
from ...analysis.statistics import within
from ...analysis.validation import crossing, sweeps
from ...analysis.words.numbers import NOTHING, cell, with_interval

NEAR = 4  # P_ℓ is where signal and noise are equal, so it fixes a scale and not a constant


def hierarchy_sweeps(evidence: Evidence) -> dict[str, list[RunEvidence]]:
    return sweeps(evidence, "plateaus")


def short_title(evidence: Evidence, run: RunEvidence, *without: str) -> str:
    """A sweep's place in the study. The model goes by its name alone, and an uncut context by none."""
    left_out = {evidence.amount, "model.name", *without} | (set() if run.words["cut"] else {"task.context"})
    point = {key: value for key, value in run.point.items() if key not in left_out}
    return ", ".join(filter(None, [run.model["name"], describe(point)]))


def thresholds(run: RunEvidence) -> dict[int, float]:
    return {each["level"]: each["threshold"] for each in run.audit["plateaus"] if each["threshold"]}


def reachable(run: RunEvidence) -> list[int]:
    """The loss steps that have a threshold, and whose tokens the context holds."""
    return [level for level in thresholds(run) if run.audit["plateaus"][level]["context"] <= run.words["context"]]


def marks(run: RunEvidence) -> dict[str, float]:
    return {name_of(level): size for level, size in thresholds(run).items()}


def plateau_levels(runs: Sequence[RunEvidence]) -> dict[str, float]:
    """The exact plateaus by their contexts, as means over these runs' grammars."""
    records = pd.DataFrame(
        [each for run in runs for each in run.audit.get("plateaus", ())], columns=["context", "loss"]
    )
    return {count(context, "token"): loss for context, loss in records.groupby("context").loss.mean().items()}


def name_of(level: int) -> str:
    return f"P{chr(0x2080 + level)}"


def log_sizes(curves: Sequence[tuple[int, Curve]]) -> pd.Series:
    """For each seed whose curve crosses a half within the sweep, the logarithm of the size at which it does."""
    return pd.Series({seed: np.log(crossing(curve)) for seed, curve in curves}, dtype=float).dropna()


def factor(value: float) -> str:
    """A logarithm, as the ratio that it stands for."""
    return f"{exp(min(value, 20)):,.{2 if value < log(10) else 0}f}"


def near(id: str, what: str, sizes: pd.Series, run: RunEvidence, level: int, n_seeds: int) -> tuple[Finding, list[str]]:
    """The claim that a size is near P_level, and its cells: the size, the threshold, their ratio and the verdict."""
    expected = thresholds(run)[level]
    ratio = estimate(sizes - log(expected))
    # A seed that never crosses is no random loss: it is the latest, or the earliest.
    verdict = within(ratio, -log(NEAR), log(NEAR)) if len(sizes) == n_seeds else "inconclusive"
    summary = f"It is {with_interval(ratio, factor, ' times that')}." if len(sizes) else "No seed crosses in the sweep."
    summary = summary if n_seeds else "No seed's grammar has this step."
    summary += (
        f" In {n_seeds - len(sizes)} of {n_seeds} seeds it is outside the sweep." if 0 < len(sizes) < n_seeds else ""
    )
    size = exp(sizes.mean()) if len(sizes) else None
    claim = f"{what} within a factor of {NEAR} of {name_of(level)} = {expected:,.0f}."
    details = {"unit": "log ratio", "size": size, "threshold": expected}
    cells = [NOTHING if size is None else f"{size:,.0f}", f"{len(sizes)} of {n_seeds}", f"{expected:,.0f}"]
    return Finding(id, claim, verdict, ratio, summary, details=details), [*cells, cell(ratio, factor), verdict]
