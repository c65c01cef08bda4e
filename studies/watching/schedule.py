"""When to measure a loop whose length nobody has told."""

from bisect import bisect_right
from collections.abc import Iterable
from math import ceil
from typing import Any

from ...core.errors import InputError
from ...probes.checkpoint import Examples

MOST_STEPS = 10**12
ROUNDED_TO = 25
OVERHEAD = 2000  # what a measurement costs beside its forward passes, in examples
EXAMPLES_PER_STEP, TUNED_GAIN = 48, 2.75


def whole(name: str, given: Any, least: int = 0, most: int = MOST_STEPS) -> int:
    """Python's, NumPy's or torch's."""
    try:
        if not isinstance(given, bool) and least <= (number := given.__index__()) <= most:
            return int(number)
    except (AttributeError, TypeError):
        pass
    raise InputError(f"{name}: got {given!r}; use a whole number from {least} to {most:,}")


def usual_interval(examples: Examples, is_tuned: bool) -> int:
    """A measurement reads 48 examples for each step since the last, where a step at batch 256 costs as much as 768.

    It does not follow the clock, since all seeds must be measured at the same steps.
    """
    cost = (len(examples.scored) + len(examples.queries) + OVERHEAD) / (TUNED_GAIN if is_tuned else 1)
    return ROUNDED_TO * ceil(cost / EXAMPLES_PER_STEP / ROUNDED_TO)


class Schedule:
    """Every so many steps, or at those listed. A loop that skips such a step is measured at its next."""

    def __init__(self, name: str, given: int | Iterable[int]) -> None:
        is_listed = isinstance(given, Iterable) and not isinstance(given, str) and getattr(given, "ndim", None) != 0
        self._steps = sorted(whole(name, step) for step in given) if is_listed else None  # type: ignore[union-attr]
        self._interval = 1 if is_listed else whole(name, given, 1)

    def is_due(self, before: int, step: int) -> bool:
        """Whether one of its steps lies after `before`, up to `step`."""
        if self._steps is None:
            return step // self._interval > before // self._interval
        return bisect_right(self._steps, step) > bisect_right(self._steps, before)
