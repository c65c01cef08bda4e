"""The embedding transplant: a causal test of retrieval's lead."""

import pandas as pd

from ....core.phrases import count
from ....core.records.runs import MAIN
from .. import Analysis, Condition, Evidence, Finding, Reason
from ..statistics import over_seeds
from ..verdicts import exceeds
from ..words.numbers import percent, plain, span, with_interval
from .timing import timing

TRANSPLANT, SHUFFLED = "transplant", "shuffled-transplant"
RIVALS = {MAIN: "a model trained from scratch", SHUFFLED: "one with the same embeddings shuffled"}


class Transplant(Analysis):
    @classmethod
    def conditions(cls, evidence: Evidence) -> list[Condition]:
        compared = Condition("", evidence, evidence.runs).keep(lambda run: run.regime in (TRANSPLANT, *RIVALS))
        return [each for each in compared.titled() if any(run.start for run in each.runs)]

    def __post_init__(self) -> None:
        self.by_regime = self.group(lambda run: run.regime)
        for regime, runs in self.by_regime.items():
            for seed, row in self._flips(runs).iterrows():
                where = {"condition": self.label, "regime": regime, "seed": seed}
                self.tabulate("flips", where | {"step": round(row.step), "flipped": bool(row.flipped)})
        if TRANSPLANT in self.by_regime:
            self.findings += [self._finding(rival) for rival in RIVALS if rival in self.by_regime]

    def _flips(self, runs: Condition) -> pd.DataFrame:
        rows = {run.seed: timing(self.evidence, run)._asdict() for run in runs.runs}
        return pd.DataFrame.from_dict(rows, orient="index")

    def _finding(self, rival: str) -> Finding:
        grafted = self.by_regime[TRANSPLANT]
        own, other = self._flips(grafted), self._flips(self.by_regime[rival])
        other = other.reindex(own.index).dropna()
        timed = other.index[(own.flipped[other.index] | other.flipped.astype(bool)) & (other.step > 0)]
        before = other.step[timed]
        saved, summary, details = over_seeds(1 - own.step / before), "Neither model flipped in any seed.", {}
        if saved.seeds:
            details = {"flip": float(own.step[timed].mean()), "rival_flip": float(before.mean())}
            summary = (
                f"It flips at step {details['flip']:,.0f} against {details['rival_flip']:,.0f}, which saves "
                f"{with_interval(saved, percent, ' of the time to the flip')}."
            )
        if (missing := sum(run.regime == MAIN for run in self.runs) - len(own)) > 0:
            summary += f" It leaves out {count(missing, 'seed')} without a transplant, as where retrieval did not lead."
        if saved.seeds and rival == MAIN:
            donors = pd.Series({run.seed: run.start["step"] for run in grafted.runs})
            retrieval = grafted.per_run(lambda run: run.start["retrieval_accuracy"]).mean or 0
            accuracy = grafted.per_run(lambda run: run.start["heldout_accuracy"]).mean or 0
            net = over_seeds(1 - (own.step + donors) / before)
            details |= {"net": net.mean or 0.0, "donor_step": float(donors.mean())}
            summary += (
                f" The donors were at step {span(donors)}, with retrieval at {plain(retrieval)} and accuracy at "
                f"{plain(accuracy)}. Counting their steps too, it saves {with_interval(net, percent)}."
            )
        claim = f"In {self.label}, a model with transplanted embeddings flips sooner than {RIVALS[rival]}."
        name, obstacle = f"transplant/{rival}/{self.label}", None if saved.seeds else Reason.NO_FLIP
        return Finding(name, claim, exceeds(saved), saved, summary, details, obstacle=obstacle)
