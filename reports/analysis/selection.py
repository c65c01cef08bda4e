"""Picking measurements by their coordinates, and estimates over the seeds that have them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ...core.records.measures import Metric
from .estimates import Band, Curve, Estimate
from .evidence import check_control
from .statistics import band, band_over_training, over_seeds


@dataclass(frozen=True)
class Rows:
    frame: pd.DataFrame
    metric: Metric | None = None

    def __bool__(self) -> bool:
        return not self.frame.empty

    def where(self, **wanted: Any) -> Rows:
        """None picks the rows to which a column does not apply."""
        if self.metric and "control" in wanted:
            check_control(self.metric, wanted["control"])
        kept = np.ones(len(self.frame), dtype=bool)
        for name, value in wanted.items():
            if name not in self.frame:
                kept &= value is None
            else:
                column = self.frame[name]
                kept &= (column.isna() if value is None else column == value).to_numpy(dtype=bool, na_value=False)
        return replace(self, frame=self.frame[kept])

    def untrained(self) -> Rows:
        return self.where(step=0)

    def final(self) -> Rows:
        rows = self.frame
        return replace(self, frame=rows[rows.step == rows.groupby("run", observed=True).step.transform("max")])

    def distinct(self, name: str) -> list[Any]:
        """In the order of measurement."""
        return list(self.frame[name].dropna().unique().tolist()) if name in self.frame else []

    def per_seed(self) -> pd.Series:
        """Null values are left out."""
        return self.frame.groupby("seed").value.mean().dropna()

    def estimate(self) -> Estimate:
        return over_seeds(self.per_seed())

    def mean(self) -> float:
        """NaN unless at least half of the values are there."""
        values = self.frame.value
        return float(values.mean()) if self and values.notna().mean() >= 0.5 else np.nan

    def strongest(self, name: str) -> Rows:
        """Those at the value of this column where the mean is highest."""
        return max((self.where(**{name: each}) for each in self.distinct(name)), key=Rows.mean, default=self)

    def band(self, x: str = "step") -> Band:
        if self and x == "step":
            means = self.frame.groupby(["seed", "run", "step"], observed=True).value.mean().dropna()
            by_run = ((own.index[0][0], own.droplevel([0, 1])) for _, own in means.groupby("run", observed=True))
            return band_over_training([(seed, Curve(own.index.to_numpy(), own.to_numpy())) for seed, own in by_run])
        runs = self.frame.dropna(subset="value").groupby("seed") if self else ()
        return band([(seed, Curve(rows[x].to_numpy(float), rows.value.to_numpy())) for seed, rows in runs])

    def grid(self, rows: Sequence[Mapping[str, Any]], columns: Sequence[Mapping[str, Any]]) -> dict[int, np.ndarray]:
        """For each step, the mean over runs in every cell."""
        steps, held = sorted(self.distinct("step")), self.held()
        grids = np.full((len(steps), len(rows), len(columns)), np.nan)
        for down, row in enumerate(held.where(**each) for each in rows):
            for across, column in enumerate(columns):
                values = row.where(**column).frame.groupby("step").value
                means = values.mean().where(2 * values.count() >= values.size())
                grids[:, down, across] = means.reindex(steps)
        return dict(zip(steps, grids, strict=True))

    def held(self) -> Rows:
        """Each run at every run's steps, by its latest checkpoint. Runs stop and add steps at their own flips."""
        if not self:
            return self
        steps, own = sorted(self.distinct("step")), self.frame.groupby("run", observed=True).step.unique()
        latest = [(run, max(at[at <= step]), step) for run, at in own.items() for step in steps if step >= at.min()]
        held = self.frame.merge(pd.DataFrame(latest, columns=["run", "step", "shown_at"]), on=["run", "step"])
        return replace(self, frame=held.assign(step=held.shown_at))
