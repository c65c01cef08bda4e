"""What the probe `subtasks` measured, for a group of runs."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from ..evidence import Curve, Evidence, RunEvidence, Series
from ..statistics import over_seeds

PROBE = "subtasks"
HELDOUT, TRAINED = "subtask_accuracy", "subtask_train_accuracy"
FLOOR, UNCHANGED, COMPARISONS, ORDER_BLIND = "floor", "unchanged-rule", "comparisons", "order-blind"


def by_subtask(evidence: Evidence) -> bool:
    """Whether it trains on a mix and measures each subtask, so that accuracy over the whole task says little."""
    mixed = any(list(stage.mix) != ["all"] for run in evidence.main for stage in run.stages)
    return mixed and any((run.id, PROBE) in evidence.measured for run in evidence.main)


@dataclass(frozen=True)
class Scores:
    evidence: Evidence
    runs: Sequence[RunEvidence]

    @cached_property
    def _shortcuts(self) -> pd.DataFrame:
        rows = self.evidence.by_metric.get("shortcut", self.evidence.measurements.iloc[:0])
        return rows[rows.run.isin([run.id for run in self.runs]) & (rows.step == 0)]

    @cached_property
    def names(self) -> list[str]:
        """In the order of measurement."""
        return list(dict.fromkeys(self._shortcuts.variable))

    def shortcuts(self, *names: str) -> dict[str, float]:
        """Each rule's mean accuracy over these subtasks, if it applies to all of them."""
        rows = self._shortcuts[self._shortcuts.variable.isin(names)]
        table = rows.groupby(["control", "variable"], observed=True).value.mean().unstack().dropna()
        return {str(rule): float(value) for rule, value in table.mean(axis=1).items()}

    def bar(self, *names: str) -> float:
        return (self.shortcuts(*names)[FLOOR] + 1) / 2

    def curve(self, run: RunEvidence, names: Sequence[str], metric: str, site: str | None = None) -> Curve | None:
        """The mean over these subtasks. None unless the run measured them all."""
        curves = [curve for name in names if (curve := self.evidence.curve(run, Series(metric, site, name)))]
        if not names or len(curves) < len(names):
            return None
        return Curve(curves[0].steps, np.mean([curve.values for curve in curves], axis=0))

    def at(self, names: Sequence[str], metric: str = TRAINED, step: int | None = None) -> pd.Series:
        """By seed, at a step or else at the last."""
        curves = ((run.seed, curve) for run in self.runs if (curve := self.curve(run, names, metric)))
        values = ((seed, np.interp(curve.steps[-1] if step is None else step, *curve)) for seed, curve in curves)
        return pd.Series(over_seeds(values).per_seed, dtype=float)
