"""What a panel looks like, apart from any page."""

from itertools import pairwise

import matplotlib as mpl
import numpy as np
import pytest

from reachlens.reports.analysis.estimates import Band
from reachlens.reports.analysis.statistics import over_seeds
from reachlens.reports.page.blocks import BLACK, IntervalPanel, Line, LinePanel
from reachlens.reports.page.drawing.frames import STYLE
from reachlens.reports.page.drawing.plots import PAINTERS, draw


@pytest.mark.parametrize(
    "sizes",
    [
        64 * 4.0 ** np.arange(7),
        np.geomspace(0.03, 3e5, 40),
        np.geomspace(1e4, 9e5, 20),
        np.array([1.0, 9.0]),
        8000 * (np.arange(1, 8) / 7) ** 2,
    ],
)
def test_a_log_axis_keeps_its_labels_apart(sizes):
    panel = LinePanel("name", "title", "P", "loss", [Line("loss", Band(sizes, 1 / sizes), BLACK)], log_x=True)
    with mpl.rc_context(STYLE):
        figure = PAINTERS[LinePanel](panel)
        figure.draw_without_rendering()
        low, high = figure.axes[0].get_xlim()
        labels = [each for each in figure.axes[0].get_xticklabels() if low <= each.get_position()[0] <= high]
        boxes = [each.get_window_extent() for each in labels]
    assert len(boxes) >= 2
    assert all(left.x1 + 3 < right.x0 for left, right in pairwise(boxes))


def test_a_pdf_embeds_truetype_fonts_and_is_the_same_at_any_time(monkeypatch):
    line = Line("ℓ₁ − α 中 🙂", Band(np.arange(3.0), np.arange(3.0)), BLACK)
    panel = LinePanel("name", "title", "step", "loss", [line])
    pdf = draw(panel)["pdf"]
    assert (b"/FontFile2" in pdf, b"/Type3" in pdf) == (True, False)
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "86400")  # the clock, as matplotlib and fontTools read it
    assert draw(panel)["pdf"] == pdf


def test_a_label_that_starts_with_an_underscore_is_in_the_legend():
    line = Line("_carry", Band(np.arange(3.0), np.arange(3.0)), BLACK)
    assert b"_carry" in draw(LinePanel("name", "title", "step", "loss", [line]))["svg"]


def test_small_percentages_are_told_apart_on_an_axis():
    rows = [("limit", over_seeds([(0, 0.001), (1, 0.002), (2, 0.003)]), BLACK)]
    figure = PAINTERS[IntervalPanel](IntervalPanel("name", "title", "error", rows, {"": 0}, in_percent=True))
    figure.draw_without_rendering()
    labels = [each.get_text() for each in figure.axes[0].get_xticklabels()]
    assert "0.2%" in labels and len(set(labels)) == len(labels)
