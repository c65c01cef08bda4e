"""The rules that turn estimates into verdicts."""

from collections.abc import Mapping
from typing import TypeVar

import pandas as pd

from .estimates import Estimate
from .findings import Verdict
from .statistics import bonferroni, over_seeds

Key = TypeVar("Key")
WORST_FIRST = (Verdict.REFUTED, Verdict.INCONCLUSIVE, Verdict.SUPPORTED)


def holds(fact: object) -> Verdict:
    """For a count, which is no sample and needs no interval."""
    return Verdict.SUPPORTED if fact else Verdict.REFUTED


def exceeds(estimate: Estimate, threshold: float = 0.0) -> Verdict:
    """On the claim that a quantity is greater than `threshold`. An exact tie refutes it."""
    threshold += 1e-9
    above = estimate.above(threshold)
    return holds(above) if above or estimate.below(threshold) else Verdict.INCONCLUSIVE


def stays_under(estimate: Estimate, threshold: float) -> Verdict:
    return WORST_FIRST[::-1][WORST_FIRST.index(exceeds(estimate, threshold))]


def reaches(estimate: Estimate, smallest: float) -> Verdict:
    """On the claim that a quantity is positive, and large enough to count."""
    if estimate.above(0) and (estimate.mean or 0) >= smallest:
        return Verdict.SUPPORTED
    return Verdict.REFUTED if estimate.below(smallest) else Verdict.INCONCLUSIVE


def bound_to_clear(estimate: Estimate, smallest: float) -> tuple[float]:
    """What the interval must clear for `reaches` to decide, if the mean stays where it is."""
    return (0.0,) if (estimate.mean or 0) >= smallest else (smallest,)


def worst(*verdicts: Verdict) -> Verdict:
    return min(verdicts, key=WORST_FIRST.index)


def within(estimate: Estimate, low: float, high: float) -> Verdict:
    """On the claim that a quantity lies between two bounds."""
    return worst(exceeds(estimate, low), stays_under(estimate, high))


def hardest_first(gains: Mapping[Key, Estimate]) -> list[Key]:
    """The rivals of a claim that must beat them all. The first one decides."""
    return sorted(gains, key=lambda rival: (WORST_FIRST.index(exceeds(gains[rival])), gains[rival].mean or 0))


def best_of(candidates: Mapping[Key, pd.Series], threshold: float) -> tuple[Key | None, Estimate, Verdict]:
    """On the claim that one of these exceeds the threshold, with the candidate that decides it.

    Picking a winner costs a Bonferroni correction. Refuting needs none, since every candidate must fail.
    """
    measured = {key: values for key, values in candidates.items() if len(values.dropna())}
    if not measured:
        return None, over_seeds([]), Verdict.INCONCLUSIVE
    corrected = {key: over_seeds(values, bonferroni(len(measured))) for key, values in measured.items()}
    wins = {key: exceeds(each, threshold) is Verdict.SUPPORTED for key, each in corrected.items()}
    best = max(corrected, key=lambda key: (wins[key], corrected[key].mean))
    if all(exceeds(over_seeds(values), threshold) is Verdict.REFUTED for values in measured.values()):
        return best, over_seeds(measured[best]), Verdict.REFUTED
    return best, corrected[best], Verdict.SUPPORTED if wins[best] else Verdict.INCONCLUSIVE
