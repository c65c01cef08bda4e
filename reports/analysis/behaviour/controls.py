"""Does the model generalise where it has the most data, and do the controls fail there?"""

from dataclasses import dataclass, replace

from ....core.records.runs import MAIN
from .. import Analysis, Condition, Estimate, Evidence, Finding, RunEvidence, Series
from ..conditions import Measure, control_runs, densest
from ..evidence import ACCURACY, DATA_ONLY, TRAIN_ACCURACY, describe
from ..findings import TOLERANCE, Verdict
from ..verdicts import exceeds, stays_under
from ..words.numbers import Cell, TableRow, plain, share, signed, with_interval
from ..words.own_words import in_own_words
from .subtasks import by_subtask

SHUFFLED_ANEW = "The answers are shuffled among the examples, anew for every batch."
QUERY_CONTROLS = {
    "wrong-context": "with the wrong context",
    "a-only": "with A only (B redrawn at random)",
    "b-only": "with B only (A redrawn at random)",
}


@dataclass(eq=False)
class Case(Condition):
    """Runs that are read under one control, at one checkpoint."""

    phrase: str
    control: str = "none"
    checkpoint: int = -1

    def score(self, series: Series = ACCURACY) -> Estimate:
        return self.final(series._replace(control=self.control), self.checkpoint)

    def signal_score(self, name: str) -> Estimate:
        def value(run: RunEvidence) -> float:
            return self.evidence.final(
                run, Series.of(run.signals[name])._replace(control=self.control), self.checkpoint
            )

        return self.keep(lambda run: name in run.signals).per_run(value)

    def _above(self, reference: Measure) -> Estimate:
        series = ACCURACY._replace(control=self.control)
        return self.per_run(lambda run: self.evidence.final(run, series, self.checkpoint) - (reference(run) or 0))

    def finding(self) -> Finding:
        def same_answer(run: RunEvidence) -> float | None:
            return run.audit.get("same_answer", {}).get(self.control)

        accuracy, reference, excess = self.score(), "the floor", self._above(lambda run: run.audit["floor"])
        details = {"accuracy": accuracy.mean, "above_floor": excess.mean}
        same = None if None in map(same_answer, self.runs) else self.per_run(same_answer).mean
        # Otherwise a model would fail this control by being right about the changed input.
        if by_chance := same is not None and same > (self.audited("floor").mean or 0):
            reference, excess = "a perfect model's score", self._above(same_answer)
        summary = f"Accuracy is {Cell(accuracy, share)}, or {with_interval(excess, signed, f' from {reference}')}."
        if self.first.regime != MAIN:
            details["train_accuracy"] = fit = self.score(TRAIN_ACCURACY).mean
            if self.first.audit.get("fresh") and self.first.regime == "random-labels":
                summary += f" {self.first.words.get('control', SHUFFLED_ANEW)} So there is nothing to memorise,"
                summary += f" and its accuracy on such examples is {plain(fit or 0)}."
            else:
                summary += f" Its accuracy on the labels that it trained on is {plain(fit or 0)}."
        if by_chance:
            summary += f" It is {signed(details['above_floor'] or 0)} from the floor."
        if same is not None:
            details["same_answer"] = same
            summary += f" A perfect model would score {share(same)}: that often, the changed input has the same answer."
        claim = f"Held-out accuracy {self.phrase} is at most {TOLERANCE} above {reference}."
        return Finding(
            f"control/{self.label}", claim, stays_under(excess, TOLERANCE), excess, summary, details, bounds=[TOLERANCE]
        )

    def only(self, condition: Condition) -> "Case":
        """At the places in the sweep that these main runs have."""
        return replace(self, runs=condition.beside(self).runs)


def accuracies(runs: Condition) -> TableRow:
    training, heldout = (Cell(runs.final(series), share) for series in (TRAIN_ACCURACY, ACCURACY))
    return {"training accuracy": training, "held-out accuracy": heldout}


def cases(evidence: Evidence) -> dict[str, Case]:
    """The trained model, and then each of its controls."""
    runs, words = evidence.densest, evidence.densest[0].words
    found = [
        Case("trained", evidence, runs, "after training"),
        Case("untrained", evidence, runs, "before training", checkpoint=0),
        *(Case(name, evidence, runs, in_own_words(phrase, words), name) for name, phrase in QUERY_CONTROLS.items()),
    ]
    taken = {"condition", "floor", *(case.label for case in found)}  # a user's own control may have any name
    for regime, spoilt in control_runs(evidence).items():
        label = f"regime {regime}" if regime in taken else regime
        found.append(Case(label, evidence, spoilt.runs, f"after training on {regime.replace('-', ' ')}"))
    return {case.label: case for case in found}


class Controls(Analysis):
    def __post_init__(self) -> None:
        evidence, amount = self.evidence, self.evidence.amount
        if evidence.by_loss or by_subtask(evidence):
            return
        self.trained, *others = cases(evidence).values()
        self.measured = [case for case in others if case.score().seeds]
        self.where = f" at {describe({amount: self.trained.first.point[amount]})}" if amount else ""
        self.pooled = densest(evidence).split()
        self.findings += [self._generalises(), *(case.finding() for case in self.measured)]
        for each in self.split():
            row = {"condition": each.label, **accuracies(each)}
            if (retrieved := each.final(DATA_ONLY)).seeds:
                row["retrieval from the data alone"] = Cell(retrieved, share)
            self.tabulate("accuracy", row)
        for each in self.pooled:
            scores = {case.label: Cell(case.only(each).score().mean, share) for case in (self.trained, *self.measured)}
            self.tabulate(
                "controls", {"condition": each.label, "floor": Cell(each.audited("floor").mean, share), **scores}
            )

    def _generalises(self) -> Finding:
        accuracy, over_bar = self.trained.final(), self.trained.over_bar()
        summary = (
            f"Its final accuracy is {Cell(accuracy, share)}, or {with_interval(over_bar, signed, ' from the bar')}."
        )
        claim = f"The trained model{self.where} passes the bar on held-out examples"
        claim += f", on average over {len(self.pooled)} conditions." if self.pooled[1:] else "."
        no_room = self.trained.bar >= 1
        summary += " A blind guess already scores as well as is possible, so no model could pass." * no_room
        return Finding(
            "generalises",
            claim,
            Verdict.VOID if no_room else exceeds(over_bar),
            over_bar,
            summary,
            {"accuracy": accuracy.mean},
        )
