"""How a setting's training ends: it generalises, it fails, or the study cannot tell."""

from dataclasses import dataclass

import numpy as np

from ...analysis import Estimate, RunEvidence, Verdict
from ...analysis.evidence import TRAIN_ACCURACY
from ...analysis.races.flips import CLIMB_WINDOW, FITTED, first_above, late_gain
from ...analysis.verdicts import exceeds
from .trials import Setting

PATIENCE = 10  # times the steps that fitting took


@dataclass(frozen=True)
class Fate:
    over_bar: Estimate
    """Final held-out accuracy, less the bar."""
    projected: Estimate
    """The same if the late trend went on for as long again as the whole of training."""
    waited: float
    """Training's length over the steps that fitting took, in the run where that is least. 0 if one never fitted."""

    @property
    def verdict(self) -> Verdict:
        """On the claim that the model generalises. A failure counts only after a long wait with no trend."""
        verdict = exceeds(self.over_bar)
        settled = self.waited >= PATIENCE and exceeds(self.projected) is Verdict.REFUTED
        return verdict if verdict is not Verdict.REFUTED or settled else Verdict.INCONCLUSIVE

    @property
    def words(self) -> str:
        return {Verdict.SUPPORTED: "generalises", Verdict.REFUTED: "fails"}.get(self.verdict, "cannot tell")


def fate(setting: Setting) -> Fate:
    evidence = setting.evidence

    def projected(run: RunEvidence) -> float:
        return evidence.final(run) - run.bar + max(0, late_gain(evidence.accuracy(run), run.cooldown)) / CLIMB_WINDOW

    def waited(run: RunEvidence) -> float:
        fitted = first_above(evidence.curve(run, TRAIN_ACCURACY), FITTED)
        return 0.0 if np.isnan(fitted) else evidence.accuracy(run).steps[-1] / max(fitted, 1)

    return Fate(setting.over_bar(), setting.per_run(projected), min(map(waited, setting.runs)))


def horizon(setting: Setting) -> int:
    return int(max(setting.evidence.accuracy(run).steps[-1] for run in setting.runs))


def learnable(setting: Setting) -> bool:
    """Without a law or a twin, nothing in training bears on a held-out answer."""
    return any(run.words.get("lawful", True) or run.audit.get("twin_rate") for run in setting.runs)
