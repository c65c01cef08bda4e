"""What the sections on linear probes share."""

from collections.abc import Sequence

import pandas as pd

from ..evidence import Evidence, RunEvidence
from ..selection import select

SELECTIVE = 0.1


def selectivity(evidence: Evidence, runs: Sequence[RunEvidence], variable: str) -> dict[tuple[str, int], pd.Series]:
    """Each seed's final selectivity, by site and position."""
    rows = select(evidence, runs, "directions", "selectivity").where(variable=variable, control="none").final()
    places = [(site, position) for site in rows.distinct("site") for position in rows.distinct("position")]
    return {(site, position): rows.where(site=site, position=position).per_seed() for site, position in places}


def convergence(evidence: Evidence, runs: Sequence[RunEvidence], probe: str) -> str:
    fits = pd.concat(
        [select(evidence, runs, probe, metric).frame.value for metric in ("converged", "unseen_converged")]
    )
    if failed := int((fits == 0).sum()):
        return (
            f"{failed:,} of {len(fits):,} probes did not converge, so their accuracies may be too low; "
            "the metric `converged` says which."
        )
    return f"All {len(fits):,} probes converged."
