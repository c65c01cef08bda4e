"""Sweeps over the training set's size, beside the thresholds P_ℓ of a hierarchy."""

from collections.abc import Sequence
from math import exp, log

import numpy as np
import pandas as pd

from ...analysis import Condition, Curve, Finding, Reason, RunEvidence, Series, Verdict
from ...analysis.behaviour.losses import chosen
from ...analysis.conditions import Measure
from ...analysis.evidence import LOSS, describe
from ...analysis.statistics import over_seeds
from ...analysis.verdicts import within
from ...analysis.words.numbers import Cell, TableRow, whole, with_interval

FEWEST_SIZES = 3
SIZE = "training sentences, P"
NEAR = 4  # P_ℓ is where signal and noise are equal, so it fixes a scale and not a constant


def sweeps(main: Condition, fact: str) -> list[Condition]:
    """The sweeps over the training set's size, among the runs whose audit has this fact."""
    amount = main.evidence.amount
    found = main.keep(lambda run: fact in run.audit).titled(amount) if amount else []
    return [each for each in found if len({run.audit["train"] for run in each.runs}) >= FEWEST_SIZES]


def over_sizes(sweep: Condition, measure: Measure) -> list[tuple[int, Curve]]:
    return sweep.against(lambda run: run.audit["train"], measure)


def at_best(sweep: Condition, series: Series = LOSS) -> list[tuple[int, Curve]]:
    """For each seed, the series against the size, at the checkpoint that validation chose."""
    return over_sizes(sweep, lambda run: chosen(sweep.evidence, run, series))


def crossing(curve: Curve, bar: float = 0.5) -> float:
    """The size from which a rising curve stays above the bar, interpolated in its logarithm. NaN outside the sweep."""
    below = np.flatnonzero(curve.values <= bar)
    if not len(below) or below[-1] == len(curve.values) - 1:
        return np.nan
    gap = slice(below[-1], below[-1] + 2)
    return float(np.exp(np.interp(bar, curve.values[gap], np.log(curve.steps[gap]))))


def short_title(sweep: Condition, *without: str) -> str:
    """A sweep's place in the study. The model goes by its name alone, and an uncut context by none."""
    left_out = sweep.evidence.amount, "model.name", *without, None if sweep.first.words["cut"] else "task.context"
    return ", ".join(filter(None, [sweep.first.model["name"], describe(sweep.first.point, *left_out)]))


def thresholds(run: RunEvidence) -> dict[int, float]:
    return {each["level"]: each["threshold"] for each in run.audit["plateaus"] if each["threshold"]}


def reachable(run: RunEvidence) -> list[int]:
    """The loss steps that have a threshold, and whose tokens the context holds."""
    return [level for level in thresholds(run) if run.audit["plateaus"][level]["context"] <= run.words["context"]]


def marks(run: RunEvidence) -> dict[str, float]:
    return {name_of(level): size for level, size in thresholds(run).items()}


def name_of(level: int) -> str:
    return f"P{chr(0x2080 + level)}"


def log_sizes(curves: Sequence[tuple[int, Curve]]) -> pd.Series:
    """For each seed whose curve crosses a half within the sweep, the logarithm of the size at which it does."""
    return pd.Series({seed: np.log(crossing(curve)) for seed, curve in curves}, dtype=float).dropna()


def factor(value: float) -> str:
    """A logarithm, as the ratio that it stands for."""
    return f"{exp(min(value, 20)):,.{2 if value < log(10) else 0}f}"


def near(id: str, what: str, sizes: pd.Series, run: RunEvidence, level: int, n_seeds: int) -> tuple[Finding, TableRow]:
    """The claim that a size is near P_level, and its cells in a table."""
    expected = thresholds(run)[level]
    ratio, size = over_seeds(sizes - log(expected)), exp(sizes.mean()) if len(sizes) else None
    # A seed that never crosses is no random loss: it is the latest, or the earliest.
    obstacle = None if len(sizes) == n_seeds else Reason.OUT_OF_RANGE
    verdict = Verdict.INCONCLUSIVE if obstacle else within(ratio, -log(NEAR), log(NEAR))
    summary = f"It is {with_interval(ratio, factor, ' times that')}." if len(sizes) else "No seed crosses in the sweep."
    summary = summary if n_seeds else "No seed's grammar has this step."
    summary += f" In {n_seeds - len(sizes)} of {n_seeds} seeds it is outside the sweep." * (0 < len(sizes) < n_seeds)
    claim = f"{what} within a factor of {NEAR} of {name_of(level)} = {expected:,.0f}."
    details = {"unit": "log ratio", "size": size, "threshold": expected}
    row: TableRow = {"at P": Cell(size, whole), "seeds": f"{len(sizes)} of {n_seeds}"}
    row |= {"predicted": Cell(expected, whole), "ratio": str(Cell(ratio, factor)), "verdict": verdict}
    return Finding(id, claim, verdict, ratio, summary, details, obstacle=obstacle, bounds=[-log(NEAR), log(NEAR)]), row
