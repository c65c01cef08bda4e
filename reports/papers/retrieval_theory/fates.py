"""How a setting's training ends: it generalises, it fails, or the study cannot tell."""

from dataclasses import dataclass

import numpy as np

from .evidence import ACCURACY, TRAIN_ACCURACY, Curve, Evidence, RunEvidence, Series
from .races.flips import CLIMB_WINDOW, late_gain
from .statistics import Estimate, exceeds
from .trials import Setting

FITTED = 0.99  # training accuracy
PATIENCE = 10  # times the steps that fitting took


def final(evidence: Evidence, run: RunEvidence, series: Series = ACCURACY, checkpoint: int = -1) -> float:
    """NaN where the run lacks the series."""
    curve = evidence.curve(run, series)
    return np.nan if curve is None else float(curve.values[checkpoint])


def first_above(curve: Curve | None, level: float) -> float:
    """The first checkpoint at the level or above it. NaN if there is none."""
    return np.nan if curve is None else float(next(iter(curve.steps[curve.values >= level]), np.nan))


@dataclass(frozen=True)
class Fate:
    over_bar: Estimate
    """Final held-out accuracy, less the bar."""
    projected: Estimate
    """The same if the late trend went on for as long again as the whole of training."""
    waited: float
    """Training's length over the steps that fitting took, in the run where that is least. 0 if one never fitted."""

    @property
    def verdict(self) -> str:
        """On the claim that the model generalises. A failure counts only after a long wait with no trend."""
        verdict = exceeds(self.over_bar)
        settled = self.waited >= PATIENCE and exceeds(self.projected) == "refuted"
        return verdict if verdict != "refuted" or settled else "inconclusive"

    @property
    def words(self) -> str:
        return {"supported": "generalises", "refuted": "fails", "inconclusive": "cannot tell"}[self.verdict]


def fate(setting: Setting) -> Fate:
    evidence = setting.evidence

    def over_bar(run: RunEvidence) -> float:
        return final(evidence, run) - run.bar

    def projected(run: RunEvidence) -> float:
        return over_bar(run) + max(0, late_gain(evidence.accuracy(run), run.cooldown)) / CLIMB_WINDOW

    def waited(run: RunEvidence) -> float:
        fitted = first_above(evidence.curve(run, TRAIN_ACCURACY), FITTED)
        return 0.0 if np.isnan(fitted) else evidence.accuracy(run).steps[-1] / max(fitted, 1)

    return Fate(setting.per_run(over_bar), setting.per_run(projected), min(map(waited, setting.runs)))


def horizon(setting: Setting) -> int:
    return int(max(setting.evidence.accuracy(run).steps[-1] for run in setting.runs))


def learnable(setting: Setting) -> bool:
    """Without a law or a twin, nothing in training bears on a held-out answer."""
    return any(run.words.get("lawful", True) or run.audit.get("twin_rate") for run in setting.runs)
