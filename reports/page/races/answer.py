"""The first screen: the answer in a sentence, and the figure that shows it."""

from collections.abc import Sequence
from dataclasses import replace

from ....core.phrases import count
from ...analysis.evidence import DATA_ONLY, Evidence
from ...analysis.races.precedence import Lead
from ...analysis.statistics import over_seeds
from ...analysis.words.numbers import percent_for, plain, with_interval
from ...papers.retrieval_theory import scorecard
from ..blocks import Block, Figure, Paragraph, Section, colour
from ..panels import BANDS, lead_panel, own_bars, race_panel, showcase

TITLE = "Did the model's internals change before its behaviour did?"


def opening(evidence: Evidence, leads: Sequence[Lead], sections: Sequence[Section]) -> list[Section]:
    """The sections behind a first screen: the scorecard, a primary race, or else the first to ask a question."""
    if evidence.scorecard and evidence.main:
        first, *claims = scorecard.sections(evidence, leads)
        race = replace(_race(evidence, leads), id="race")
        return [replace(first, blocks=[*first.blocks, *_left_out(evidence)]), *claims, race, *sections]
    opener = next((section for section in sections if section.question and section.answers), None)
    if opener is None or any(lead.primary for lead in leads):
        answers = [answer for section in sections if section.foremost for answer in section.answers]
        return [_race(evidence, leads, answers), *sections]
    figures = [block for block in opener.blocks if isinstance(block, Figure)][:1]
    rest = [section for section in sections if section is not opener]
    telling = [opener, *(section for section in rest if section.foremost or not opener.foremost)]
    lead, *others = (answer for section in telling for answer in section.answers)
    blocks = [Paragraph(lead, lead=True), *map(Paragraph, others), *_left_out(evidence), *figures]
    kept = [block for block in opener.blocks if not any(block is figure for figure in figures)]
    return [Section("answer", opener.question or TITLE, blocks), replace(opener, blocks=kept), *rest]


def _left_out(evidence: Evidence) -> list[Block]:
    text = f"Left out: {count(len(evidence.missing), 'run')} that failed or did not finish."
    return [Paragraph(text)] if evidence.missing else []


def _race(evidence: Evidence, leads: Sequence[Lead], further: Sequence[str] = ()) -> Section:
    primary = [lead for lead in leads if lead.primary]
    # A "yes" is followed by the signal that earned it; the family's correction allows that choice.
    told = sorted(primary, key=lambda lead: lead.verdict != "precedes")
    blocks: list[Block] = [Paragraph(_answer(evidence, told), lead=True)]
    if told:
        blocks.append(Paragraph(told[0].tally()))
        blocks += [Paragraph(lead.sentence()) for lead in told[1:]]
    blocks += [*map(Paragraph, further), *_left_out(evidence)]
    if not evidence.main:
        return Section("answer", TITLE, blocks)

    label, runs = showcase(evidence)
    race = race_panel(evidence, primary, label, runs)
    caption = (
        "A curve flips when it crosses the bar, halfway between the best shortcut and a perfect score. "
        f"A margin is drawn as the share of held-out examples on which it is positive.{own_bars(primary)} {BANDS}"
    )
    if not primary:
        return Section("answer", TITLE, [*blocks, Figure(caption, [race])])
    rows = [(lead.signal.label, lead, colour(place)) for place, lead in enumerate(primary)]
    caption += (
        " The second panel pools every run in which the model flipped: right of zero is earlier, small dots"
        " are seeds, and the diamond is their mean with its interval."
    )
    blocks.append(Figure(caption, [race, lead_panel("leads", "Lead over all runs that flipped", rows)]))
    caveat = "A lead shows order. It does not show that the model uses the signal."
    drawn = told[0].within(runs)
    if 0 < len(drawn.timed) < len(told[0].timed):
        own = with_interval(drawn.estimate, percent_for(drawn.estimate))
        caveat += f" The verdicts pool all conditions; in {label} alone, the {drawn.signal.label} leads by {own}."
    data_only = over_seeds((run.seed, c.values[0]) for run in runs if (c := evidence.curve(run, DATA_ONLY)))
    if data_only.mean is not None:
        caveat += (
            f" In the condition drawn, retrieval from the training labels alone, with no network, scores "
            f"{plain(data_only.mean)}."
        )
    return Section("answer", TITLE, [*blocks, Paragraph(caveat)])


def _answer(evidence: Evidence, primary: Sequence[Lead]) -> str:
    if not evidence.main:
        return "There is no answer, because no main run finished."
    if not primary:
        return "There is no answer, because no primary signal was measured."
    verdicts = [lead.verdict for lead in primary]
    if early := verdicts.count("precedes"):
        return f"Yes, for {early} of {count(len(primary), 'signal')} named before training. {primary[0].sentence()}"
    late = verdicts.count("lags") + verdicts.count("no earlier")
    if late == len(primary):
        opening = "No"
    elif late:
        opening = f"No for {late} of {len(primary)} signals named before training, and undecided for the rest"
    else:
        opening = "Undecided"
    return f"{opening}. {primary[0].sentence()}"
