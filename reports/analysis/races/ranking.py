"""Across the sweep, does a signal early in training rank the runs' fates better than what anyone can see?"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ....core.phrases import listed
from ..evidence import LOSS, Curve, Evidence, RunEvidence, Signal, key_word
from ..findings import Finding
from ..statistics import WORST_FIRST, Estimate, exceeds, over_seeds, spearman
from ..words.numbers import signed, with_interval
from .flips import accuracy_flip

EARLY = 0.1  # of training
FEWEST_POINTS = 3
OUTCOMES = {"final_accuracy": "final accuracy", "flip_time": "how soon the model flips"}


@dataclass(frozen=True)
class Ranking:
    """Spearman correlations within each seed, oriented so that 1 is a perfect ranking."""

    signal: Signal
    outcome: str
    own: Estimate
    rivals: dict[str, Estimate]

    def finding(self) -> Finding:
        gains = {
            name: over_seeds((seed, value - rival.per_seed[seed]) for seed, value in self.own.per_seed.items())
            for name, rival in self.rivals.items()
        }
        verdicts = {name: exceeds(gain) for name, gain in gains.items()}
        # It must beat every rival, so the rival that it does worst against decides.
        rival = min(gains, key=lambda name: (WORST_FIRST.index(verdicts[name]), gains[name].mean or 0))
        summary = f"No seed has {FEWEST_POINTS} runs with the signal that differ in this outcome."
        if self.own.seeds:
            summary = (
                f"Its rank correlation is {self.own.mean:.2f} against {self.rivals[rival].mean:.2f} for "
                f"{rival}, its hardest rival: a difference of {with_interval(gains[rival], signed)}."
            )
        return Finding(
            id=f"ranking/{self.outcome}/{self.signal.name}",
            claim=f"Early on, the {self.signal.label} ranks the runs by {OUTCOMES[self.outcome]} better than "
            f"{listed(self.rivals)} do.",
            verdict=verdicts[rival],
            estimate=gains[rival],
            summary=summary,
            details={
                "correlation": self.own.mean,
                "rivals": {name: r.mean for name, r in self.rivals.items()},
            },
        )


def ranking(evidence: Evidence, name: str, outcome: str) -> Ranking:
    def early(run: RunEvidence, curve: Curve | None) -> float:
        """At the signal's last checkpoint in the first tenth of training, so that nothing later leaks in."""
        signal = evidence.signal_curve(run, name)
        assert signal is not None and curve is not None
        step = signal.steps[signal.steps <= EARLY * signal.steps[-1]][-1]
        return float(curve.values[curve.steps == step][0])

    def fate(run: RunEvidence) -> float:
        if outcome == "final_accuracy":
            return float(evidence.accuracy(run).values[-1])
        flip = accuracy_flip(evidence, run)
        return -np.inf if flip is None else -flip

    by_seed = defaultdict(list)
    for run in evidence.main:
        if evidence.signal_curve(run, name) is not None:
            by_seed[run.seed].append(run)
    fates = {seed: np.array([fate(run) for run in runs]) for seed, runs in by_seed.items()}
    usable = [seed for seed, values in fates.items() if len(values) >= FEWEST_POINTS and len(set(values)) > 1]

    def correlation(predictor: Callable[[RunEvidence], float]) -> Estimate:
        values = {seed: np.array([predictor(run) for run in by_seed[seed]]) for seed in usable}
        return over_seeds((seed, spearman(values[seed], fates[seed])) for seed in usable)

    rivals = {
        "held-out accuracy": correlation(lambda run: early(run, evidence.accuracy(run))),
        "held-out loss": correlation(lambda run: -early(run, evidence.curve(run, LOSS))),
    }
    if amount := evidence.amount:
        rivals[key_word(amount)] = correlation(lambda run: run.point[amount])
    own = correlation(lambda run: run.signals[name].rises * early(run, evidence.signal_curve(run, name)))
    return Ranking(evidence.signals[name], outcome, own, rivals)
