"""Does a signal flip before each step of a hierarchy's loss?"""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from ....core.phrases import count, listed
from ...analysis.evidence import Curve, Evidence, RunEvidence
from ...analysis.races.flips import HOLD, rival
from ...analysis.races.precedence import Lead, leads
from ...analysis.words.numbers import NOTHING, cell, percent_for, span
from ..blocks import BLACK, Block, Figure, Line, LinePanel, Paragraph, Section, Table, colour
from ..panels import BANDS, gather, lead_panel, showcase, title

METHOD = (
    "Step ℓ of the loss flips when the held-out loss passes halfway between two exact plateaus, those for the last "
    f"s^(ℓ − 1) − 1 and s^ℓ − 1 tokens, and stays there for {HOLD} checkpoints. A signal flips halfway from its "
    "untrained value to its ideal: no sensitivity, or the exact limit of decoding. That scale is a convention, and "
    "the lead depends on it. The lead is the loss's flip step minus the signal's, over the loss's. A subtree of "
    "level ℓ first bears on the last token at step ℓ + 1. The primary signals were named before training, and share "
    "a Bonferroni correction."
)


def section(evidence: Evidence, over_accuracy: Sequence[Lead]) -> Section | None:
    found = leads(evidence, over_loss_steps=True)
    if not found:
        return None
    primary, exploratory = ([lead for lead in found if lead.primary == wanted] for wanted in (True, False))
    blocks: list[Block] = [Paragraph(METHOD), *(lead.finding() for lead in primary)]
    if primary:
        runs = showcase(evidence)[1]
        steps = sorted({lead.signal.loss_step or 0 for lead in primary})
        rows = [
            (f"{_short(lead)}, step {lead.signal.loss_step}", lead, colour(place)) for place, lead in enumerate(primary)
        ]
        caption = (
            "Each curve on its own scale, from its start (0) to its ideal (1); it flips at a half. The last panel "
            f"pools every run whose loss took the step: right of zero is earlier. {BANDS}"
        )
        panels = [_race(evidence, runs, primary, step) for step in steps]
        blocks.append(Figure(caption, [*panels, lead_panel("leads over steps", "Lead over the loss's step", rows)]))
    blocks += [*_undecidable(found), _table(found)]
    answers = [_answer(primary)] if primary else []
    tabled = [lead.finding() for lead in exploratory]
    return Section("loss-steps", "Before the loss steps down?", blocks, tabled, answers=answers)


def _short(lead: Lead) -> str:
    return (
        re.sub(r" (of|to) a (level-\d+) \w+", r", \2,", lead.signal.label)
        .replace("the ", "")
        .replace("level-", "level ")
    )


def _answer(primary: Sequence[Lead]) -> str:
    word = "no" if {lead.verdict for lead in primary} <= {"lags", "no earlier"} else "undecided"
    # A bare "yes" would be read as being about the directions, which the report's title asks about.
    if ahead := [lead for lead in primary if lead.verdict == "precedes"]:
        named = listed(f"{lead.signal.label} (step {lead.signal.loss_step})" for lead in ahead)
        word = f"{'yes, for' if len(ahead) == len(primary) else 'shown only for'} {named}"
    told = (
        f"{lead.signal.label}, over {lead.signal.rival}, "
        f"{cell(lead.estimate, percent_for(lead.estimate))} ({lead.verdict})"
        for lead in primary
    )
    return (
        f"Before the loss steps down: {word}. The leads of the {count(len(primary), 'signal')} named before training, "
        f"with {100 * primary[0].level:.3g}% intervals, are: {'; '.join(told)}."
    )


def _race(evidence: Evidence, runs: Sequence[RunEvidence], primary: Sequence[Lead], step: int) -> LinePanel:
    def scaled(run: RunEvidence, name: str) -> Curve | None:
        curve = evidence.signal_curve(run, name)
        if curve is None or np.isclose(curve.values[0], run.signals[name].ideal):
            return None
        return Curve(curve.steps, (curve.values - curve.values[0]) / (run.signals[name].ideal - curve.values[0]))

    lines = [Line(f"step {step} of the loss", gather(runs, lambda run: rival(evidence, run, step)[0]), BLACK)]
    for place, signal in enumerate(lead.signal for lead in primary):
        if signal.loss_step == step:
            curves = [(run.seed, curve) for run in runs if (curve := scaled(run, signal.name))]
            lines.append(Line(signal.label, curves, colour(place), "--" if place % 2 else "-"))
    name = f"{title(runs[0])}: step {step}"
    return LinePanel(f"race step {step}", name, "training step", "progress", lines, {"flip": 0.5}, (-0.1, 1.1), True)


def _undecidable(found: Sequence[Lead]) -> Iterator[Paragraph]:
    reasons: dict[int, list[str | None]] = {}
    for lead in found:
        reasons.setdefault(lead.signal.loss_step or 0, []).append(lead.undecidable_because)
    told = [f"At step {step}, no race can be decided, because {why[0]}." for step, why in reasons.items() if all(why)]
    if told:
        yield Paragraph(" ".join(told))


def _table(found: Sequence[Lead]) -> Table:
    steps = sorted({lead.signal.loss_step or 0 for lead in found})
    cells: dict[str, dict[int | None, str]] = {}
    for lead in sorted(found, key=lambda lead: lead.signal.label):
        alone = [f"{lead.outcomes[word]} {word}" for word in ("pending", "false alarm") if lead.outcomes[word]]
        alone += [f"{lead.never_flipped} never flipped"] if lead.never_flipped else []
        size = cell(lead.estimate, percent_for(lead.estimate))
        if lead.timed and lead.never_flipped == len(lead.timed) and not alone[1:]:
            size, alone = "never flips", []
        text = f"{lead.verdict}{' (primary)' * lead.primary}: {size}"
        cells.setdefault(lead.signal.label, {})[lead.signal.loss_step] = "; ".join([text, *alone])
    caption = (
        f"Every signal against every step, over {span(each.horizon for lead in found for each in lead.races)} "
        "training steps. Those that are not primary are exploratory, with uncorrected 95% intervals. A signal that "
        "never flipped takes the last step, so its lead only says that it came late."
    )
    rows = [[label, *(by_step.get(step, NOTHING) for step in steps)] for label, by_step in cells.items()]
    return Table(caption, ["signal", *(f"step {step}" for step in steps)], rows)
