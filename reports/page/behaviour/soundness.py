"""Warnings about the runs themselves, which stand above the answer."""

from collections.abc import Sequence
from dataclasses import replace

from ....core.phrases import listed
from ...analysis import Evidence, Finding
from ..blocks import Paragraph, Section


def with_warnings(evidence: Evidence, sections: Sequence[Section]) -> list[Section]:
    """In findings.json they come last, so that the rest keep their places, and each of the rest points to them."""
    warnings = list(evidence.warnings)
    for name, part in evidence.parts.items():
        warnings += [
            replace(each, id=f"{each.id}/{name}", summary=f"In part {name}: {each.summary}") for each in part.warnings
        ]
    if not warnings:
        return list(sections)
    ids = [each.id for each in warnings]

    def pointing(finding: Finding) -> Finding:
        see = f" See the warning{'s' * (len(ids) > 1)} {listed(ids)}."
        summary = finding.summary + see * (finding.primary or finding.headline or finding.id == "answer")
        return replace(finding, summary=summary, details=finding.details | {"warnings": ids})

    first, *rest, last = (replace(each, findings=list(map(pointing, each.findings))) for each in sections)
    shown = [Paragraph(f"Warning: {each.summary}", warning=True) for each in warnings]
    return [replace(first, blocks=[*shown, *first.blocks]), *rest, replace(last, findings=[*last.findings, *warnings])]
