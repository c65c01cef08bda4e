"""Invariance to a redrawn subtree: over the training set's size, and through training."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from ...analysis.evidence import Curve, Evidence, RunEvidence, Series
from ...analysis.races.precedence import Lead
from ...analysis.selection import select
from ...analysis.validation import chosen, over_sizes
from ...analysis.words.numbers import cell
from ...analysis.words.sites import conditions, layer_of, measured_by, site_words
from ...page.blocks import Block, Figure, Line, LinePanel, Paragraph, Section, Table, colour, dashes
from ...page.panels import BANDS, capped, gather
from .learning import SIZE
from .thresholds import NEAR, hierarchy_sweeps, log_sizes, marks, near, short_title, thresholds

METHOD = (
    "Sensitivity is the mean squared change of an activation when a subtree is redrawn under the same symbol, over "
    "that when the symbol is redrawn too. 0 means that only the symbol matters. Where an activation ignores the "
    "subtree, the ratio is null and is not drawn. The subtrees here are those next to the last token's own, and the "
    "activation is the read-out's. These findings are exploratory."
)


def _series(run: RunEvidence) -> dict[tuple[int, str], Series]:
    """By level and site."""
    signals = (signal for signal in run.signals.values() if signal.metric == "sensitivity")
    return {(int(str(s.variable).removeprefix("level").partition(".")[0]), str(s.site)): s.series for s in signals}


def _lines(run: RunEvidence, curves: Callable[[Series], list[tuple[int, Curve]]]) -> list[Line]:
    series = _series(run)
    last = max((layer_of(site) for _, site in series), default=0)
    return [
        Line(f"level {level}, {site_words(site)}", curves(each), colour(level - 1), dashes(back), band=not back)
        for (level, site), each in series.items()
        for back in [last - layer_of(site)]
    ]


def section(evidence: Evidence, leads: Sequence[Lead]) -> Section | None:
    shown, left_out = conditions(evidence, "invariance")
    shown = {label: runs for label, runs in shown.items() if _series(runs[0])}
    if not shown:
        return None
    groups = [measured_by(runs, evidence, "invariance") for runs in hierarchy_sweeps(evidence).values()]
    groups = [runs for runs in groups if runs and not runs[0].words["cut"] and _series(runs[0])]
    blocks: list[Block] = [Paragraph(METHOD)]
    findings, table = [], []
    for runs in groups:
        label, n_seeds = short_title(evidence, runs[0]), len({run.seed for run in runs})
        for level, series in {level: series for (level, _), series in _series(runs[0]).items()}.items():
            sizes = log_sizes(over_sizes(runs, partial(_fall, evidence, series)))
            what = f"For {label}, the last layer's sensitivity to a level-{level} subtree halves"
            for against in (step for step in (level, level + 1) if step in thresholds(runs[0])):
                finding, cells = near(f"sensitivity/{level}/P{against}/{label}", what, sizes, runs[0], against, n_seeds)
                findings.append(finding)
                table.append([label, str(level), str(against), *cells])
    if groups:
        caption = (
            f"Sensitivity against P, at the checkpoint that validation chose. Verticals are the thresholds. {BANDS}"
        )
        blocks.append(capped(caption, [_by_size(evidence, runs) for runs in groups]))
    if table:
        caption = (
            "Where the last layer's sensitivity falls to half its untrained value, beside the threshold of the "
            "subtree's own level and of the next, at which a subtree of that level first bears on the last token. "
            f"The claim is a ratio between 1/{NEAR} and {NEAR}; intervals are 95%."
        )
        blocks.append(
            Table(caption, ["model", "level", "threshold", "at P", "seeds", "predicted", "ratio", "verdict"], table)
        )
    caption = f"Sensitivity through training, with the most data.{left_out} {BANDS}"
    blocks.append(Figure(caption, [_by_step(evidence, *item) for item in shown.items()]))
    caption = (
        "Every subtree at the last checkpoint, with 95% intervals: at the position that first sees all of it, and at "
        "the read-out. A null (–) means that the subtree is ignored there."
    )
    header = ["condition", "subtree", "site", "at its own end", "at the read-out", "the latter, untrained"]
    blocks.append(Table(caption, header, [row for item in shown.items() for row in _rows(evidence, *item)]))
    return Section("sensitivity", "Subtree invariance", blocks, findings)


def _fall(evidence: Evidence, series: Series, run: RunEvidence) -> float:
    curve = evidence.curve(run, series)
    return 1 - chosen(evidence, run, series) / curve.values[0] if curve and curve.values[0] > 0 else np.nan


def _by_size(evidence: Evidence, runs: Sequence[RunEvidence]) -> LinePanel:
    def curves(series: Series) -> list[tuple[int, Curve]]:
        return over_sizes(runs, lambda run: chosen(evidence, run, series))

    title, lines = short_title(evidence, runs[0]), _lines(runs[0], curves)
    return LinePanel(
        f"sensitivity by size {title}", title, SIZE, "sensitivity", lines, {}, (0, 1.1), True, marks=marks(runs[0])
    )


def _by_step(evidence: Evidence, label: str, runs: Sequence[RunEvidence]) -> LinePanel:
    def curves(series: Series) -> list[tuple[int, Curve]]:
        found = gather(runs, lambda run: evidence.curve(run, series))
        return [(seed, curve) for seed, curve in found if not np.isnan(curve.values).all()]

    lines = _lines(runs[0], curves)
    return LinePanel(f"sensitivity by step {label}", label, "training step", "sensitivity", lines, {}, (0, 1.1), True)


def _rows(evidence: Evidence, label: str, runs: Sequence[RunEvidence]) -> list[list[str]]:
    rows, table = select(evidence, runs, "invariance", "sensitivity"), []
    for node in rows.distinct("variable"):
        for site in rows.distinct("site")[1:]:
            there = rows.where(variable=node, site=site)
            own, readout = (there.where(position=pick(there.distinct("position"))) for pick in (min, max))
            cases = (own.final(), readout.final(), readout.untrained())
            table.append([label, node, site_words(site), *(cell(case.estimate()) for case in cases)])
    return table
