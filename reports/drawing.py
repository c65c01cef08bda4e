"""Panels as SVG and PDF. Each is a small figure of its own, so that a phone can stack them."""

from io import BytesIO
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from .blocks import BLACK, GREY, IntervalPanel, Line, LinePanel
from .statistics import half_width

WIDTH = 4.3  # inches, as are the other lengths
STYLE: dict[Any, Any] = {
    "font.family": "DejaVu Sans",
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.titleweight": "bold",
    "axes.titley": 1.0,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "legend.fontsize": 8.5,
    "legend.labelspacing": 0.25,
    "text.parse_math": False,
    "text.usetex": False,
    "svg.hashsalt": "reachlens",
    "savefig.bbox": None,
}


def draw(panel: LinePanel | IntervalPanel) -> dict[str, bytes]:
    """The panel's files by extension. The same panel always gives the same bytes."""
    with mpl.rc_context(STYLE):
        figure = _lines(panel) if isinstance(panel, LinePanel) else _intervals(panel)
        files = {}
        for extension, undated in (("svg", {"Date": None}), ("pdf", {"CreationDate": None})):
            buffer = BytesIO()
            figure.savefig(buffer, format=extension, metadata=undated)
            files[extension] = buffer.getvalue()
    return files


def _frame(panel: LinePanel | IntervalPanel, height: float, left: float, below: float = 0) -> tuple[Figure, Axes]:
    """Laid out by hand: a layout engine would draw every panel twice more."""
    bottom, top, right = 0.5 + below, 0.32, 0.18
    total = height + bottom + top
    figure = Figure(figsize=(WIDTH, total))
    axes = figure.add_axes((left / WIDTH, bottom / total, 1 - (left + right) / WIDTH, height / total))
    axes.set_title(panel.title, loc="left", fontsize=min(9.5, 400 / max(len(panel.title), 1)))
    axes.set_xlabel(panel.x_label)
    return figure, axes


def _over_seeds(line: Line) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Every step that some curve has, with the mean and the interval's half-width over the seeds that have it."""
    points = pd.DataFrame(
        [(seed, *point) for seed, curve in line.curves for point in zip(*curve, strict=True)],
        columns=["seed", "step", "value"],
    )
    by_step = points.groupby(["step", "seed"]).value.mean().groupby("step").agg(["mean", "std", "count"])
    half = half_width(by_step["std"].to_numpy(), by_step["count"].to_numpy())
    return by_step.index.to_numpy(), by_step["mean"].to_numpy(), half


def _lines(panel: LinePanel) -> Figure:
    lines = [line for line in panel.lines if line.curves]
    figure, axes = _frame(panel, height=2.0, left=0.72, below=0.165 * len(lines) - 0.03)
    for place, line in enumerate(lines):
        steps, mean, half = _over_seeds(line)
        marker = "o" if len(steps) <= 12 and line.band else None
        style: dict[str, Any] = {"color": line.colour, "lw": 1.7 if line.band else 1.1, "zorder": 3 - place / 100}
        axes.plot(steps, mean, linestyle=line.style, marker=marker, ms=3, label=line.label, **style)
        if line.band:
            axes.fill_between(steps, mean - half, mean + half, color=line.colour, alpha=0.15, lw=0)
        if panel.log_x and place == 0:
            axes.set_xscale("log")
            axes.set_xticks(steps, [f"{step:g}" for step in steps])
            axes.minorticks_off()
    for place, (label, level) in enumerate(panel.levels.items()):
        axes.axhline(level, color=GREY, lw=0.6, zorder=0)
        # Levels can be close, so their labels take turns above and below, and then on the left.
        x, side = (0.01, "left") if place % 4 > 1 else (1, "right")
        spot: dict[str, Any] = {"xy": (x, level), "xycoords": axes.get_yaxis_transform(), "ha": side}
        shift = (0, -9 if place % 2 else 2)
        axes.annotate(label, xytext=shift, textcoords="offset points", color="#555555", fontsize=8, **spot)
    if panel.limits:
        axes.set_ylim(panel.limits[0] - 0.02, panel.limits[1] + 0.03)
    if not panel.log_x:
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    axes.margins(x=0.02)
    axes.set_ylabel(panel.y_label)
    if lines:
        figure.legend(loc="lower left", bbox_to_anchor=(0.15, 0), borderaxespad=0)
    return figure


def _intervals(panel: IntervalPanel) -> Figure:
    figure, axes = _frame(panel, height=0.42 * len(panel.rows) + 0.35, left=0.25)
    low, high = panel.limits or (-np.inf, np.inf)
    for place, (label, estimate, colour) in enumerate(panel.rows):
        backing = {"facecolor": "white", "edgecolor": "none", "pad": 0.5}
        text = label if estimate.mean is not None else f"{label}: not measured"
        axes.text(0, place - 0.25, text, transform=axes.get_yaxis_transform(), fontsize=8.5, bbox=backing)
        if estimate.mean is None:
            continue
        seeds = [value for value in estimate.per_seed.values() if low <= value <= high]
        axes.plot(seeds, [place + 0.2] * len(seeds), "o", color=colour, alpha=0.45, ms=3, mew=0)
        if estimate.interval:
            axes.plot(estimate.interval, [place] * 2, color=colour, lw=2, solid_capstyle="butt")
        marker = "<" if estimate.mean < low else ">" if estimate.mean > high else "D"
        axes.plot(np.clip(estimate.mean, low, high), place, marker, color=colour, ms=5, clip_on=False)
    for order, mark in enumerate(panel.marks.values()):
        axes.axvline(mark, color=GREY if order else BLACK, lw=0.7, ls="--" if order else "-", zorder=0)
    left, right = axes.set_xlim(panel.limits or axes.get_xlim())
    for label, mark in panel.marks.items():
        shift, side = (2, "left") if mark < left + 0.75 * (right - left) else (-2, "right")
        spot = (mark, len(panel.rows) - 0.25)
        axes.annotate(label, spot, (shift, 0), textcoords="offset points", fontsize=8, ha=side)
    if panel.in_percent:
        axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.set(ylim=(len(panel.rows) - 0.1, -0.7), yticks=[])
    axes.spines.left.set_visible(False)
    return figure
