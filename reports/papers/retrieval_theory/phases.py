"""The phase diagram: final accuracy over capacity and density, and where each margin crosses zero."""

from collections.abc import Callable

import numpy as np

from ...analysis.evidence import Evidence, RunEvidence, Series, key_word
from ...analysis.fates import final
from ...analysis.trials import Setting, settings
from ...page.blocks import BLACK, Figure, PhasePanel, colour
from ...page.panels import capped

MARGINS = {"retrieval_margin@embedding": "solid", "target_margin@last": "dashed"}


def phase_figure(evidence: Evidence) -> Figure | None:
    swept = [each for each in settings(evidence) if each.evidence.amount and each.capacities]
    panels = [panel for each in swept if (panel := _panel(each))]
    caption = (
        "Each cell is a mean final held-out accuracy. Beyond the black contour it is past the bar, and beyond a "
        "coloured one that margin's mean is positive. The theory puts them in the same place. Contours are "
        "interpolated between the cells' centres."
    )
    return capped(caption, panels) if panels else None


def _panel(setting: Setting) -> PhasePanel | None:
    evidence, amount, capacity = setting.evidence, str(setting.evidence.amount), setting.capacities[0]
    xs, ys = (sorted({run.point[key] for run in setting.runs}) for key in (amount, capacity))
    if min(len(xs), len(ys)) < 2:
        return None

    def grid(value: Callable[[RunEvidence], float]) -> np.ndarray:
        totals, counts = np.zeros((2, len(ys), len(xs)))
        for run in setting.runs:
            cell = ys.index(run.point[capacity]), xs.index(run.point[amount])
            totals[cell] += value(run)
            counts[cell] += 1
        return totals / np.where(counts, counts, np.nan)

    def margin(name: str) -> np.ndarray:
        return grid(lambda run: final(evidence, run, Series(name.partition("@")[0], run.signals[name].site)))

    contours = [("accuracy at the bar", grid(lambda run: final(evidence, run) - run.bar), BLACK, "solid")]
    for place, (name, style) in enumerate(MARGINS.items()):
        if all(name in run.signals for run in setting.runs):
            contours.append((f"{setting.runs[0].signals[name].label} at 0", margin(name), colour(place), style))
    accuracy = grid(lambda run: final(evidence, run))
    return PhasePanel(
        f"phases {setting.label}", setting.label, key_word(amount), key_word(capacity), xs, ys, accuracy, contours
    )
