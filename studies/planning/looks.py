"""When a study's primary signals are judged, and at what error rate. Each look is another chance of a false verdict."""

from collections.abc import Sequence

from ...core.records.runs import Look

ERROR_RATE = 0.05
LEAST_ERROR_RATE = 1e-12  # far below it, a level rounds to 1 and an interval has no ends
FIRST_SEEDS = 5


def next_seeds(seeds: int, max_seeds: int) -> int:
    """The first of 5, 10, 20, 40 and so on that is above `seeds`, or else the budget."""
    return min(FIRST_SEEDS << (seeds // FIRST_SEEDS).bit_length(), max_seeds)


def planned_seeds(first: int, max_seeds: int) -> list[int]:
    """The seeds at each look, from one with `first` to the one that spends the budget."""
    return [first, *(planned_seeds(next_seeds(first, max_seeds), max_seeds) if first < max_seeds else ())]


def error_rate(n_planned: int = 1, extension: int = 0, before: float = ERROR_RATE) -> float:
    """Of each of the looks that are planned together, after so many extensions by hand and a look at `before`."""
    return max(min(ERROR_RATE * 0.5**extension / n_planned, before), LEAST_ERROR_RATE)


def with_look(looks: Sequence[Look], seeds: int, runs: int, max_seeds: int | None = None) -> list[Look]:
    """A study's looks, once it has these seeds and main runs. `max_seeds` is the budget of `seeds = "auto"`."""
    look = Look(seeds=seeds, runs=runs, error_rate=ERROR_RATE)
    if looks:
        last = looks[-1]
        look = last | {"seeds": seeds, "runs": runs}
        if seeds <= last["seeds"] and runs <= last["runs"]:
            return [*looks[:-1], look]
        same_plan = last.get("max_seeds") == max_seeds and runs * last["seeds"] == last["runs"] * seeds
        if max_seeds and same_plan and seeds == next_seeds(last["seeds"], max_seeds):
            return [*looks, look]
        look = Look(seeds=seeds, runs=runs, error_rate=last["error_rate"], extension=last.get("extension", 0) + 1)
    look["error_rate"] = error_rate(
        len(planned_seeds(seeds, max_seeds or seeds)), look.get("extension", 0), look["error_rate"]
    )
    return [*looks, look | {"max_seeds": max_seeds} if max_seeds else look]
