"""The controls of held-out accuracy, and how far each is above its floor."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..evidence import ACCURACY, MAIN, TRAIN_ACCURACY, Evidence, RunEvidence, Series, beside
from ..findings import Finding
from ..statistics import Estimate, over_seeds, stays_under
from ..words.numbers import cell, plain, share, signed, with_interval
from ..words.own_words import in_own_words

TOLERANCE = 0.03
QUERY_CONTROLS = {
    "wrong-context": "with the wrong context",
    "a-only": "with A only (B redrawn at random)",
    "b-only": "with B only (A redrawn at random)",
}


class Case(NamedTuple):
    """Which runs to read, under which control, and at which checkpoint."""

    name: str
    words: str
    runs: Sequence[RunEvidence]
    control: str = "none"
    checkpoint: int = -1


def cases(evidence: Evidence) -> list[Case]:
    runs = evidence.densest
    found = [
        Case("trained", "after training", runs),
        Case("untrained", "before training", runs, checkpoint=0),
    ]
    found += [Case(name, in_own_words(words, runs[0].words), runs, name) for name, words in QUERY_CONTROLS.items()]
    for regime, spoilt in evidence.controls_by_regime.items():
        found.append(Case(regime, f"after training on {regime.replace('-', ' ')}", spoilt))
    return found


def audit_mean(runs: Sequence[RunEvidence], fact: str) -> float:
    return over_seeds((run.seed, run.audit[fact]) for run in runs).mean or 0.0


def score(
    evidence: Evidence,
    case: Case,
    series: Callable[[RunEvidence], Series | None] = lambda run: ACCURACY,
    minus: Callable[[RunEvidence], float] = lambda run: 0.0,
) -> Estimate:
    values = []
    for run in case.runs:
        wanted = series(run)
        if wanted and (curve := evidence.curve(run, wanted._replace(control=case.control))):
            values.append((run.seed, curve.values[case.checkpoint] - minus(run)))
    return over_seeds(values)


def control_finding(evidence: Evidence, case: Case) -> Finding:
    accuracy = score(evidence, case)
    reference, excess = "the floor", score(evidence, case, minus=lambda run: run.audit["floor"])
    details = {"accuracy": accuracy.mean, "above_floor": excess.mean}
    same = None
    if all(case.control in run.audit.get("same_answer", {}) for run in case.runs):
        same = over_seeds((run.seed, run.audit["same_answer"][case.control]) for run in case.runs).mean
    # Otherwise a model would fail this control by being right about the changed input.
    if same is not None and same > audit_mean(case.runs, "floor"):
        reference = "a perfect model's score"
        excess = score(evidence, case, minus=lambda run: run.audit["same_answer"][case.control])
    summary = f"Accuracy is {cell(accuracy, share)}, or {with_interval(excess, signed, f' from {reference}')}."
    if case.runs[0].regime != MAIN:
        details["train_accuracy"] = fit = score(evidence, case, lambda run: TRAIN_ACCURACY).mean
        summary += f" Its accuracy on the labels that it trained on is {plain(fit or 0)}."
    if reference != "the floor":
        summary += f" It is {signed(details['above_floor'] or 0)} from the floor."
    if same is not None:
        details["same_answer"] = same
        summary += f" A perfect model would score {share(same)}: that often, the changed input has the same answer."
    claim = f"Held-out accuracy {case.words} is at most {TOLERANCE} above {reference}."
    return Finding(f"control/{case.name}", claim, stays_under(excess, TOLERANCE), excess, summary, details=details)


def control_excess(evidence: Evidence, name: str, runs: Sequence[RunEvidence]) -> Estimate:
    """How far one control is above its floor, in the conditions of these main runs alone."""
    if case := next((each for each in cases(evidence) if each.name == name), None):
        own = case._replace(runs=beside(runs, case.runs))
        if score(evidence, own).seeds:
            return control_finding(evidence, own).estimate
    return over_seeds([])
