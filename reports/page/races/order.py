"""The primary signals' verdicts, and the same race in each condition of the sweep."""

from ...analysis.conditions import densest
from ...analysis.races.flips import HOLD
from ...analysis.races.order import Order
from ..blocks import Block, Figure, Paragraph, Section, Table, colour
from ..panels import BANDS, MOST_PANELS, lead_panel, own_bars, race_panel
from ..topics import draws

METHOD = (
    f"The model flips when its held-out accuracy crosses the bar and stays above it for {HOLD} checkpoints. "
    "A margin is held to the same bar on the same examples, and any other signal to halfway from its untrained value "
    "to its ideal. A crossing counts only if it lasts until the model's. "
    "The lead is how much earlier the signal crosses, as a share of the model's flip step; it is averaged on a "
    "logarithmic scale. Where only the signal flipped, the run is pending if accuracy is still climbing, and a false "
    "alarm if not. A signal is unreliable if over a fifth of its alarms are false, or it misses over a fifth of the "
    "flips. The primary signals were named before training and share a Bonferroni correction."
)
TERMS = {  # by a signal's metric
    "retrieval_accuracy": "The retrieval margin asks whether training examples with similar symbols, as the model "
    "represents them, vote for the right answer.",
    "target_accuracy": "The target margin asks whether an example's activation is nearest to the centroid of its true "
    "class among the training examples.",
    "separation": "Separation asks whether symbols that share a hidden value lie close, and so needs those values.",
    "top_share": "Fourier concentration is the share of variance in a checkpoint's own few strongest frequencies.",
    "neuron_relevant_share": "The best neuron's relevant share is the largest part of its squared weights that any "
    "neuron of the first layer puts on the inputs that decide the answer.",
}


@draws(Order)
def section(order: Order) -> Section:
    primary, evidence, conditions = order.primary, order.evidence, order.split()
    terms = [text for metric, text in TERMS.items() if any(lead.signal.metric == metric for lead in primary)]
    blocks: list[Block] = [*map(Paragraph, filter(None, [" ".join(terms), METHOD])), *order.findings[: len(primary)]]
    if len(conditions) > 1:
        drawn = conditions if len(conditions) <= MOST_PANELS else densest(evidence).split()[:MOST_PANELS]
        which = "each condition"
        if len(drawn) < len(conditions):
            among = "those with the most data" if evidence.amount else "the sweep's first"
            which = f"{len(drawn)} of the {len(conditions)} conditions, {among}"
        caption = f"The race in {which}. A signal leads where its curve crosses the bar left of the black one."
        if evidence.controls and evidence.amount:
            caption += " Control regimes are trained only on the most data."
        blocks.append(Figure(f"{caption}{own_bars(primary)} {BANDS}", [race_panel(each, primary) for each in drawn]))
    if len(order.first.point) > 1:
        panels = []
        for place, signal in enumerate(lead.signal for lead in primary):
            rows = [(label, lead, colour(place)) for label, lead in order.by_value[signal.name].items()]
            panels.append(lead_panel(f"lead by key {signal.name}", signal.label, rows))
        caption = "The lead at each value of each swept key, pooled over the other keys (exploratory, 95% intervals)."
        blocks.append(Figure(caption, panels))
    for signal in (lead.signal for lead in primary):
        caption = f"The {signal.label}, by condition (exploratory, 95% intervals). "
        blocks.append(
            Table(f"{caption}A flip is the mean step over the runs that have one.", order.tables[signal.name])
        )
    return Section("order", "Which flips first", blocks)
