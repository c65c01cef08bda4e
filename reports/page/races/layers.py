"""Every signal that was not named before training, and the raw measures layer by layer."""

from collections.abc import Sequence

from ...analysis.evidence import Evidence, RunEvidence, Series
from ...analysis.races.precedence import Lead
from ...analysis.words.numbers import cell, percent_for, span
from ..blocks import Block, Figure, Line, LinePanel, Paragraph, Section, Table, colour, dashes
from ..panels import BANDS, gather, showcase

MEASURES = {
    "distance": ("Distance to the true class", "within-class spreads"),
    "target_margin": ("Target margin", "within-class spreads"),
    "retrieval_margin": ("Retrieval margin", "share of the vote"),
    "leave_one_out_accuracy": ("Retrieval, leaving one out", "share of training examples right"),
}


def section(evidence: Evidence, leads: Sequence[Lead]) -> Section | None:
    exploratory = [lead for lead in leads if not lead.primary]
    if not exploratory:
        return None
    text = (
        f"These {len(exploratory)} signals were not named before training, and their intervals are not corrected "
        "for their number: treat a verdict here as a hypothesis for another study."
    )
    if any(lead.signal.kind != "margin" for lead in exploratory):
        text += (
            " A signal that is no margin flips halfway from its untrained value to its ideal, a convention that its "
            "lead depends on."
        )
    if any(lead.signal.metric == "separation" for lead in exploratory):
        text += " Separation needs the task's hidden values."
    header = ["signal", "verdict", "lead", "seeds", "never flipped", "pending", "false alarms"]
    rows = [
        [lead.signal.label, lead.verdict, cell(lead.estimate, percent_for(lead.estimate))]
        + [str(n) for n in (lead.estimate.seeds, lead.never_flipped)]
        + [str(lead.outcomes[outcome]) for outcome in ("pending", "false alarm")]
        for lead in exploratory
    ]
    horizon = span(each.horizon for lead in exploratory for each in lead.races)
    caption = (
        f"Exploratory leads over {horizon} steps, with 95% intervals. A signal that never flipped where the model "
        "did takes the last step, so its lead only says that it came late."
    )
    blocks: list[Block] = [Paragraph(text), Table(caption, header, rows)]
    label, runs = showcase(evidence)
    if panels := _panels(evidence, runs):
        left_out = " Leaving one out uses no held-out label." * ("leave_one_out_accuracy" in evidence.by_metric)
        caption = (
            f"The measures behind the signals ({label}). Margins are means over the held-out examples, and are "
            f"positive when the answer is within reach.{left_out} {BANDS}"
        )
        blocks.append(Figure(caption, panels))
    return Section("layers", "Layer by layer", blocks, tabled=[lead.finding() for lead in exploratory])


def _panels(evidence: Evidence, runs: Sequence[RunEvidence]) -> list[LinePanel]:
    def lines(named: dict[str, Series]) -> list[Line]:
        def line(place: int, label: str, series: Series) -> Line:
            curves = gather(runs, lambda run: evidence.curve(run, series))
            return Line(label, curves, colour(place), dashes(place))

        return [line(place, *item) for place, item in enumerate(named.items())]

    signals = [
        signal for signal in runs[0].signals.values() if signal.kind == "margin" or signal.metric == "separation"
    ]
    sites = list(dict.fromkeys(signal.site for signal in signals))
    places = {f"after layer {place - 1}" if place else "embedding": site for place, site in enumerate(sites)}
    panels = []
    for metric, (title, unit) in MEASURES.items():
        by_site = lines({words: Series(metric, site) for words, site in places.items()})
        zero = {"": 0.0} if metric.endswith("margin") else {}
        panels.append(LinePanel(f"layers {metric}", title, "training step", unit, by_site, zero))
    for words, site in places.items():
        if site in (sites[0], sites[-1]):
            by_variable = lines({s.variable: s.series for s in signals if s.variable and s.site == site})
            title, unit = f"Separation, {words}", "separation (1: synonyms coincide)"
            panels.append(LinePanel(f"separation {words}", title, "training step", unit, by_variable, {"": 0.0}))
    return [panel for panel in panels if any(line.curves for line in panel.lines)]
