"""What the analyses of linear probes share."""

import pandas as pd

from ..conditions import Analysis, Condition
from ..findings import Finding
from ..statistics import over_seeds
from ..verdicts import holds

SELECTIVE = 0.1


def selectivity(condition: Condition, variable: str) -> dict[tuple[str, int], pd.Series]:
    """Each seed's final selectivity, by site and position."""
    rows = condition.select("directions", "selectivity").where(variable=variable, control="none").final()
    places = [(site, position) for site in rows.distinct("site") for position in rows.distinct("position")]
    return {(site, position): rows.where(site=site, position=position).per_seed() for site, position in places}


def convergence(analysis: Analysis, *metrics: str) -> Finding:
    fits, label = pd.concat([analysis.rows(metric).frame for metric in metrics]), analysis.label
    summary = f"In {label}, all {len(fits):,} probes converged."
    if failed := int((fits.value == 0).sum()):
        summary = (
            f"In {label}, {failed:,} of {len(fits):,} probes did not converge, so their accuracies may be too low; "
            "the metric `converged` says which."
        )
    claim, converged = f"In {label}, every linear probe converges.", over_seeds(fits.set_index("seed").value)
    return Finding(f"converged/{analysis.probe}/{label}", claim, holds(not failed), converged, summary)
