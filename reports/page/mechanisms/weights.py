"""The weights through training, beside those of the control runs."""

from ....core.records.measures import Metric
from ...analysis import Series
from ...analysis.mechanisms.weights import MOST_INPUTS, WeightSizes
from ..blocks import GREY, Block, Figure, Line, LinePanel, Paragraph, Section, Table, colour
from ..panels import BANDS, STEP, control
from ..topics import draws, featured, rows_of

MEANINGS = {
    "neuron_relevant_share": "A relevant share is the part of the squared weights that lies on the inputs that decide "
    "the answer, so it must be told which those are.",
    "neuron_concentration": "Concentration is 0 when every input has the same part of the squared weights, and 1 when "
    "one has all; it needs nothing but the weights. The best neuron is the one of the first layer that scores highest "
    "at that checkpoint.",
    "weight_norm": "The norm is that of all the weights together.",
}


@draws(WeightSizes)
def section(*found: WeightSizes) -> Section:
    shown, left_out = featured(found)
    meanings = (MEANINGS[metric.name] for metric in shown[0].measured if metric.name in MEANINGS)
    blocks: list[Block] = [Paragraph(" ".join(meanings) + left_out)]
    for each in shown:
        caption, panels = f"The weights in {each.label}. {BANDS}", [_course(each, metric) for metric in each.measured]
        if (inputs := _inputs(each)).lines:
            caption += f" The last panel is the first run, with a line for each of up to {MOST_INPUTS} inputs."
            panels.append(inputs)
        blocks.append(Figure(caption, panels))
    blocks.append(Table("Before and after training, with 95% intervals.", rows_of(shown, "sizes")))
    return Section("weights", "The weights", blocks)


def _course(found: WeightSizes, metric: Metric) -> LinePanel:
    series = Series(metric.name)
    lines = [Line("main runs", found.curves(series), colour(0))]
    lines += [control(regime.replace("-", " "), each.curves(series)) for regime, each in found.controls().items()]
    return LinePanel(f"{metric.name} {found.label}", metric.label.capitalize(), STEP, metric.unit, lines)


def _inputs(found: WeightSizes) -> LinePanel:
    inputs, lines = found.inputs(), []
    others = "another input" if any(is_relevant for is_relevant, _ in inputs) else "an input"
    labels = {True: "a relevant input", False: others}
    for is_relevant, band in inputs:
        lines.append(Line(labels.pop(is_relevant, ""), band, colour(0) if is_relevant else GREY, shaded=False))
    marks = {"flip": found.first_flip} if found.first_flip else {}
    title = f"Each input's share of the first layer, seed {found.first.seed}"
    return LinePanel(f"inputs {found.label}", title, STEP, "share of squared weights", lines, log_y=True, marks=marks)
