"""The first screen: the answer in a sentence, and the figure that shows it."""

from collections.abc import Sequence
from dataclasses import replace

from ....core.phrases import count
from ...analysis import Evidence, Verdict
from ...analysis.conditions import showcase
from ...analysis.races.order import data_only
from ...analysis.races.precedence import Lead, primary_leads
from ...analysis.words.numbers import plain
from ..blocks import Block, Figure, Paragraph, Section, colour
from ..panels import BANDS, lead_panel, own_bars, race_panel

ANSWER, TITLE = "answer", "Did the model's internals change before its behaviour did?"


def with_first_screen(evidence: Evidence, sections: Sequence[Section]) -> list[Section]:
    """It is a topic's own, or the primary race, or else that of the first section to ask a question."""
    first, *rest = sections
    if first.id == ANSWER:
        race = replace(_race(evidence), id="race")
        return [replace(first, blocks=[*first.blocks, *_left_out(evidence)]), race, *rest]
    opener = next((section for section in sections if section.question and section.answers), None)
    if opener is None or primary_leads(evidence):
        return [_race(evidence, [answer for each in sections if each.foremost for answer in each.answers]), *sections]
    figures = [block for block in opener.blocks if isinstance(block, Figure)][:1]
    rest = [section for section in sections if section is not opener]
    telling = [opener, *(section for section in rest if section.foremost or not opener.foremost)]
    lead, *others = (answer for section in telling for answer in section.answers)
    blocks: list[Block] = [Paragraph(lead, lead=True), *map(Paragraph, others), *_left_out(evidence), *figures]
    kept = [block for block in opener.blocks if not any(block is figure for figure in figures)]
    return [Section(ANSWER, opener.question or TITLE, blocks), replace(opener, blocks=kept), *rest]


def _left_out(evidence: Evidence) -> list[Block]:
    text = f"Left out: {count(len(evidence.missing), 'run')} that failed or did not finish."
    return [Paragraph(text)] if evidence.missing else []


def _race(evidence: Evidence, further: Sequence[str] = ()) -> Section:
    primary = primary_leads(evidence)
    # A "yes" is followed by the signal that earned it; the family's correction allows that choice.
    told = sorted(primary, key=lambda lead: lead.verdict is not Verdict.PRECEDES)
    texts = [*(lead.tally() for lead in told[:1]), *(lead.sentence() for lead in told[1:]), *further]
    blocks: list[Block] = [Paragraph(_answer(evidence, told), lead=True), *map(Paragraph, texts), *_left_out(evidence)]
    if not evidence.main:
        return Section(ANSWER, TITLE, blocks)
    drawn = showcase(evidence)
    race = race_panel(drawn, primary)
    caption = (
        "A curve flips when it crosses the bar, halfway between the best shortcut and a perfect score. "
        f"A margin is drawn as the share of held-out examples on which it is positive.{own_bars(primary)} {BANDS}"
    )
    if not primary:
        return Section(ANSWER, TITLE, [*blocks, Figure(caption, [race])])
    rows = [(lead.signal.label, lead, colour(place)) for place, lead in enumerate(primary)]
    caption += (
        " The second panel pools every run in which the model flipped: right of zero is earlier, small dots"
        " are seeds, and the diamond is their mean with its interval."
    )
    blocks.append(Figure(caption, [race, lead_panel("leads", "Lead over all runs that flipped", rows)]))
    caveat, own = "A lead shows order. It does not show that the model uses the signal.", told[0].within(drawn.runs)
    if 0 < len(own.timed) < len(told[0].timed):
        caveat += f" The verdicts pool all conditions; in {drawn.label} alone, the {own.signal.label} leads by "
        caveat += f"{own.size()}."
    if finding := data_only(drawn):
        caveat += " In the condition drawn, retrieval from the training labels alone, with no network, scores "
        caveat += f"{plain(finding.estimate.mean or 0)}."
    return Section(ANSWER, TITLE, [*blocks, Paragraph(caveat)])


def _answer(evidence: Evidence, primary: Sequence[Lead]) -> str:
    if not evidence.main:
        return "There is no answer, because no main run finished."
    if not primary:
        return "There is no answer, because no primary signal was measured."
    verdicts = [lead.verdict for lead in primary]
    if early := verdicts.count(Verdict.PRECEDES):
        return f"Yes, for {early} of {count(len(primary), 'signal')} named before training. {primary[0].sentence()}"
    late = verdicts.count(Verdict.LAGS) + verdicts.count(Verdict.NO_EARLIER)
    partly = f"No for {late} of {len(primary)} signals named before training, and undecided for the rest"
    return f"{'No' if late == len(primary) else partly if late else 'Undecided'}. {primary[0].sentence()}"
