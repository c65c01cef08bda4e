"""The panels and lines that several sections share."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from ...core.phrases import listed
from ..analysis.evidence import (
    ACCURACY,
    DATA_ONLY,
    TRAIN_ACCURACY,
    Curve,
    Evidence,
    RunEvidence,
    beside,
    by_condition,
    describe,
)
from ..analysis.races.flips import signal_bar
from ..analysis.races.precedence import SMALLEST_LEAD, Lead
from .blocks import BLACK, GREEN, GREY, Figure, IntervalPanel, Line, LinePanel, Panel, colour

MOST_PANELS = 8
BANDS = "Bands are 95% intervals over seeds."
Read = Callable[[RunEvidence], Curve | None]


def capped(caption: str, panels: Sequence[Panel]) -> Figure:
    """A figure of the first few panels, which says so if there are more."""
    if len(panels) > MOST_PANELS:
        caption += f" The first {MOST_PANELS} of {len(panels)} panels are drawn."
    return Figure(caption, panels[:MOST_PANELS])


def gather(runs: Sequence[RunEvidence], read: Read) -> list[tuple[int, Curve]]:
    return [(run.seed, curve) for run in runs if (curve := read(run)) is not None]


def signal_curves(evidence: Evidence, runs: Sequence[RunEvidence], name: str) -> list[tuple[int, Curve]]:
    return gather(runs, lambda run: evidence.signal_curve(run, name))


def showcase(evidence: Evidence) -> tuple[str, list[RunEvidence]]:
    """The condition to draw when there is room for one: the most data, and the middle of every other key.

    It is chosen by its place in the sweep, never by its result.
    """
    runs = evidence.densest
    for key in runs[0].point:
        values = list(dict.fromkeys(run.point[key] for run in runs))
        runs = [run for run in runs if run.point[key] == values[len(values) // 2]]
    return next(iter(by_condition(runs).items()))


def levels(runs: Sequence[RunEvidence]) -> dict[str, float]:
    return {"bar": float(np.mean([run.bar for run in runs]))}


def own_bars(primary: Sequence[Lead]) -> str:
    """For the caption of a race, if it draws a signal that is no margin."""
    ideals = dict.fromkeys(f"{lead.signal.ideal:g}" for lead in primary if lead.signal.kind != "margin")
    return (
        " A signal that is no margin flips at the bar of its own colour, halfway from its untrained value to its "
        f"ideal ({listed(ideals)}). Its lead depends on that convention."
        if ideals
        else ""
    )


def title(run: RunEvidence, without: str | None = None) -> str:
    """A condition in words, always starting with its task."""
    point = {key: value for key, value in run.point.items() if key != "task.name"}
    return ", ".join(filter(None, [run.task["name"], describe(point, without)]))


def headline_lines(
    evidence: Evidence, primary: Sequence[Lead], collect: Callable[[Read], list[tuple[int, Curve]]]
) -> list[Line]:
    """Accuracy, the primary signals and the data-only control, which look the same in every figure."""
    lines = [Line("the model's held-out accuracy", collect(partial(evidence.curve, series=ACCURACY)), BLACK)]
    for place, lead in enumerate(primary):
        curves = collect(partial(evidence.signal_curve, name=lead.signal.name))
        lines.append(Line(lead.signal.label, curves, colour(place), "--" if place % 2 else "-"))
    data_only = collect(partial(evidence.curve, series=DATA_ONLY))
    return [*lines, Line("control: retrieval from the data alone", data_only, GREEN, "-.", band=False)]


def race_panel(evidence: Evidence, primary: Sequence[Lead], label: str, runs: Sequence[RunEvidence]) -> LinePanel:
    """Accuracy and the primary signals through training, with the controls of the same condition."""
    lines = headline_lines(evidence, primary, partial(gather, runs))
    for lead in primary[:1]:
        curves = signal_curves(evidence, runs, lead.signal.name)
        untrained = [(seed, Curve(c.steps, np.full_like(c.values, c.values[0]))) for seed, c in curves]
        measure = lead.signal.label.partition(" at ")[0]
        lines.append(Line(f"control: {measure}, untrained", untrained, GREY, "--", band=False))
        for regime, controls in evidence.controls_by_regime.items():
            curves = signal_curves(evidence, beside(runs, controls), lead.signal.name)
            lines.append(Line(f"control: {measure}, {regime.replace('-', ' ')}", curves, colour(0), ":", band=False))
    y_label = "share of held-out examples right"
    for place, signal in enumerate(lead.signal for lead in primary):
        own = [(run, c) for run in runs if signal.kind != "margin" and (c := evidence.signal_curve(run, signal.name))]
        if own:
            y_label, steps = "share right, or the signal's scale", own[0][1].steps
            bar = np.mean([signal_bar(run, signal.name, curve) for run, curve in own])
            lines.append(Line("", [(0, Curve(steps, np.full(len(steps), bar)))], colour(place), band=False))
    lowest = min(0, *(float(curve.values.min()) for line in lines for _, curve in line.curves))
    return LinePanel(f"race {label}", title(runs[0]), "training step", y_label, lines, levels(runs), (lowest, 1))


def fit_panel(evidence: Evidence, primary: Sequence[Lead], label: str, runs: Sequence[RunEvidence]) -> LinePanel:
    """Held-out accuracy and the primary signals through training, beside training accuracy."""
    lines = headline_lines(evidence, primary, partial(gather, runs))
    fit = gather(runs, partial(evidence.curve, series=TRAIN_ACCURACY))
    lines.append(Line("the model's training accuracy", fit, GREY, ":", band=False))
    return LinePanel(f"fit {label}", label, "training step", "share of examples right", lines, levels(runs), (0, 1))


def lead_panel(name: str, title: str, rows: Sequence[tuple[str, Lead, str]]) -> IntervalPanel:
    return IntervalPanel(
        name,
        title,
        "lead, as a share of the model's time to flip",
        [(f"{label}: {lead.verdict}", lead.estimate, shade) for label, lead, shade in rows],
        {"": 0, "smallest lead that counts": SMALLEST_LEAD},
        (-1, 1),
        in_percent=True,
    )
