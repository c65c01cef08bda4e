"""What an imported log shows: which of its runs flip, and when."""

import numpy as np

from ....core.flips import HOLD
from ....core.phrases import count
from ....core.records.logs import LOGGED_TASK
from .. import Analysis, Band, Condition, Evidence, Series
from ..conditions import main_runs
from ..races.flips import accuracy_flip
from ..words.numbers import Cell, TableRow, whole

MOST_LONE = 6  # conditions of a single run, that are still shown one by one
MOST_POINTS = 400  # that are drawn of a curve


def is_logged(evidence: Evidence) -> bool:
    return any(run.trained_elsewhere and run.task["name"] == LOGGED_TASK for run in evidence.runs)


def is_scattered(evidence: Evidence) -> bool:
    """Whether there are many conditions and few runs share one, as in a random search."""
    return len(main_runs(evidence).split()) > max(len(evidence.main) / 2, MOST_LONE)


class Logged(Analysis):
    def __post_init__(self) -> None:
        self.flips = {run: flip for run in self.runs if (flip := accuracy_flip(self.evidence, run)) is not None}
        for table, each in [("overall", self), *(("flips", each) for each in self.split())]:
            flips = self._flips_of(each)
            ends = [self.evidence.accuracy(run).steps[-1] for run in each.runs if run not in self.flips]
            row: TableRow = {"condition": each.label, "flipped": f"{len(flips)} of {len(each.runs)}"}
            for column, pick in (("earliest", np.min), ("median", np.median), ("latest", np.max)):
                row[column] = Cell(float(pick(flips)) if flips else None, whole)
            self.tabulate(table, row | {"others end by": Cell(float(max(ends)) if ends else None, whole)})

    def _flips_of(self, runs: Condition) -> list[float]:
        return [self.flips[run] for run in runs.runs if run in self.flips]

    @property
    def summary(self) -> str:
        flips, rest = self._flips_of(self), [run for run in self.runs if run not in self.flips]
        text = f"{len(flips):,} of {count(len(self.runs), 'run')} flipped"
        if flips[1:]:
            text += f", from step {min(flips):,.0f} to step {max(flips):,.0f}, with a median of {np.median(flips):,.0f}"
        text += f", at step {flips[0]:,.0f}." if len(flips) == 1 else "."
        if unheld := sum(self.evidence.final(run) > run.bar for run in rest):
            text += (
                f" In {unheld:,} more, the log ends above the bar, but has under {HOLD} rows there, too few for a flip."
            )
        return text

    def spread(self, most: int) -> list[Condition]:
        """Some conditions, evenly through the sweep."""
        every = self.split()
        return [every[place] for place in np.unique(np.linspace(0, len(every) - 1, most).round().astype(int))]

    def each_run(self, runs: Condition, metric: str) -> list[Band]:
        """Logs differ in their spacing and their length, and a mean of them would jump wherever one ends."""
        curves = filter(None, (self.evidence.curve(run, Series(metric)) for run in runs.runs))
        strides = ((curve, -(-len(curve.steps) // MOST_POINTS)) for curve in curves)
        return [Band(steps[::by], values[::by], lowest=values.min()) for (steps, values), by in strides]
