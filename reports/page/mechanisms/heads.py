"""Which heads carry the context."""

from ...analysis.mechanisms.heads import Heads
from ..blocks import Block, Figure, HeatPanel, Paragraph, Section, Table
from ..topics import draws, featured, findings_of, rows_of
from .patching import DIRECTIONS

RANKED, SCORED = DIRECTIONS["to-trained"], DIRECTIONS["to-heldout"]
METHOD = (
    "Each head's output is patched at all positions. Heads are ranked within each seed by their recovery in one "
    f"direction ({RANKED}) and scored in the other ({SCORED}). Only ranks are "
    "averaged over seeds, and never a head's index. Heads interact, so their recoveries need not add up."
)
TABLE = (
    f"Each seed's strongest heads, by layer (L) and head (H): recovery ({SCORED}), and in "
    "brackets what an unrelated source recovers there."
)
PATTERNS = (
    "Attention patterns in the same seed, averaged over training examples: how much each head, at each "
    "later position, attends to each position. Attention shows where a head looks, and not what it carries."
)


@draws(Heads)
def section(*found: Heads) -> Section:
    (shown, left_out), maps, patterns = featured(found), [], []
    for each in shown:
        where = f"{each.label}, seed {each.first.seed}"
        maps.append(HeatPanel(f"heads {each.label}", where, "head patched", SCORED, each.by_head()))
        for title, grid in ((f"{where}, layer {layer}", grid) for layer, grid in each.patterns().items()):
            patterns.append(HeatPanel(f"attention {title}", title, "position attended to", "mean attention", grid))
    findings, by_head = findings_of(shown), Figure("Recovery of the context by head, in the first seed alone.", maps)
    blocks: list[Block] = [Paragraph(METHOD + left_out), *findings, Table(TABLE, rows_of(shown, "heads")), by_head]
    answer = f"Which heads: {' '.join(finding.details['answer'] for finding in findings)}"
    return Section("heads", "Heads", [*blocks, Figure(PATTERNS, patterns)], answers=[answer])
