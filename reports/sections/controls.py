"""Does the model generalise where it has the most data, and do the controls fail there?"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..blocks import BLACK, GREY, Block, Figure, IntervalPanel, Paragraph, Section, Table, colour
from ..evidence import (
    ACCURACY,
    DATA_ONLY,
    MAIN,
    TRAIN_ACCURACY,
    Evidence,
    RunEvidence,
    Series,
    beside,
    by_condition,
    describe,
)
from ..findings import Finding
from ..own_words import in_own_words
from ..precedence import Lead
from ..statistics import Estimate, exceeds, over_seeds, stays_under
from ..subtask_scores import by_subtask
from ..wording import NOTHING, cell, plain, share, signed, with_interval
from .audit import audit_mean

TOLERANCE = 0.03
FLOOR = (
    "the held-out accuracy of the best predictor, fitted on the training split, that ignores at least one constituent"
)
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


def _read(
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


def _of_signal(name: str) -> Callable[[RunEvidence], Series | None]:
    return lambda run: run.signals[name].series if name in run.signals else None


def _finding(evidence: Evidence, case: Case) -> Finding:
    accuracy = _read(evidence, case)
    reference, excess = "the floor", _read(evidence, case, minus=lambda run: run.audit["floor"])
    details = {"accuracy": accuracy.mean, "above_floor": excess.mean}
    same = None
    if all(case.control in run.audit.get("same_answer", {}) for run in case.runs):
        same = over_seeds((run.seed, run.audit["same_answer"][case.control]) for run in case.runs).mean
    # Otherwise a model would fail this control by being right about the changed input.
    if same is not None and same > audit_mean(case.runs, "floor"):
        reference = "a perfect model's score"
        excess = _read(evidence, case, minus=lambda run: run.audit["same_answer"][case.control])
    summary = f"Accuracy is {cell(accuracy, share)}, or {with_interval(excess, signed, f' from {reference}')}."
    if case.runs[0].regime != MAIN:
        details["train_accuracy"] = fit = _read(evidence, case, lambda run: TRAIN_ACCURACY).mean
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
        if _read(evidence, own).seeds:
            return _finding(evidence, own).estimate
    return over_seeds([])


def section(evidence: Evidence, leads: Sequence[Lead]) -> Section | None:
    if not evidence.main or evidence.by_loss or by_subtask(evidence):
        return None
    trained, *others = cases(evidence)
    controls = [case for case in others if _read(evidence, case).seeds]
    where = f" at {describe({evidence.amount: trained.runs[0].point[evidence.amount]})}" if evidence.amount else ""
    accuracy, over_bar = _read(evidence, trained), _read(evidence, trained, minus=lambda run: run.bar)
    summary = f"Its final accuracy is {cell(accuracy, share)}, or {with_interval(over_bar, signed, ' from the bar')}."
    n_pooled = len(by_condition(trained.runs))
    claim = f"The trained model{where} passes the bar on held-out examples"
    claim += f", on average over {n_pooled} conditions." if n_pooled > 1 else "."
    scope = f" The claims here are judged{where}, the most data among the finished runs." if where else ""
    if n_pooled > 1:
        scope += f" Each claim pools {n_pooled} conditions, which this section's last table gives one by one."
    blocks: list[Block] = [
        Paragraph(
            f"A result means something only if it goes away when it should.{scope} The floor "
            f"is {trained.runs[0].words.get('floor', FLOOR)}."
        ),
        Finding("generalises", claim, exceeds(over_bar), over_bar, summary, details={"accuracy": accuracy.mean}),
        *(_finding(evidence, case) for case in controls),
    ]

    blocks += [_figure(evidence, leads, trained, controls), _accuracy_table(evidence)]
    if n_pooled > 1:
        blocks.append(_control_table(evidence, trained, controls))
    return Section("controls", "Controls", blocks)


def _figure(evidence: Evidence, leads: Sequence[Lead], trained: Case, controls: Sequence[Case]) -> Figure:
    def panel(label: str, series: Callable[[RunEvidence], Series | None], shade: str) -> IntervalPanel:
        rows = [(trained.words, _read(evidence, trained, series), shade)]
        rows += [(case.words, _read(evidence, case, series), GREY) for case in controls]
        x_label, marks = "share of held-out examples right", {"floor": audit_mean(trained.runs, "floor")}
        return IntervalPanel(f"controls {label}", label, x_label, rows, marks, (0, 1.02))

    panels = [panel("the model", lambda run: ACCURACY, BLACK)]
    for place, lead in enumerate(lead for lead in leads if lead.primary):
        if lead.signal.kind == "margin":
            panels.append(panel(lead.signal.label, _of_signal(lead.signal.name), colour(place)))
    caption = "Each grey row is a control, and should sit near the floor. Diamonds are means with 95% intervals."
    return Figure(caption, panels)


def _accuracy_table(evidence: Evidence) -> Table:
    rows = []
    for label, runs in by_condition(evidence.main).items():
        case = Case(label, label, runs)
        cells = [_read(evidence, case, lambda run: TRAIN_ACCURACY), _read(evidence, case)]
        cells.append(_read(evidence, case._replace(control=DATA_ONLY.control), lambda run: DATA_ONLY))
        rows.append([label, *(cell(estimate, share) for estimate in cells)])
    header = ["condition", "training accuracy", "held-out accuracy", "retrieval from the data alone"]
    shown = len(header) - all(row[-1] == NOTHING for row in rows)
    caption = "Final accuracy in every condition, with 95% intervals."
    return Table(caption, header[:shown], [row[:shown] for row in rows])


def _control_table(evidence: Evidence, trained: Case, controls: Sequence[Case]) -> Table:
    rows, grouped = [], [(case, by_condition(case.runs)) for case in (trained, *controls)]
    for label, runs in by_condition(trained.runs).items():
        own = [case._replace(runs=groups.get(label, [])) for case, groups in grouped]
        means = [audit_mean(runs, "floor"), *(_read(evidence, case).mean for case in own)]
        rows.append([label, *(NOTHING if mean is None else share(mean) for mean in means)])
    header = ["condition", "floor", *(case.name for case in (trained, *controls))]
    return Table("Mean held-out accuracy under each control, condition by condition.", header, rows)
