"""The limit of any forecast."""

from ...analysis.forks.limit import Limit
from ..blocks import Block, Figure, IntervalPanel, Paragraph, Section, Table, colour
from ..topics import draws, findings_of, rows_of

METHOD = (
    "A fork goes on from one step of a run, with the same weights and optimiser state and with other batches. Whatever "
    "is known at that step is the same for all of a run's forks, so no forecast can tell which of their flips will "
    "come. The limit is the relative error that is left: the mean difference between two of their log flip steps, "
    "over √2. The run itself counts as one of them."
)
CAPTION = "The error of the flip step, with 95% intervals over seeds, for runs that had not flipped at the step."


@draws(Limit)
def section(*found: Limit) -> Section:
    limits = [(each.label, step, own) for each in found for step, own in each.by_step.items() if own.seeds]
    rows = [(f"{label}, " * (len(found) > 1) + f"step {step:,}", own, colour(0)) for label, step, own in limits]
    panel = IntervalPanel("limit", "The limit", "relative error of the flip step", rows, {"": 0}, in_percent=True)
    figure = Figure("Small dots are seeds, and the diamond is their mean with its 95% interval.", [panel] * bool(rows))
    blocks: list[Block] = [Paragraph(METHOD), *findings_of(found), Table(CAPTION, rows_of(found, "limits")), figure]
    return Section("limit", "The limit of any forecast", blocks)
