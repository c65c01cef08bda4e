"""Every signal that was not named before training, and the raw measures layer by layer."""

from ....core.phrases import listed
from ....core.records.measures import Uses
from ...analysis import Condition, Series
from ...analysis.conditions import showcase
from ...analysis.races.order import Exploratory
from ...analysis.words.numbers import span
from ..blocks import Block, Figure, Line, LinePanel, Paragraph, Section, Table, colour, dashes
from ..panels import BANDS, STEP
from ..topics import draws

MEASURES = ("distance", "target_margin", "retrieval_margin", "leave_one_out_accuracy")


@draws(Exploratory)
def section(found: Exploratory) -> Section:
    exploratory, drawn = found.leads, showcase(found.evidence)
    text = (
        f"These {len(exploratory)} signals were not named before training, and their intervals are not corrected "
        "for their number"
        if exploratory[1:]
        else "This signal was not named before training"
    ) + ": treat a verdict here as a hypothesis for another study."
    if any(lead.signal.kind != "margin" for lead in exploratory):
        text += (
            " A signal that is no margin flips halfway from its untrained value to its ideal, a convention that its "
            "lead depends on."
        )
    declared = dict.fromkeys(found.evidence.metric(lead.signal.metric) for lead in exploratory)
    # A plug-in declares no unit, and nothing is known of what it uses.
    if hidden := [metric.label for metric in declared if metric.unit and Uses.HIDDEN_VARIABLES in metric.uses]:
        text += f" The task's hidden values are needed for the {listed(hidden)}."
    horizon = span(each.horizon for lead in exploratory for each in lead.races)
    caption = (
        f"Exploratory leads over {horizon} steps, with 95% intervals. A signal that often never flips has no "
        "lead. One that fell back had flipped, and ends below the bar."
    )
    blocks: list[Block] = [Paragraph(text), Table(caption, found.tables["leads"])]
    if panels := _panels(drawn):
        left_out = " Leaving one out uses no held-out label." * ("leave_one_out_accuracy" in found.evidence.by_metric)
        caption = (
            f"The measures behind the signals ({drawn.label}). Margins are means over the held-out examples, and are "
            f"positive when the answer is within reach.{left_out} {BANDS}"
        )
        blocks.append(Figure(caption, panels))
    return Section("layers", "Layer by layer", blocks)


def _panels(runs: Condition) -> list[LinePanel]:
    def panel(name: str, metric: str, where: str, named: dict[str, Series]) -> LinePanel:
        declared = runs.evidence.metric(metric)
        lines = [Line(words, runs.curves(named[words]), colour(k), dashes(k)) for k, words in enumerate(named)]
        zero = {"": 0.0} if declared.null == 0 else {}
        return LinePanel(name, declared.label.capitalize() + where, STEP, declared.unit, lines, zero)

    signals = [each for each in runs.first.signals.values() if each.kind == "margin" or each.metric == "separation"]
    sites = list(dict.fromkeys(signal.site for signal in signals))
    first = "input layer" if any(each.label.endswith("the input layer") for each in signals) else "embedding"
    places = {f"after layer {place - 1}" if place else first: site for place, site in enumerate(sites)}
    panels = [panel(f"layers {m}", m, "", {words: Series(m, site) for words, site in places.items()}) for m in MEASURES]
    for words, site in places.items():
        if site in (sites[0], sites[-1]):
            by_variable = {each.variable: Series.of(each) for each in signals if each.variable and each.site == site}
            panels.append(panel(f"separation {words}", "separation", f", {words}", by_variable))
    return [each for each in panels if any(line.band for line in each.lines)]
