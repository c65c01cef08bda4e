"""A study's further experiments: how each ended, and what its own probes found."""

from dataclasses import replace

from ...analysis.behaviour.parts import PartOutcome
from ...analysis.conditions import densest
from ..blocks import Block, Figure, Section, Table
from ..panels import BANDS, capped, fit_panel
from ..topics import draws
from .audit import split_blocks

CAPTION = (
    "The last checkpoint, with 95% intervals. A margin is given as the share of examples on which it is positive. "
    "A part's results are exploratory."
)


@draws(PartOutcome)
def section(part: PartOutcome) -> Section:
    panels = [fit_panel(each, part.primary) for each in densest(part.evidence).split()]
    figure = capped(f"Training, with the most data. {BANDS}", panels)
    return Section("part", "", [*split_blocks(part), Table(CAPTION, part.tables["outcome"]), figure])


def within_part(part: str, section: Section) -> Section:
    """With ids and figure files that no other experiment's have."""

    def renamed(block: Block) -> Block:
        if isinstance(block, Figure):
            return replace(block, panels=[replace(each, name=f"{part} {each.name}") for each in block.panels])
        return block

    findings = [replace(each, id=f"{part}/{each.id}", headline=False) for each in section.findings]
    title, blocks = ": ".join(filter(None, (f"Part {part}", section.title))), list(map(renamed, section.blocks))
    return Section(f"{section.id}-{part}", title, blocks, findings=findings, tables=section.tables)
