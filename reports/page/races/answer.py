"""The first screen: the answer in a sentence, and the figure that shows it."""

from collections.abc import Sequence
from dataclasses import replace

from ....core.phrases import count
from ....core.records.audit import accuracy_base
from ...analysis import Evidence, Verdict
from ...analysis.behaviour.audit import SHORTCUT
from ...analysis.conditions import main_runs, showcase
from ...analysis.races.order import data_only
from ...analysis.races.precedence import primary_leads
from ...analysis.words.numbers import plain
from ..blocks import Block, Figure, Paragraph, Section, Table, colour
from ..panels import BANDS, aligned_panels, lead_panel, own_bars, race_panel
from .questions import QUESTIONS, looks_note

ANSWER, TITLE = "answer", "Did the model's internals change before its behaviour did?"


def with_first_screen(evidence: Evidence, sections: Sequence[Section]) -> list[Section]:
    """It is a topic's own, or the primary race, or else that of the first section to ask a question."""
    first, *rest = sections
    asked = next((section for section in sections if section.id == QUESTIONS), None)
    if first.id == ANSWER:
        race = replace(_race(evidence, asked), id="race")
        return [replace(first, blocks=[*first.blocks, *_left_out(evidence)]), race, *rest]
    opener = next((section for section in sections if section.question and section.answers), None)
    named = (signal for name, signal in evidence.signals.items() if name in evidence.primary)
    if opener is None or primary_leads(evidence) or any(signal.kind == "free" for signal in named):
        further = [answer for each in sections if each.foremost for answer in each.answers]
        return [_race(evidence, asked, further), *sections]
    figures = [block for block in opener.blocks if isinstance(block, Figure)][:1]
    rest = [section for section in sections if section is not opener]
    telling = [opener, *(section for section in rest if section.foremost or not opener.foremost)]
    lead, *others = (answer for section in telling for answer in section.answers)
    blocks: list[Block] = [Paragraph(lead, lead=True), *map(Paragraph, others), *_left_out(evidence), *figures]
    kept = [block for block in opener.blocks if not any(block is figure for figure in figures)]
    return [Section(ANSWER, opener.question or TITLE, blocks), replace(opener, blocks=kept), *rest]


def _left_out(evidence: Evidence) -> list[Block]:
    text = f"Left out: {count(len(evidence.missing), 'run')} that failed or did not finish."
    if evidence.runs and any(run.state != "failed" for run in evidence.missing):
        text += " Until all have ended, every verdict is provisional: the first runs to finish may not be typical."
    return [Paragraph(text)] if evidence.missing else []


def _race(evidence: Evidence, asked: Section | None, further: Sequence[str] = ()) -> Section:
    primary = primary_leads(evidence)
    told = sorted(primary, key=lambda lead: lead.verdict is not Verdict.PRECEDES)
    named = any(name in evidence.signals for name in evidence.primary)
    why = "no primary signal was measured" + ", with a finite value at every checkpoint" * named
    why = why if evidence.main else "no main run finished"
    blocks: list[Block] = [Paragraph(asked.answers[0] if asked else f"There is no answer, because {why}.", lead=True)]
    texts = [*(lead.sentence() for lead in told), *(lead.tally() for lead in told[:1]), looks_note(evidence), *further]
    shortcut = main_runs(evidence).keep(lambda run: accuracy_base(run.audit) < run.audit["floor"])
    blocks += (
        [Table("The four tests of each signal that was named before training.", asked.tables["signals"])]
        if asked
        else []
    )
    blocks += [*map(Paragraph, filter(None, [SHORTCUT * bool(shortcut.runs), *texts])), *_left_out(evidence)]
    if not evidence.main:
        return Section(ANSWER, TITLE, blocks)
    drawn = showcase(evidence)
    race = race_panel(drawn, primary)
    caption = "A curve flips when it crosses the bar, halfway between the best shortcut and a perfect score."
    if any(lead.signal.kind == "margin" for lead in primary):
        caption += " A margin is drawn as the share of held-out examples on which it is positive."
    caption += f"{own_bars(primary)} {BANDS}"
    if any(run.planned_steps for run in drawn.runs):
        caption += " A run that stopped after its flip keeps its last value in the mean."
    if aligned := aligned_panels(drawn, primary):
        caption += " The runs flip at different times, which blurs the mean, so the next panel puts each flip at 100%."
    if not primary:
        return Section(ANSWER, TITLE, [*blocks, Figure(caption, [race, *aligned])])
    rows = [(lead.signal.label, lead, colour(place)) for place, lead in enumerate(primary)]
    caption += (
        " The last panel pools every run in which the model flipped: right of zero is earlier, small dots"
        " are seeds, and the diamond is their mean with its interval."
    )
    blocks.append(Figure(caption, [race, *aligned, lead_panel("leads", "Lead over all runs that flipped", rows)]))
    caveat, own = "A lead shows order. It does not show that the model uses the signal.", told[0].within(drawn.runs)
    if 0 < len(own.timed) < len(told[0].timed):
        caveat += f" The verdicts pool all conditions; in {drawn.label} alone, the {own.signal.label} "
        caveat += own.size(as_lead="leads by ", as_ratio="crosses ") + "."
    if finding := data_only(drawn):
        caveat += " In the condition drawn, retrieval from the training labels alone, with no network, scores "
        caveat += f"{plain(finding.estimate.mean or 0)}."
    return Section(ANSWER, TITLE, [*blocks, Paragraph(caveat)])
