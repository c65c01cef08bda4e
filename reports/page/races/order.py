"""The primary signals' verdicts, and the same race in each condition of the sweep."""

from collections.abc import Sequence

from ...analysis.evidence import Evidence, RunEvidence, by_condition, describe
from ...analysis.races.flips import HOLD
from ...analysis.races.precedence import Lead
from ...analysis.statistics import over_seeds
from ...analysis.words.numbers import NOTHING, cell, percent_for
from ..blocks import Block, Figure, Paragraph, Section, Table, colour
from ..panels import BANDS, MOST_PANELS, lead_panel, own_bars, race_panel

METHOD = (
    f"The model flips when its held-out accuracy crosses the bar and stays above it for {HOLD} checkpoints. "
    "A margin is held to the same bar on the same examples. The lead is the model's flip step minus the "
    "signal's, over the model's, in the runs where the model flipped. Where only the signal flipped, the run "
    "is pending if accuracy is still climbing, and a false alarm if not. The primary signals were named "
    "before training and share a Bonferroni correction."
)
TERMS = {  # by a signal's metric
    "retrieval_accuracy": "The retrieval margin asks whether training examples with similar symbols, as the model "
    "represents them, vote for the right answer.",
    "target_accuracy": "The target margin asks whether an example's activation is nearest to the centroid of its true "
    "class among the training examples.",
    "separation": "Separation asks whether symbols that share a hidden value lie close, and so needs those values.",
    "top_share": "Fourier concentration is the share of variance in a checkpoint's own few strongest frequencies.",
}


def section(evidence: Evidence, leads: Sequence[Lead]) -> Section | None:
    primary = [lead for lead in leads if lead.primary]
    if not primary:
        return None
    terms = [text for metric, text in TERMS.items() if any(lead.signal.metric == metric for lead in primary)]
    texts = filter(None, [" ".join(terms), METHOD])
    blocks: list[Block] = [*map(Paragraph, texts), *(lead.finding() for lead in primary)]
    conditions = by_condition(evidence.main)
    if len(conditions) > 1:
        drawn = conditions if len(conditions) <= MOST_PANELS else by_condition(evidence.densest)
        panels = [race_panel(evidence, primary, *item) for item in list(drawn.items())[:MOST_PANELS]]
        which = "each condition"
        if len(panels) < len(conditions):
            among = "those with the most data" if evidence.amount else "the sweep's first"
            which = f"{len(panels)} of the {len(conditions)} conditions, {among}"
        caption = f"The race in {which}. A signal leads where its curve crosses the bar left of the black one."
        if evidence.controls and evidence.amount:
            caption += " Control regimes are trained only on the most data."
        blocks.append(Figure(f"{caption}{own_bars(primary)} {BANDS}", panels))
    if len(evidence.main[0].point) > 1:
        panels_by_key = [
            lead_panel(f"lead by key {lead.signal.name}", lead.signal.label, _by_value(evidence, lead, place))
            for place, lead in enumerate(primary)
        ]
        caption = "The lead at each value of each swept key, pooled over the other keys (exploratory, 95% intervals)."
        blocks.append(Figure(caption, panels_by_key))
    header = [
        "condition",
        "model flipped",
        "model's flip",
        "signal's flip",
        "lead",
        "pending",
        "false alarms",
    ]
    for lead in primary:
        caption = (
            f"The {lead.signal.label}, by condition (exploratory, 95% intervals). "
            "A flip is the mean step over the runs that have one."
        )
        blocks.append(Table(caption, header, [_row(label, lead, runs) for label, runs in conditions.items()]))
    return Section("order", "Which flips first", blocks)


def _by_value(evidence: Evidence, lead: Lead, place: int) -> list[tuple[str, Lead, str]]:
    rows = []
    for key in evidence.main[0].point:
        for value in dict.fromkeys(run.point[key] for run in evidence.main):
            part = lead.within(run for run in evidence.main if run.point[key] == value)
            if part.estimate.seeds:
                rows.append((describe({key: value}), part, colour(place)))
    return rows


def _row(label: str, whole: Lead, runs: Sequence[RunEvidence]) -> list[str]:
    lead = whole.within(runs)

    def mean_step(flip: str) -> str:
        steps = ((each.run.seed, getattr(each, flip)) for each in lead.races)
        mean = over_seeds((seed, step) for seed, step in steps if step is not None).mean
        return NOTHING if mean is None else f"{mean:,.0f}"

    outcomes = lead.outcomes
    return [
        label,
        f"{outcomes['flipped']} of {len(lead.races)}",
        mean_step("model_flip"),
        mean_step("signal_flip"),
        cell(lead.estimate, percent_for(lead.estimate)),
        str(outcomes["pending"]),
        str(outcomes["false alarm"]),
    ]
