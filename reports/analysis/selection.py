"""Picking measurements by their coordinates, and estimates over the seeds that have them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from .evidence import Curve, Evidence, RunEvidence
from .statistics import LEVEL, Estimate, bonferroni, exceeds, over_seeds

Key = TypeVar("Key")


@dataclass(frozen=True)
class Rows:
    frame: pd.DataFrame

    def __bool__(self) -> bool:
        return not self.frame.empty

    def where(self, **wanted: Any) -> Rows:
        """None picks the rows to which a column does not apply."""
        kept = np.ones(len(self.frame), dtype=bool)
        for name, value in wanted.items():
            if name not in self.frame:
                kept &= value is None
            else:
                column = self.frame[name]
                kept &= (column.isna() if value is None else column == value).to_numpy(dtype=bool, na_value=False)
        return Rows(self.frame[kept])

    def _at(self, end: str) -> Rows:
        return Rows(self.frame[self.frame.step == self.frame.groupby("run", observed=True).step.transform(end)])

    def untrained(self) -> Rows:
        return self._at("min")

    def final(self) -> Rows:
        return self._at("max")

    def distinct(self, name: str) -> list[Any]:
        """In the order of measurement."""
        return list(self.frame[name].dropna().unique().tolist()) if name in self.frame else []

    def per_seed(self) -> pd.Series:
        """Null values are left out."""
        return self.frame.groupby("seed").value.mean().dropna()

    def estimate(self) -> Estimate:
        return estimate(self.per_seed())

    def mean(self) -> float:
        """NaN unless at least half of the values are there."""
        values = self.frame.value
        return float(values.mean()) if self and values.notna().mean() >= 0.5 else np.nan

    def curves(self, x: str = "step") -> list[tuple[int, Curve]]:
        if not self:
            return []
        runs = self.frame.dropna(subset="value").sort_values(x).groupby(["seed", "run"], observed=True)
        return [(seed, Curve(rows[x].to_numpy(float), rows.value.to_numpy())) for (seed, _), rows in runs]

    def grid(self, rows: Sequence[Mapping[str, Any]], columns: Sequence[Mapping[str, Any]]) -> dict[int, np.ndarray]:
        """For each step, the mean over runs in every cell."""
        steps = sorted(self.distinct("step"))
        grids = np.full((len(steps), len(rows), len(columns)), np.nan)
        for down, row in enumerate(self.where(**each) for each in rows):
            for across, column in enumerate(columns):
                values = row.where(**column).frame.groupby("step").value
                means = values.mean().where(2 * values.count() >= values.size())
                grids[:, down, across] = means.reindex(steps)
        return dict(zip(steps, grids, strict=True))


def select(evidence: Evidence, runs: Iterable[RunEvidence], probe: str, metric: str) -> Rows:
    rows = evidence.by_metric.get(metric, evidence.measurements.iloc[:0])
    return Rows(rows[rows.run.isin([run.id for run in runs]) & (rows.probe == probe)])


def estimate(per_seed: pd.Series, level: float = LEVEL) -> Estimate:
    return over_seeds(per_seed.dropna().items(), level)


def beyond(real: pd.Series, *controls: pd.Series) -> pd.Series:
    """Seed by seed, the value minus the strongest of the controls that were measured."""
    measured = [control for control in controls if len(control)]
    return (real - pd.concat(measured, axis=1).max(axis=1)).dropna() if measured else real


def best_of(candidates: Mapping[Key, pd.Series], threshold: float) -> tuple[Key | None, Estimate, str]:
    """The verdict on "one of these exceeds the threshold", with the candidate that decides it.

    Picking a winner costs a Bonferroni correction. Refuting needs none, since every candidate must fail.
    """
    measured = {key: values for key, values in candidates.items() if len(values.dropna())}
    if not measured:
        return None, over_seeds([]), "inconclusive"
    corrected = {key: estimate(values, bonferroni(len(measured))) for key, values in measured.items()}
    best = max(corrected, key=lambda key: (exceeds(corrected[key], threshold) == "supported", corrected[key].mean))
    if exceeds(corrected[best], threshold) == "supported":
        return best, corrected[best], "supported"
    if all(exceeds(estimate(values), threshold) == "refuted" for values in measured.values()):
        return best, estimate(measured[best]), "refuted"
    return best, corrected[best], "inconclusive"
