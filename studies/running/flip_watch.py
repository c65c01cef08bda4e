"""A run's own view of its flip, by the report's rule: which checkpoints to add around it, and when to stop."""

from collections.abc import Iterator
from itertools import takewhile
from math import log

import numpy as np

from ...core.flips import COARSEST_SPACING, HOLD, flip_step, spacing_at
from ...probes.probe import Row

STOP_AFTER = 1.5  # times the flip step
MOST_ADDED = 64
FINE_SPACING = 0.1  # of the step
SPARSE = 4  # every fourth rung: about 1.45 times the one before
FINE_FROM, SPARSE_FROM = 1 / 4, 1 / 20  # of the flip step: a signal that leads crosses somewhere here


def rungs() -> Iterator[int]:
    """The steps that a run may add. They are the same for all runs, so that seeds can be compared at them."""
    step = 1
    while True:
        yield step
        step += max(1, int(FINE_SPACING * step))


class FlipWatch:
    """It decides from the held-out accuracies alone, so a stack or an interruption changes nothing."""

    def __init__(self, bar: float) -> None:
        self._bar = bar
        self._accuracy: dict[int, float] = {}
        self._settled: float | None = None
        """The flip, once it is confirmed and needs no more checkpoints."""

    def see(self, step: int, row: Row) -> None:
        if (row.metric, row.control) == ("heldout_accuracy", "none"):
            self._accuracy[step] = row.value

    def steps_to_add(self, n_added: int, *, ended: bool) -> list[int]:
        """Measure these, and ask again: they may show that the flip is elsewhere in its gap.

        Once training has `ended`, a crossing that only lacks the checkpoints to confirm it counts too.
        """
        if self._settled is not None or self._accuracy[max(self._accuracy)] <= self._bar:
            return []
        steps, values = map(np.array, zip(*sorted(self._accuracy.items()), strict=True))
        repeats = (0, HOLD - 1 if ended else 0)
        flip = flip_step((np.pad(steps, repeats, "edge"), np.pad(values, repeats, "edge")), self._bar)
        wanted: list[int] = []
        if flip and (n_added or (spacing_at(steps, flip) or 0) > max(1, COARSEST_SPACING * flip)):
            wanted = sorted(_lacking(steps, flip), key=lambda step: abs(log(step / flip)))[: MOST_ADDED - n_added]
        if not wanted:
            self._settled = flip
        return sorted(wanted)

    def is_past(self, step: int) -> bool:
        """Whether a run may stop here. One that is above the bar untrained has no flip to stop after."""
        return bool(self._settled and step >= STOP_AFTER * self._settled)


def _lacking(steps: np.ndarray, flip: float) -> list[int]:
    """The rungs up to a little after the flip, wherever the checkpoints are further apart than they."""
    after = int(np.searchsorted(steps, flip))
    # In a wide gap, sparse rungs first find the flip, so that the fine ones are spent near it.
    is_found = steps[after] <= 2 * steps[after - 1] + SPARSE
    end, lacking = min(max(steps[after], STOP_AFTER * flip * is_found), steps[-1]), []
    for place, rung in enumerate(takewhile(lambda rung: rung < end, rungs())):
        is_due = (is_found and rung >= FINE_FROM * flip) or (place % SPARSE == 0 and rung >= SPARSE_FROM * flip)
        if is_due and rung not in steps and (spacing_at(steps, rung) or 0) > FINE_SPACING * min(rung, flip):
            lacking.append(rung)
    return lacking
