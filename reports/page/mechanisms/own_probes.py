"""What a user's own probes measured. The report cannot know what it means, so it only draws it."""

from ...analysis import Condition, Series
from ...analysis.conditions import showcase
from ...analysis.evidence import EMBEDDING
from ...analysis.mechanisms.own_probes import OwnProbes
from ...analysis.words.sites import PARTS, site_words
from ..blocks import GREY, Line, LinePanel, Paragraph, Section, colour
from ..panels import BANDS, STEP, capped
from ..topics import draws


@draws(OwnProbes)
def section(found: OwnProbes) -> Section:
    drawn = showcase(found.evidence)
    panels = [panel for item in enumerate(found.series.values()) if (panel := _panel(drawn, *item)).lines]
    caption = f"What the study's own probes measured ({drawn.label}). A value per example is drawn as its mean. {BANDS}"
    absent = Paragraph(f"They were not measured in {drawn.label}, the condition drawn here. See estimates.json.")
    return Section("own-probes", "The study's own probes", [capped(caption, panels) if panels else absent])


def _panel(runs: Condition, place: int, by_site: list[Series]) -> LinePanel:
    lines = [Line(_words(series.site), runs.curves(series), colour(order)) for order, series in enumerate(by_site)]
    metric, last = by_site[0].metric, by_site[-1]
    for regime, controls in runs.controls().items():
        lines.append(Line(f"control: {regime}, {_words(last.site)}", controls.curves(last), GREY, ":"))
    drawn = [line for line in lines if line.band]
    return LinePanel(f"own {place} {metric}", metric, STEP, metric.partition(".")[2], drawn)


def _words(site: str | None) -> str:
    if site is None:
        return "the whole model"
    return site_words(site) if site == EMBEDDING or site.rpartition(".")[2] in PARTS else site
