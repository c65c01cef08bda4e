"""For tasks that are judged by their loss: how low it gets, beside the best possible and the controls."""

import numpy as np
import pandas as pd

from ....core.phrases import count
from ....core.records.runs import MAIN
from .. import Analysis, Condition, Estimate, Evidence, Finding, RunEvidence, Series
from ..conditions import control_runs, densest
from ..evidence import LOSS, VALIDATION
from ..statistics import over_seeds
from ..verdicts import exceeds, stays_under
from ..words.numbers import Cell, TableRow, plain, signed, with_interval

TOLERANCE = 0.05  # nats
TRAIN_LOSS = Series("train_loss")


def chosen(evidence: Evidence, run: RunEvidence, series: Series = LOSS) -> float:
    """The series where the validation loss is least, among the steps that have it. A small set overfits early."""
    curve, validation = evidence.curve(run, series), evidence.curve(run, VALIDATION)
    if curve is None or validation is None:
        return np.nan
    return float(curve.values[validation.values[np.isin(validation.steps, curve.steps)].argmin()])


def plateau_levels(condition: Condition) -> dict[str, float]:
    """The exact plateaus by their contexts, as means over these runs' grammars."""
    plateaus = [each for run in condition.runs for each in run.audit.get("plateaus", ())]
    losses = pd.DataFrame(plateaus, columns=["context", "loss"]).groupby("context").loss.mean()
    return {count(context, "token"): loss for context, loss in losses.items()}


def _nats(value: float) -> str:
    return plain(value, 3)


def _at_best(runs: Condition, series: Series = LOSS) -> Estimate:
    return runs.per_run(lambda run: chosen(runs.evidence, run, series))


class Losses(Analysis):
    def __post_init__(self) -> None:
        def validated(run: RunEvidence) -> object:
            return self.evidence.curve(run, VALIDATION)

        self.groups = densest(self.evidence).keep(validated).titled()
        if not self.groups:
            return
        self.near_best = [self.add(self._near_best(each)) for each in self.groups if "best_loss" in each.first.audit]
        self.lowered = self.add(self._lowered(self.groups[0])) if len(self.groups) == 1 else None
        for regime, runs in {MAIN: self, **control_runs(self.evidence)}.items():
            for each in runs.keep(validated).split():
                row: TableRow = {"condition": each.label, "regime": regime}
                losses = {"held-out loss": _at_best(each), "training loss": _at_best(each, TRAIN_LOSS)}
                losses["best possible"] = each.audited("best_loss")
                self.tabulate("losses", row | {name: Cell(loss, _nats) for name, loss in losses.items()})

    def _near_best(self, runs: Condition) -> Finding:
        own = pd.Series({run.seed: chosen(self.evidence, run) for run in runs.runs})
        best = pd.Series({run.seed: run.audit["best_loss"] for run in runs.runs})
        excess = over_seeds(own - best)
        summary = (
            f"Its loss is {_nats(own.mean())} against {_nats(best.mean())} for exact inference on the same "
            f"examples: {with_interval(excess, signed)}."
        )
        claim = f"In {runs.label}, the model comes within {TOLERANCE} nats of the best possible loss."
        return Finding(
            f"best-loss/{runs.label}", claim, stays_under(excess, TOLERANCE), excess, summary, bounds=[TOLERANCE]
        )

    def _lowered(self, runs: Condition) -> Finding:
        drop = runs.per_run(lambda run: self.evidence.final(run, LOSS, 0) - chosen(self.evidence, run))
        above = "".join(f", which is {Cell(each.estimate, _nats)} above the best possible" for each in self.near_best)
        summary = f"The model's held-out loss is {with_interval(_at_best(runs), _nats, ' nats')}{above}."
        claim = f"In {runs.label}, training lowers the held-out loss."
        return Finding(f"loss/{runs.label}", claim, exceeds(drop), drop, summary, {"loss": _at_best(runs).mean})
