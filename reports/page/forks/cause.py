"""Forks with an edit."""

from collections.abc import Sequence

from ....core.phrases import listed
from ...analysis import Finding
from ...analysis.forks.cause import EDITED, MATCHED, UNEDITED, Cause
from ..blocks import BLACK, GREY, Block, IntervalPanel, Line, LinePanel, Paragraph, Section, Table, colour
from ..panels import BANDS, MOST_PANELS, STEP, capped
from ..topics import draws, findings_of, rows_of

LINES = {UNEDITED: ("unedited", BLACK, "-"), EDITED: ("edited", colour(0), "-")}
LINES |= {MATCHED: ("control: the matched part", GREY, "--")}
METHOD = (
    "Each run is forked twice at one step, and keeps its batches: once with an edit to one part of the model, and once "
    "with the same edit to a matched part. The three flips are compared seed by seed. A claim needs the edit to move "
    "the flip by at least 5% against both of the others. One that never flips takes the last step."
)


@draws(Cause)
def section(*found: Cause) -> Section:
    level = f"{100 * found[0].level:.3g}%"
    tried = [(each, name) for each in found for name, trials in each.trials.items() if trials]
    shifts = f"Right of zero is later. Small dots are seeds, and the diamond is their mean with its {level} interval."
    signals = [_signal(each, name, signal) for each, name in tried for signal in each.evidence.fork["signals"]]
    blocks: list[Block] = [
        Paragraph(METHOD),
        *findings_of(found),
        capped(shifts, [_shifts(each) for each in found if any(each.trials.values())]),
        Table(f"The change is against the unedited run, with its {level} interval.", rows_of(found, "edits")),
        capped("The share of the seeds that have flipped.", [_flipped(*each) for each in tried]),
        capped(f"A curve keeps the value that it had when its flip was confirmed. {BANDS}", signals),
    ]
    question, answers = "What sets the time of the flip?", _answers(findings_of(found))
    return Section("cause", "Edits and the flip", blocks, question=question, answers=answers)


def _answers(findings: Sequence[Finding]) -> list[str]:
    by_verdict = {each.verdict: [own for own in findings if own.verdict is each.verdict] for each in findings}
    tally = listed(f"{len(own):,} {verdict}" for verdict, own in by_verdict.items())
    lead = f"Claims that an edit moves the flip by more than its control does: {tally}."
    return [lead, *(f"{each.verdict.capitalize()}: {each.claim} {each.summary}" for each in findings[:MOST_PANELS])]


def _shifts(found: Cause) -> IntervalPanel:
    arms = ((EDITED, "", colour(0)), (MATCHED, ", matched part", GREY))
    rows = [(name + words, found.shift(name, arm), ink) for name in found.edits for arm, words, ink in arms]
    rows = [row for row in rows if row[1].seeds]
    return IntervalPanel(f"cause {found.label}", found.label, "change of the flip step", rows, {"": 0}, in_percent=True)


def _flipped(found: Cause, name: str) -> LinePanel:
    lines = [Line(words, found.share_flipped(name, arm), ink, dash, False) for arm, (words, ink, dash) in LINES.items()]
    where, marks = f"{name}, {found.label}", {"edit": found.edits[name]["step"]}
    return LinePanel(f"cause {where}", where, STEP, "share of seeds flipped", lines, limits=(0, 1), marks=marks)


def _signal(found: Cause, name: str, signal: str) -> LinePanel:
    lines = [Line(words, found.course(name, arm, signal), ink, dash) for arm, (words, ink, dash) in LINES.items()]
    where, marks = f"{name}, {found.label}", {"edit": found.edits[name]["step"]}
    label = found.evidence.signals[signal].label if signal in found.evidence.signals else signal
    return LinePanel(f"cause {where} {signal}", where, STEP, label, lines, marks=marks)
