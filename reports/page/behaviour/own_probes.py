"""What a user's own probes measured. The report cannot know what it means, so it only draws it."""

from collections.abc import Sequence
from functools import partial

import pandas as pd

from ...analysis.evidence import EMBEDDING, Evidence, RunEvidence, Series, beside
from ...analysis.races.precedence import Lead
from ...analysis.words.sites import PARTS, site_words
from ..blocks import GREY, Figure, Line, LinePanel, Section, colour
from ..panels import BANDS, MOST_PANELS, gather, showcase


def section(evidence: Evidence, leads: Sequence[Lead]) -> Section | None:
    metrics = [metric for metric in evidence.by_metric if "." in metric]  # only a plug-in's have a dot
    if not (metrics and evidence.main):
        return None
    label, runs = showcase(evidence)
    panels = [_panel(evidence, runs, place, metric) for place, metric in enumerate(metrics[:MOST_PANELS])]
    panels = [panel for panel in panels if panel.lines]
    caption = f"What the study's own probes measured ({label}). A value per example is drawn as its mean. {BANDS}"
    if len(metrics) > MOST_PANELS:
        caption += f" The other {len(metrics) - MOST_PANELS} metrics are in measurements.parquet."
    return Section("own-probes", "The study's own probes", [Figure(caption, panels)]) if panels else None


def _panel(evidence: Evidence, runs: Sequence[RunEvidence], place: int, metric: str) -> LinePanel:
    sites = [None if pd.isna(site) else site for site in evidence.by_metric[metric]["site"].unique()]
    curves = [partial(evidence.curve, series=Series(metric, site)) for site in sites]
    lines = [Line(_words(site), gather(runs, curves[order]), colour(order)) for order, site in enumerate(sites)]
    for regime, controls in evidence.controls_by_regime.items():
        alike = beside(runs, controls)
        lines.append(Line(f"control: {regime}, {_words(sites[-1])}", gather(alike, curves[-1]), GREY, ":"))
    drawn = [line for line in lines if line.curves]
    return LinePanel(f"own {place} {metric}", metric, "training step", metric.partition(".")[2], drawn)


def _words(site: str | None) -> str:
    if site is None:
        return "the whole model"
    return site_words(site) if site == EMBEDDING or site.rpartition(".")[2] in PARTS else site
