"""Differences as they are said: a flip in "times as late", and a lead in percentage points."""

from math import exp, isinf

from ..estimates import Estimate
from ..words.numbers import plain
from .contrasts import Contrast

LARGEST_LOG = 50  # with two seeds, an interval's far end can pass what a float holds


def from_log(log_step: float) -> float:
    return exp(log_step if isinf(log_step) else min(log_step, LARGEST_LOG))


def ratio(logs: Estimate) -> Estimate:
    per_seed = {seed: from_log(value) for seed, value in logs.per_seed.items()}
    interval = logs.interval and (from_log(logs.interval[0]), from_log(logs.interval[1]))
    return Estimate(per_seed, None if logs.mean is None else from_log(logs.mean), interval, logs.level)


def bound_words(flips: Contrast) -> tuple[str, float] | None:
    low, high = flips.limits
    return ("at least", from_log(low)) if isinf(high) else ("at most", from_log(high)) if isinf(low) else None


def times(value: float) -> str:
    return plain(value) if 0.1 <= value < 100 else f"{value:.2g}"


def points(value: float) -> str:
    return f"{100 * value:+z.1f}".replace("-", "−")
