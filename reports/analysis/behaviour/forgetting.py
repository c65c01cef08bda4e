"""What a later stage keeps of the old subtasks, and whether a margin warns of their loss."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ....core.phrases import count, listed
from ...page.blocks import (
    BLACK,
    GREEN,
    Block,
    Figure,
    IntervalPanel,
    Line,
    LinePanel,
    Paragraph,
    Section,
    Table,
    colour,
)
from ...page.panels import BANDS, capped
from ..evidence import Curve, Evidence, RunEvidence, Stage, by_condition
from ..findings import Finding
from ..races.falls import Fall, falls, within_stage
from ..races.flips import HOLD
from ..races.precedence import SMALLEST_LEAD, Lead
from ..selection import estimate
from ..statistics import over_seeds, stays_under
from ..words.numbers import NOTHING, cell, percent_for, share, signed, with_interval
from ..words.sites import measured_by
from .controls import TOLERANCE
from .subtasks import HELDOUT, PROBE, Scores

QUESTION = "Does an internal margin fall before an old task's accuracy does?"
METHODS = {"none": "no retention", "replay": "replay", "echo": "noise echo", "echo-bank": "noise echo from a bank"}
METHOD = (
    "An old task is a subtask that an earlier stage trained and a later one leaves out. It falls when its held-out "
    f"accuracy sinks below its bar, halfway between its floor and 1, and stays there for {HOLD} checkpoints, even if "
    "it recovers later. Its target margin asks whether an example's activation is nearest to the centroid of its true "
    "class, fitted anew at each checkpoint, and is held to the same bar on the same examples. Steps count from the "
    "stage's start. A margin that starts nearer to the bar has less far to fall, so the last table gives both starts."
)


@dataclass(frozen=True)
class _Later:
    """One later stage of one condition."""

    label: str
    scores: Scores
    stage: Stage

    @property
    def old(self) -> list[str]:
        return [name for name in self.stage.old if name in self.scores.names]

    @property
    def end(self) -> int:
        return self.stage.start + self.stage.steps

    @property
    def is_apart(self) -> bool:
        """Whether it trains only weights that the old tasks do not use, so that nothing can be lost."""
        curves = [curve for name in self.old for _, curve in self.curves([name], "subtask_logit_margin")]
        return bool(curves) and not any(np.ptp(curve.values) for curve in curves)

    def curves(self, names: Sequence[str], metric: str, site: str | None = None) -> list[tuple[int, Curve]]:
        found = ((run.seed, self.scores.curve(run, names, metric, site)) for run in self.scores.runs)
        return [(seed, within_stage(curve, self.stage)) for seed, curve in found if curve]


def section(evidence: Evidence, leads: Sequence[Lead]) -> Section | None:
    runs = measured_by(evidence.main, evidence, PROBE)
    laters = [later for group in by_condition(runs).values() for later in _laters(evidence, group)]
    missed = dict.fromkeys(name for later in laters for name in later.stage.old if name not in later.old)
    left_out = f"Left out, because probe.{PROBE}.names does not list them: the old tasks"
    gaps = [Paragraph(f"{left_out} {listed(missed)}.")] if missed else []
    laters = [later for later in laters if later.old]
    if all(later.is_apart for later in laters):
        return Section("forgetting", "Forgetting", gaps) if gaps else None
    raced = [fall for fall in falls(evidence, runs) if fall.lead.primary or fall.lead.timed]
    kept = [_kept(later) for later in laters]
    caption = (
        "The old tasks through the later stage, as their mean; a margin is drawn as the share of held-out examples on "
        f"which it is positive. A margin warns where its curve sinks below the bar left of the black one. {BANDS}"
    )
    blocks: list[Block] = [capped(caption, [_panel(later, raced) for later in laters]), Paragraph(METHOD)]
    blocks += [*gaps, *kept, *(fall.finding() for fall in raced)]
    if any(fall.lead.timed for fall in raced):
        caption = (
            "Right of zero, the margin falls first. Small dots are seeds; diamonds are means with their intervals."
        )
        blocks.append(Figure(caption, [_leads([fall for fall in raced if fall.lead.timed])]))
    caption = f"The same margins in their own units, as means over the old tasks' held-out examples. {BANDS}"
    blocks.append(Figure(caption, _margins(laters, raced)))
    if raced:
        blocks.append(_table(evidence, runs, laters, raced))
    told = sorted((fall for fall in raced if fall.lead.primary), key=lambda fall: fall.verdict != "precedes")
    answers = [" ".join(fall.sentence() for fall in told)] * bool(told) + [_retention(laters)]
    question = QUESTION if told else "Does a later stage keep the old tasks?"
    return Section("forgetting", "Forgetting", blocks, question=question, answers=answers, foremost=True)


def _laters(evidence: Evidence, runs: Sequence[RunEvidence]) -> list[_Later]:
    stages = runs[0].stages[1:]
    return [
        _Later(_label(runs[0], stage, place), Scores(evidence, runs), stage) for place, stage in enumerate(stages, 2)
    ]


def _label(run: RunEvidence, stage: Stage, number: int) -> str:
    named = (f"train.stage{number}.retention", *["train.retention"] * (len(run.stages) == 2))
    others = (f"{key.partition('.')[2]} {value}" for key, value in run.point.items() if key not in named)
    return ", ".join([METHODS[stage.retention], *others, *[f"stage {number}"] * (len(run.stages) > 2)])


def _retention(laters: Sequence[_Later]) -> str:
    def ends(later: _Later) -> str:
        before, after = (later.scores.at(later.old, HELDOUT, step).mean() for step in (later.stage.start, later.end))
        return f"from {share(before)} to {share(after)} with {later.label}"

    return f"The old tasks' held-out accuracy goes {listed(map(ends, laters))}."


def _kept(later: _Later) -> Finding:
    before, after = (later.scores.at(later.old, HELDOUT, step) for step in (later.stage.start, later.end))
    loss = estimate(before - after)
    summary = (
        f"Over {count(len(later.old), 'old task')}, held-out accuracy goes from {cell(estimate(before), share)} to "
        f"{cell(estimate(after), share)}: a change of {with_interval(estimate(after - before), signed)}."
    )
    learnt = estimate(later.scores.at(later.stage.mix, HELDOUT, later.end))
    if learnt.mean is not None:
        summary += f" What the stage trains on reaches {cell(learnt, share)}."
    claim = f"With {later.label}, the old tasks lose at most {TOLERANCE} of accuracy."
    details = {"before": before.mean(), "after": after.mean(), "new": learnt.mean}
    verdict = "void" if later.is_apart else stays_under(loss, TOLERANCE)
    summary += " The stage trains no weight that they use, so nothing could be lost." * later.is_apart
    return Finding(f"kept/{later.label}", claim, verdict, loss, summary, False, details, True)


def _panel(later: _Later, raced: Sequence[Fall]) -> LinePanel:
    lines = [Line("old tasks: held-out accuracy", later.curves(later.old, HELDOUT), BLACK)]
    for place, signal in enumerate(fall.lead.signal for fall in raced):
        curves = later.curves(later.old, signal.metric, signal.site)
        lines.append(Line(f"old tasks: {signal.label}", curves, colour(place), "--" if place % 2 else "-"))
    lines.append(Line("new tasks: held-out accuracy", later.curves(later.stage.mix, HELDOUT), GREEN, ":", band=False))
    labels, bar = ("steps into the stage", "share of examples right"), {"mean bar": later.scores.bar(*later.old)}
    lowest = min(float(curve.values.min()) for line in lines for _, curve in line.curves)
    return LinePanel(f"forgetting {later.label}", later.label, *labels, lines, bar, (min(lowest, 0.4), 1), log_x=True)


def _leads(raced: Sequence[Fall]) -> IntervalPanel:
    rows = [(f"{f.lead.signal.label}: {f.verdict}", f.lead.estimate, colour(place)) for place, f in enumerate(raced)]
    marks, x_label = {"": 0, "smallest lead that counts": SMALLEST_LEAD}, "lead, as a share of the time to the fall"
    return IntervalPanel("fall leads", "Lead over all cases that fell", x_label, rows, marks, (-1, 1), in_percent=True)


def _margins(laters: Sequence[_Later], raced: Sequence[Fall]) -> list[LinePanel]:
    kinds: list[tuple[str, str, str, str | None]] = [("logit margin", "logits", "subtask_logit_margin", None)]
    kinds += [(f.lead.signal.label, "within-class spreads", "subtask_target_margin", f.lead.signal.site) for f in raced]
    return [
        LinePanel(
            *(f"old {title}", f"Old tasks: {title}", "steps into the stage", unit),
            [Line(each.label, each.curves(each.old, metric, site), colour(k)) for k, each in enumerate(laters[:6])],
            {"": 0.0},
            log_x=True,
        )
        for title, unit, metric, site in kinds
    ]


def _table(evidence: Evidence, runs: list[RunEvidence], laters: Sequence[_Later], raced: Sequence[Fall]) -> Table:
    rows, shown = [], {fall.lead.signal.name for fall in raced}
    for group in by_condition(runs).values():
        later = next((each for each in laters if each.scores.runs[0] is group[0]), None)
        for fall in falls(evidence, group, exploratory=True):
            if later and fall.lead.signal.name in shown:
                rows.append([later.label, fall.lead.signal.label, *_row(later, fall)])
    header = ["condition", "signal", "accuracy at the start", "signal at the start", "fell", "median step"]
    caption = "The race in each condition (exploratory, 95% intervals). The starts are means over all the old tasks."
    return Table(caption, [*header, "margin first", "lead", "false alarms"], rows)


def _row(later: _Later, fall: Fall) -> list[str]:
    def start(metric: str, site: str | None = None) -> str:
        curves = later.curves(later.old, metric, site)
        return share(over_seeds((seed, curve.values[0]) for seed, curve in curves).mean or 0)

    lead = fall.lead
    steps = [each.model_flip for each in lead.timed if each.model_flip]
    return [
        *(start(HELDOUT), start(lead.signal.metric, lead.signal.site)),
        f"{lead.outcomes['flipped']} of {len(lead.races)}",
        f"{np.median(steps):,.0f}" if steps else NOTHING,
        str(fall.first),
        cell(lead.estimate, percent_for(lead.estimate)),
        str(lead.outcomes["false alarm"]),
    ]
