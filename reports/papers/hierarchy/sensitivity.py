"""Invariance to a redrawn subtree: over the training set's size, and through training."""

from collections.abc import Callable
from itertools import product

import numpy as np

from ...analysis import Analysis, Band, Condition, RunEvidence, Series
from ...analysis.behaviour.losses import chosen
from ...analysis.statistics import band
from ...analysis.words.numbers import Cell, TableRow
from ...analysis.words.sites import layer_of, site_words
from ...page.blocks import Block, Figure, Line, LinePanel, Paragraph, Section, Table, colour, dashes
from ...page.panels import BANDS, STEP, capped
from ...page.topics import draws, featured, rows_of
from .thresholds import NEAR, SIZE, at_best, log_sizes, marks, near, over_sizes, short_title, sweeps, thresholds

METHOD = (
    "Sensitivity is the mean squared change of an activation when a subtree is redrawn under the same symbol, over "
    "that when the symbol is redrawn too. 0 means that only the symbol matters. Where an activation ignores the "
    "subtree, the ratio is null and is not drawn. The subtrees here are those next to the last token's own, and the "
    "activation is the read-out's. These findings are exploratory."
)


def _series(run: RunEvidence) -> dict[tuple[int, str], Series]:
    """By level and site."""
    signals = (signal for signal in run.signals.values() if signal.metric == "sensitivity")
    return {(int(str(s.variable).removeprefix("level").partition(".")[0]), str(s.site)): Series.of(s) for s in signals}


class Subtrees(Analysis):
    """In one condition, at the last checkpoint."""

    probe = "invariance"

    def __post_init__(self) -> None:
        if not _series(self.first):
            return
        rows, self.tables["subtrees"] = self.rows("sensitivity"), []
        for node, site in product(rows.distinct("variable"), rows.distinct("site")[1:]):
            there = rows.where(variable=node, site=site)
            own, readout = (there.where(position=pick(there.distinct("position"))) for pick in (min, max))
            row: TableRow = {"condition": self.label, "subtree": node, "site": site_words(site)}
            row |= {"at its own end": Cell(own.final().estimate()), "at the read-out": Cell(readout.final().estimate())}
            self.tabulate("subtrees", row | {"the latter, untrained": Cell(readout.untrained().estimate())})


class Sensitivity(Analysis):
    def __post_init__(self) -> None:
        self.subtrees = Subtrees.of(self.evidence)
        if not self.subtrees:
            return
        self.tables["subtrees"] = rows_of(self.subtrees, "subtrees")
        measured = (each.having("invariance") for each in sweeps(self, "plateaus"))
        self.sweeps = [each for each in measured if each.runs and not each.first.words["cut"] and _series(each.first)]
        for sweep in self.sweeps:
            for level, series in {level: series for (level, _), series in _series(sweep.first).items()}.items():
                self._halving(sweep, level, series)

    def _halving(self, sweep: Condition, level: int, series: Series) -> None:
        def fall(run: RunEvidence) -> float:
            untrained = self.evidence.final(run, series, 0)
            return 1 - chosen(self.evidence, run, series) / untrained if untrained > 0 else np.nan

        label, sizes, seeds = short_title(sweep), log_sizes(over_sizes(sweep, fall)), len({r.seed for r in sweep.runs})
        what = f"For {label}, the last layer's sensitivity to a level-{level} subtree halves"
        for against in (step for step in (level, level + 1) if step in thresholds(sweep.first)):
            finding, cells = near(f"sensitivity/{level}/P{against}/{label}", what, sizes, sweep.first, against, seeds)
            self.add(finding)
            self.tabulate("halving", {"model": label, "level": level, "threshold": against, **cells})


@draws(Sensitivity)
def section(found: Sensitivity) -> Section:
    shown, left_out = featured(found.subtrees)
    blocks: list[Block] = [Paragraph(METHOD)]
    if found.sweeps:
        caption = (
            f"Sensitivity against P, at the checkpoint that validation chose. Verticals are the thresholds. {BANDS}"
        )
        blocks.append(capped(caption, list(map(_by_size, found.sweeps))))
    if found.findings:
        caption = (
            "Where the last layer's sensitivity falls to half its untrained value, beside the threshold of the "
            "subtree's own level and of the next, at which a subtree of that level first bears on the last token. "
            f"The claim is a ratio between 1/{NEAR} and {NEAR}; intervals are 95%."
        )
        blocks.append(Table(caption, found.tables["halving"]))
    caption = f"Sensitivity through training, with the most data.{left_out} {BANDS}"
    blocks.append(Figure(caption, list(map(_by_step, shown))))
    caption = (
        "Every subtree at the last checkpoint, with 95% intervals: at the position that first sees all of it, and at "
        "the read-out. A null (–) means that the subtree is ignored there."
    )
    return Section("sensitivity", "Subtree invariance", [*blocks, Table(caption, rows_of(shown, "subtrees"))])


def _lines(run: RunEvidence, curves: Callable[[Series], Band]) -> list[Line]:
    last, lines = max((layer_of(site) for _, site in _series(run)), default=0), []
    for (level, site), series in _series(run).items():
        if not np.isnan((found := curves(series)).mean).all():
            back = last - layer_of(site)
            lines.append(Line(f"level {level}, {site_words(site)}", found, colour(level - 1), dashes(back), not back))
    return lines


def _by_size(sweep: Condition) -> LinePanel:
    title, lines = short_title(sweep), _lines(sweep.first, lambda series: band(at_best(sweep, series)))
    name = f"sensitivity by size {title}"
    return LinePanel(name, title, SIZE, "sensitivity", lines, {}, (0, 1.1), True, marks=marks(sweep.first))


def _by_step(runs: Condition) -> LinePanel:
    lines = _lines(runs.first, runs.curves)
    return LinePanel(f"sensitivity by step {runs.label}", runs.label, STEP, "sensitivity", lines, {}, (0, 1.1), True)
