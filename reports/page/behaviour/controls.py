"""Does the model generalise where it has the most data, and do the controls fail there?"""

from collections.abc import Callable, Sequence

from ...analysis.behaviour.controls import Case, audit_mean, cases, control_finding, score
from ...analysis.behaviour.subtasks import by_subtask
from ...analysis.evidence import (
    ACCURACY,
    DATA_ONLY,
    TRAIN_ACCURACY,
    Evidence,
    RunEvidence,
    Series,
    by_condition,
    describe,
)
from ...analysis.findings import Finding
from ...analysis.races.precedence import Lead
from ...analysis.statistics import exceeds
from ...analysis.words.numbers import NOTHING, cell, share, signed, with_interval
from ..blocks import BLACK, GREY, Block, Figure, IntervalPanel, Paragraph, Section, Table, colour

FLOOR = (
    "the held-out accuracy of the best predictor, fitted on the training split, that ignores at least one constituent"
)


def section(evidence: Evidence, leads: Sequence[Lead]) -> Section | None:
    if not evidence.main or evidence.by_loss or by_subtask(evidence):
        return None
    trained, *others = cases(evidence)
    controls = [case for case in others if score(evidence, case).seeds]
    where = f" at {describe({evidence.amount: trained.runs[0].point[evidence.amount]})}" if evidence.amount else ""
    accuracy, over_bar = score(evidence, trained), score(evidence, trained, minus=lambda run: run.bar)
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
        *(control_finding(evidence, case) for case in controls),
    ]

    blocks += [_figure(evidence, leads, trained, controls), _accuracy_table(evidence)]
    if n_pooled > 1:
        blocks.append(_control_table(evidence, trained, controls))
    return Section("controls", "Controls", blocks)


def _of_signal(name: str) -> Callable[[RunEvidence], Series | None]:
    return lambda run: run.signals[name].series if name in run.signals else None


def _figure(evidence: Evidence, leads: Sequence[Lead], trained: Case, controls: Sequence[Case]) -> Figure:
    def panel(label: str, series: Callable[[RunEvidence], Series | None], shade: str) -> IntervalPanel:
        rows = [(trained.words, score(evidence, trained, series), shade)]
        rows += [(case.words, score(evidence, case, series), GREY) for case in controls]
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
        cells = [score(evidence, case, lambda run: TRAIN_ACCURACY), score(evidence, case)]
        cells.append(score(evidence, case._replace(control=DATA_ONLY.control), lambda run: DATA_ONLY))
        rows.append([label, *(cell(estimate, share) for estimate in cells)])
    header = ["condition", "training accuracy", "held-out accuracy", "retrieval from the data alone"]
    shown = len(header) - all(row[-1] == NOTHING for row in rows)
    caption = "Final accuracy in every condition, with 95% intervals."
    return Table(caption, header[:shown], [row[:shown] for row in rows])


def _control_table(evidence: Evidence, trained: Case, controls: Sequence[Case]) -> Table:
    rows, grouped = [], [(case, by_condition(case.runs)) for case in (trained, *controls)]
    for label, runs in by_condition(trained.runs).items():
        own = [case._replace(runs=groups.get(label, [])) for case, groups in grouped]
        means = [audit_mean(runs, "floor"), *(score(evidence, case).mean for case in own)]
        rows.append([label, *(NOTHING if mean is None else share(mean) for mean in means)])
    header = ["condition", "floor", *(case.name for case in (trained, *controls))]
    return Table("Mean held-out accuracy under each control, condition by condition.", header, rows)
