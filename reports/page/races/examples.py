"""The per-example forecast."""

from ...analysis.forecasting.one_to_one import ExampleForecasts
from ...analysis.forecasting.turns import EARLIEST, LATER
from ...analysis.words.numbers import percent
from ..blocks import BLACK, Block, Figure, IntervalPanel, Paragraph, Section, colour
from ..topics import draws

METHOD = (
    "Here a signal stands against the logit margin, and not beside it. Take the held-out examples that the "
    f"model gets wrong at step t, and ask which it gets right at the first checkpoint from step {LATER}t. The "
    f"AUROC of a margin for that is averaged over each run's checkpoints from {EARLIEST:.0%} to "
    f"{percent(1 / LATER)} of training, and then over the main runs. These findings are exploratory."
)


@draws(ExampleForecasts)
def section(found: ExampleForecasts) -> Section:
    shown = [(colour(place), each) for place, each in found.forecasts.items()]
    skills = [(each.signal.label, each.mean("signal"), shade) for shade, each in shown]
    skills.append(("control: the model's logit margin", shown[0][1].mean("logits"), BLACK))
    gains = [(each.signal.label, each.gain, shade) for shade, each in shown]
    panels = [
        IntervalPanel("forecast", "Forecasting skill", "AUROC for turning right", skills, {"chance": 0.5}),
        IntervalPanel("forecast gain", "Gain over the logit margin", "difference in AUROC", gains, {"no gain": 0}),
    ]
    caption = (
        "A signal beats the logit margin if its whole interval in the second panel is right of zero. "
        "Small dots are seeds; diamonds are means with 95% intervals."
    )
    blocks: list[Block] = [Paragraph(METHOD), *found.findings, Figure(caption, panels)]
    return Section("examples", "Against the logit margin", blocks)
