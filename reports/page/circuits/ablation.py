"""What the model loses without each head or MLP."""

from ...analysis.circuits.ablation import Ablation
from ..blocks import Block, LinePanel, Paragraph, Section, Table
from ..panels import BANDS, STEP, capped
from ..topics import draws, featured, findings_of, rows_of
from .groups import GROUPS, group_lines, told

QUESTION = "Which heads and MLPs does the model need?"
METHOD = (
    "One head's or MLP's output is replaced at every position: by zero, by its mean at that position, or by what it "
    "is in another example (resample). A claim takes the method that does least harm. Accuracy can fall below the "
    "floor, which a shortcut scores. Two heads that do one job can each be spared. The claims are about the runs "
    "that end above the bar, and are exploratory."
)
LOST = "The accuracy lost at the last checkpoint, by method (95% intervals)."
NEEDED = "Each run's most needed components, and the accuracy lost under the method that does least harm."


@draws(Ablation)
def section(*found: Ablation) -> Section:
    shown, left_out = featured(found)
    panels = [
        LinePanel(f"ablation {title}", title, STEP, "accuracy lost", group_lines(groups), {"": 0}, (-0.1, 1))
        for each in shown
        for method, groups in each.bands().items()
        if (title := f"{each.label}: {method} ablation")
    ]
    figure = capped(f"The accuracy that ablation costs, through training. {GROUPS} {BANDS}", panels)
    blocks: list[Block] = [Paragraph(METHOD + left_out), *findings_of(shown), figure]
    blocks += [Table(LOST, rows_of(shown, "lost")), Table(NEEDED, rows_of(shown, "needed"))]
    answers, by_role = told(shown[0])
    return Section("ablation", "Ablation", blocks, question=QUESTION, answers=answers, foremost=by_role)
