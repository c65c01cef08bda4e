"""Failed runs, the resolved study, and how to get these results again."""

from collections.abc import Sequence

from ....core.phrases import count
from ...analysis.evidence import Evidence, describe
from ...analysis.races.precedence import Lead
from ..blocks import Block, Code, Paragraph, Section, Table


def section(evidence: Evidence, leads: Sequence[Lead]) -> Section:
    failed = sum(run.state == "failed" for run in evidence.missing)
    tally = f"{count(sum(len(each.runs) for each in evidence.experiments), 'run')} finished, {failed} failed"
    blocks: list[Block] = [Paragraph(f"{tally} and {len(evidence.missing) - failed} are unfinished.")]
    if evidence.missing:
        rows = [
            [run.id, str(run.seed), run.regime, describe(run.point), run.state, run.error or "not finished"]
            for run in evidence.missing
        ]
        header = ["run", "seed", "regime", "condition", "state", "why"]
        blocks.append(Table("Runs that no finding includes.", header, rows))
    environment = "; ".join(f"{name} {value}" for name, value in evidence.environment.items())
    blocks += [
        *map(Paragraph, evidence.notes),
        Paragraph(f"Run with {environment}. To reproduce it, save the resolved study as study.toml, and run:"),
        Code("\n".join(evidence.commands)),
        Code(evidence.study, folded_as="The resolved study"),
    ]
    return Section("provenance", "Runs and reproduction", blocks)
