"""What the probe `support` measured, and what an example gains from its own constituents' support."""

from collections.abc import Sequence

from ...analysis.evidence import Evidence, RunEvidence
from ...analysis.races.flips import SMALLEST_RANGE
from ...analysis.selection import Rows, estimate, select
from ...analysis.statistics import Estimate, over_seeds


def by_fifth(evidence: Evidence, runs: Sequence[RunEvidence], metric: str, control: str = "none") -> Rows:
    return select(evidence, runs, "support", metric).final().where(control=control)


def support_gain(evidence: Evidence, runs: Sequence[RunEvidence]) -> Estimate:
    """Accuracy in the best-supported fifth minus that in the worst, less the same with permuted support."""
    own, permuted = (by_fifth(evidence, runs, "group_accuracy", control) for control in ("none", "permuted"))
    real, control = (rows.where(fifth=5).per_seed() - rows.where(fifth=1).per_seed() for rows in (own, permuted))
    # Where even the worst fifth is right, support has nothing left to add.
    room = min(own.where(fifth=1).mean(), own.where(fifth=5).mean()) < 1 - SMALLEST_RANGE
    return estimate(real - control) if room else over_seeds([])
