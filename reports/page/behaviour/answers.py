"""A curve and a flip for each of an example's answers."""

from ...analysis.behaviour.answers import Answers
from ..blocks import BLACK, COLOURS, Figure, IntervalPanel, Line, LinePanel, Panel, Paragraph, Section, Table, colour
from ..panels import BANDS, STEP
from ..topics import draws, featured, rows_of

MOST_DRAWN = 2 * len(COLOURS)
OPENING = (
    "An example has several scored positions, and answer 1 is the first of them. Each is predicted from the true "
    "tokens before it. An answer's floor is what a shortcut scores on it, and it flips where its held-out accuracy "
    "passes its bar, halfway from there to the ceiling. Where a shortcut gives it outright, the bar is halfway from a "
    "blind guess, and one that leaves nothing to guess has no flip."
)
TABLE = (
    "Each answer, with 95% intervals over seeds. A flip step is the geometric mean over the runs that flipped, so it "
    "is too early where some did not."
)


@draws(Answers)
def section(*found: Answers) -> Section:
    shown, left_out = featured(found)
    read = {each.read for each in found}
    which = f"answer {min(filter(None, read))}" if len(read) == 1 and all(read) else "each example's read-out"
    caption = f"Held-out accuracy of each answer, its flip in each seed, and the loss over all of them. {BANDS}"
    caption += f" The first {MOST_DRAWN} answers are drawn." * any(len(each.answers) > MOST_DRAWN for each in shown)
    rows = rows_of(shown, "answers")
    if len(found) == 1:
        rows = [{column: cell for column, cell in row.items() if column != "condition"} for row in rows]
    figure = Figure(caption + left_out, [panel for each in shown for panel in _panels(each)])
    opening = Paragraph(f"{OPENING} Elsewhere in this report, accuracy is that of {which}.")
    return Section("answers", "Each answer", [opening, figure, Table(TABLE, rows)])


def _panels(found: Answers) -> list[Panel]:
    drawn, label = list(enumerate(found.answers[:MOST_DRAWN])), found.label
    lines = [Line(each.name, each.course, colour(at), "--" if at >= len(COLOURS) else "-") for at, each in drawn]
    panels: list[Panel] = [LinePanel(f"answers {label}", label, STEP, "held-out accuracy", lines, {}, (0, 1))]
    if rows := [(each.name, each.flip, colour(at)) for at, each in drawn if each.flipped]:
        last = float(max(each.course.steps[-1] for _, each in drawn if each.course))
        panels.append(IntervalPanel(f"answer flips {label}", label, "step of the flip", rows, limits=(0, last)))
    if found.loss:
        loss = Line("all scored positions", found.loss, BLACK)
        limits = (0, 1.1 * float(found.loss.mean.max()))  # with few seeds, the band would reach below zero
        panels.append(LinePanel(f"sequence loss {label}", label, STEP, "held-out loss (nats)", [loss], {}, limits))
    return panels
