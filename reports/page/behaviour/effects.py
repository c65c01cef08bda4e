"""What each swept setting does to the flip step, and to each primary signal's lead."""

from collections.abc import Sequence
from dataclasses import replace

from ...analysis import Estimate
from ...analysis.differences.effects import Effect, Effects
from ...analysis.differences.units import times
from ..blocks import BLACK, Block, Figure, IntervalPanel, Paragraph, Section, Table, colour
from ..topics import draws

METHOD = (
    "Each value of a swept key is set against a reference value: the most training data, or else the first value "
    "of the sweep. Only runs that agree in the other keys are compared. A run that never flips is censored: it "
    "counts as flipping at some step after the last one that could show a flip, on the assumption that flip steps "
    "are log-normal. Where too few runs flip for that, there is at most a bound. A change counts from a tenth. "
    "These findings are exploratory, and each has a 95% interval over seeds, with no correction for their number."
)
LEADS = (
    "A lead needs two flips, the signal's and the model's, and either can be censored. The change in a lead leaves "
    "out the conditions in which, on either side, fewer than two seeds have both flips, and those whose checkpoints "
    "are too far apart, unless all are. So it says nothing of settings at which the model does not learn."
)


@draws(Effects)
def section(effects: Effects) -> Section:
    panels = [_flip_panel(effects.on_flip)]
    blocks: list[Block] = [Table("The model's flip step, against that at the reference.", effects.tables["flip"])]
    blocks += [Paragraph(LEADS)] if effects.leads else []
    for place, signal in enumerate(lead.signal for lead in effects.leads):
        rows = [_row(each, colour(place)) for each in effects.on_lead[signal.name] if each.finding.estimate.seeds]
        x_label, marks = "change in the lead, in points", {"no effect": 0.0}
        panels.append(IntervalPanel(f"effect {signal.name}", signal.label, x_label, rows, marks, in_percent=True))
        caption = f"The lead of the {signal.label}. A run counts as flipped where both the signal and the model did."
        blocks.append(Table(caption, effects.tables[f"lead/{signal.name}"]))
    caption = "Diamonds are estimates, with 95% intervals. An open triangle is a bound, and points to where the effect "
    figure = Figure(f"{caption}lies. A setting with neither is only in the tables.", [p for p in panels if p.rows])
    return Section("effects", "What each setting changes", [Paragraph(METHOD), figure, *blocks])


def _row(effect: Effect, ink: str) -> tuple[str, Estimate, str]:
    if effect.bound:
        return f"{effect.change}: {effect.bound[0]} {times(effect.bound[1])}", effect.finding.estimate, ink
    # Under censoring a seed has no value of its own to draw.
    return str(effect.change), replace(effect.finding.estimate, per_seed={}), ink


def _flip_panel(effects: Sequence[Effect]) -> IntervalPanel:
    known = [each for each in effects if each.bound or each.finding.estimate.mean is not None]
    bounds = [[(each.bound[1], ">" if each.bound[1] > 1 else "<", BLACK)] if each.bound else [] for each in known]
    rows, x_label = [_row(each, BLACK) for each in known], "times as late as at the reference"
    return IntervalPanel("effect flip", "The model's flip", x_label, rows, {"no effect": 1}, beside=bounds, log_x=True)
