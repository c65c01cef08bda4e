"""A study's further experiments: how each ended, and what its own probes found."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from ...analysis.behaviour.audit import laws, split_findings
from ...analysis.behaviour.controls import audit_mean
from ...analysis.behaviour.subtasks import by_subtask
from ...analysis.evidence import ACCURACY, TRAIN_ACCURACY, Evidence, RunEvidence, Series, by_condition
from ...analysis.fates import final
from ...analysis.findings import Finding
from ...analysis.races.precedence import Lead, leads
from ...analysis.statistics import over_seeds
from ...analysis.words.numbers import NOTHING, cell, percent_for, share
from ...analysis.words.sites import hides_values
from ..blocks import Block, Figure, Paragraph, Section, Table
from ..panels import BANDS, capped, fit_panel

Build = Callable[[Evidence, Sequence[Lead]], Section | None]
CAPTION = (
    "The last checkpoint, with 95% intervals. A margin is given as the share of examples on which it is positive. "
    "A part's results are exploratory."
)


def sections(evidence: Evidence, builders: Iterable[Build]) -> list[Section]:
    found = []
    for name, part in evidence.parts.items():
        analysed = leads(part)
        built = [build(part, analysed) for build in (_outcome, *builders)]
        found += [_within(name, section) for section in built if section]
    return found


def _within(part: str, section: Section) -> Section:
    """With ids and figure files that no other experiment's have."""

    def renamed(block: Block) -> Block:
        if isinstance(block, Figure):
            return replace(block, panels=[replace(each, name=f"{part} {each.name}") for each in block.panels])
        return replace(block, id=f"{part}/{block.id}", headline=False) if isinstance(block, Finding) else block

    tabled = [replace(each, id=f"{part}/{each.id}") for each in section.tabled]
    title = ": ".join(filter(None, (f"Part {part}", section.title)))
    return Section(f"{section.id}-{part}", title, [*map(renamed, section.blocks)], tabled)


def _outcome(part: Evidence, analysed: Sequence[Lead]) -> Section | None:
    if not part.main or by_subtask(part):
        return None
    primary = [lead for lead in analysed if lead.primary]
    header = ["condition", "floor", "twin rate", "training accuracy", "held-out accuracy"]
    header += [f"{word} {lead.signal.label}" for lead in primary[:1] for word in ("final", "lead of the")]
    groups = by_condition(part.main).items()
    rows = [_row(part, primary[:1], label, runs) for label, runs in groups]
    for regime, spoilt in part.controls_by_regime.items():
        rows += [_row(part, primary[:1], f"{label}, {regime}", runs) for label, runs in by_condition(spoilt).items()]
    drawn = by_condition(part.densest).items()
    blocks: list[Block] = [
        Paragraph(laws(part)),
        *split_findings(part),
        Table(CAPTION, header, rows),
        capped(f"Training, with the most data. {BANDS}", [fit_panel(part, primary, *each) for each in drawn]),
    ]
    return Section("part", "", blocks)


def _row(part: Evidence, primary: Sequence[Lead], label: str, runs: Sequence[RunEvidence]) -> list[str]:
    def at_end(series: Series) -> str:
        return cell(over_seeds((run.seed, final(part, run, series)) for run in runs), share)

    twins = share(audit_mean(runs, "twin_rate")) if hides_values(runs[0]) else NOTHING
    row = [label, share(audit_mean(runs, "floor")), twins, at_end(TRAIN_ACCURACY), at_end(ACCURACY)]
    for lead in primary:
        curves = ((run.seed, part.signal_curve(run, lead.signal.name)) for run in runs)
        ahead = lead.within(runs).estimate
        row += [
            cell(over_seeds((seed, c.values[-1]) for seed, c in curves if c), share),
            cell(ahead, percent_for(ahead)),
        ]
    return row
