"""Soft readings of the outputs: scores that give part marks, and so can rise while accuracy is still flat."""

import numpy as np

from ....core.records.audit import accuracy_base
from ....core.records.measures import TOP_K
from .. import Curve, Evidence, RunEvidence, Series
from ..evidence import LOSS
from .flips import SMALLEST_RANGE

RANKED = {"the answer's rank": Series("answer_rank")} | {f"top-{k} accuracy": Series(f"top{k}_accuracy") for k in TOP_K}
"""Each has the ideal 1. Folders of the first release lack them."""


def has_every_reading(evidence: Evidence, run: RunEvidence) -> bool:
    """A run that an earlier release began, and a later one finished, has them only for its later steps."""
    curves = (evidence.curve(run, series) for series in RANKED.values())
    return all(curve and len(curve.steps) == len(evidence.accuracy(run).steps) for curve in curves)


def soft_readings(evidence: Evidence, run: RunEvidence) -> dict[str, Curve]:
    """Each as its progress from the untrained model (0) to the ideal (1). One that starts at its ideal is left out."""
    accuracy = evidence.accuracy(run)
    lowest = max(accuracy_base(run.audit) / 2, 1e-3)  # an untrained model may get none right
    logs = Curve(accuracy.steps, np.log(accuracy.values.clip(lowest)))
    readings = {"log accuracy": (logs, np.log(run.audit["ceiling"] or 1))}
    found = {"the loss": (LOSS, run.audit.get("best_loss", 0.0))}
    found |= {name: (series, 1.0) for name, series in RANKED.items() if has_every_reading(evidence, run)}
    readings |= {name: (c, ideal) for name, (series, ideal) in found.items() if (c := evidence.curve(run, series))}
    return {
        name: Curve(steps, (values - values[0]) / (ideal - values[0]))
        for name, ((steps, values), ideal) in readings.items()
        if abs(ideal - values[0]) > SMALLEST_RANGE
    }
