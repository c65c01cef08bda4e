"""Every curve of a run as one table, and which of them each information set may read."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

import numpy as np
import pandas as pd

from ....core.records.measures import Metric, Uses
from .. import Curve

NOT_A_PLACE = ("run", "seed", "regime", "step", "probe", "metric", "control", "value")
UNALIGNED = ("head", "reader", "neuron", "example", "label")  # head 0 of one seed is not head 0 of another
LARGEST = 1e30  # stands for an infinite value, which keeps its rank


class InformationSet(StrEnum):
    """What a forecaster may know. Each has all that those above it have, but `UNLABELLED` lacks `OUTPUTS`."""

    TIME = "time"
    SETTINGS = "settings"
    TRAINING = "training"
    OUTPUTS = "outputs"
    UNLABELLED = "unlabelled internals"
    INTERNALS = "internals"

    def includes(self, other: "InformationSet") -> bool:
        order = list(InformationSet)
        return order.index(other) <= order.index(self) and (self, other) != (self.UNLABELLED, self.OUTPUTS)

    @classmethod
    def first_with(cls, uses: Uses) -> "InformationSet":
        labelled = uses & (Uses.HELDOUT_LABELS | Uses.HIDDEN_VARIABLES)
        if Uses.INTERNALS in uses:
            return cls.INTERNALS if labelled else cls.UNLABELLED
        return cls.OUTPUTS if labelled else cls.TRAINING


class Measure(NamedTuple):
    """Names a curve, in the same way in any folder."""

    metric: str
    place: str
    information: InformationSet

    def __str__(self) -> str:
        return f"{self.metric} ({self.place})" if self.place else self.metric


@dataclass(frozen=True, eq=False)
class Curves:
    """One run's values, with a row for each step and a column for each measure. NaN where it was not measured."""

    steps: np.ndarray
    measures: Sequence[Measure]
    values: np.ndarray

    def until(self, step: float) -> "Curves":
        known = np.searchsorted(self.steps, step, "right")
        return Curves(self.steps[:known], self.measures, self.values[:known])

    def of(self, measures: Sequence[Measure]) -> "Curves":
        """With these columns."""
        if measures is self.measures:
            return self
        places = {measure: place for place, measure in enumerate(self.measures)}
        padded = np.column_stack([self.values, np.full(len(self.steps), np.nan)])
        return Curves(self.steps, measures, padded[:, [places.get(each, -1) for each in measures]])

    def curve(self, metric: str) -> Curve | None:
        """Of a metric that has no place, such as held-out accuracy."""
        for measure, values in zip(self.measures, self.values.T, strict=True):
            if measure[:2] == (metric, "") and (known := ~np.isnan(values)).any():
                return Curve(self.steps[known], values[known])
        return None

    def latest(self) -> np.ndarray:
        """The last step of each measure, or −1."""
        return np.where(np.isnan(self.values), -1, self.steps[:, None]).max(0, initial=-1)

    def at(self, steps: np.ndarray) -> np.ndarray:
        """Each measure at its own column of steps: interpolated between its measurements, and flat outside them."""
        n = len(self.steps)
        if not n:
            return np.full(steps.shape, np.nan)
        known, rows, columns = ~np.isnan(self.values), np.arange(n)[:, None], np.arange(len(self.measures))
        before = np.maximum.accumulate(np.where(known, rows, -1))
        after = np.minimum.accumulate(np.where(known, rows, n)[::-1])[::-1]
        low = before[(np.searchsorted(self.steps, steps, "right") - 1).clip(0), columns]
        high = after[np.searchsorted(self.steps, steps).clip(max=n - 1), columns]
        low, high = np.where(low < 0, high, low).clip(max=n - 1), np.where(high == n, low, high)
        share = ((steps - self.steps[low]) / np.maximum(self.steps[high] - self.steps[low], 1)).clip(0, 1)
        return (1 - share) * self.values[low, columns] + share * self.values[high, columns]


NO_CURVES = Curves(np.zeros(0, int), (), np.zeros((0, 0)))


def _measures(kinds: pd.DataFrame, declared: Mapping[str, Sequence[Metric]]) -> dict[Measure, list[int]]:
    """For each measure, the kinds of row that it sums up: one, or one for each head."""
    uses = {(probe, metric.name): metric.uses for probe, metrics in declared.items() for metric in metrics}
    anywhere = {metric: each for (_, metric), each in uses.items()}
    found = defaultdict(list)
    for number, row in enumerate(kinds.to_dict("records")):
        used = uses.get((row["probe"], row["metric"]), anywhere.get(row["metric"]))
        if used is None or Uses.LATER_CHECKPOINT in used or row["control"] != "none":
            continue
        place = {key: value for key, value in sorted(row.items()) if key not in NOT_A_PLACE and pd.notna(value)}
        if row["probe"] == "behaviour":  # always at the read-out, which a log does not name
            place.pop("position", None)
        loose = [key for key in place if key.rpartition("_")[2] in UNALIGNED]
        words = [
            str(value)
            if key == "site"
            else f"{key} {int(value) if isinstance(value, float) and value.is_integer() else value}"
            for key, value in place.items()
            if key not in loose and (key != "component" or "head" not in place)  # which repeats the head
        ]
        for summary in (f"{each} over {loose[0]}s" for each in ("max", "mean", "min")) if loose else ("",):
            measure = Measure(
                row["metric"], ", ".join(filter(None, [*words, summary])), InformationSet.first_with(used)
            )
            found[measure].append(number)
    return found


def _summed_up(values: np.ndarray, measure: Measure) -> np.ndarray:
    summary = measure.place.rpartition(", ")[2]
    if summary.startswith("mean over"):
        counts = (~np.isnan(values)).sum(1)
        return np.nansum(values, 1) / np.where(counts, counts, np.nan)
    return np.asarray((np.fmin if summary.startswith("min over") else np.fmax).reduce(values, 1))


def curves_of(rows: pd.DataFrame, declared: Mapping[str, Sequence[Metric]]) -> dict[str, Curves]:
    """Each run's curves, by its id: all its rows but controls, and metrics that use a later checkpoint.

    Args:
        rows: Measurements, with at least the columns run, step, probe, metric, control and value.
        declared: Each probe's metrics.

    Example:
        >>> curves_of(evidence.measurements, evidence.declared)[run.id].curve("train_loss")  # doctest: +SKIP
    """
    if rows.empty:
        return {}
    # A swept key, such as train.lr, and the part tell runs apart, and not the curves of one run.
    places = (column for column in rows if column not in (*NOT_A_PLACE, "part") and "." not in column)
    keys = ["probe", "metric", "control", *places]
    kinds = rows.groupby(keys, observed=True, dropna=False, sort=False).ngroup().to_numpy()
    firsts = np.unique(kinds, return_index=True)[1]
    found = _measures(rows[keys].iloc[firsts], declared)
    measures = tuple(sorted(found))
    moments = rows.groupby(["run", "step"], observed=True)
    table = np.full((moments.ngroups, len(firsts)), np.nan)
    table[moments.ngroup().to_numpy(), kinds] = rows["value"].to_numpy(float).clip(-LARGEST, LARGEST)
    values = np.column_stack([table[:, :0], *(_summed_up(table[:, found[each]], each) for each in measures)])
    index = moments.size().index.to_frame(index=False)
    steps = index["step"].to_numpy(int)
    by_run = index.groupby("run", observed=True).indices
    return {str(run): Curves(steps[own], measures, values[own]) for run, own in by_run.items()}
