"""The report: its topics in order, analysed, and then written out as findings, estimates and a page."""

from collections.abc import Iterator
from dataclasses import replace
from types import ModuleType
from typing import Any

from .analysis import Evidence, Finding
from .analysis.behaviour.logs import is_logged, is_scattered
from .analysis.words.numbers import Cell, TableRow
from .contents import CLOSING, FOR_EACH_PART, OPENING, PROBES
from .page.behaviour import effects, logs, provenance, unfinished
from .page.behaviour.parts import within_part
from .page.behaviour.soundness import with_warnings
from .page.blocks import Section
from .page.mechanisms import own_probes
from .page.races.answer import with_first_screen


def _as_json(row: TableRow) -> dict[str, Any]:
    return {column: cell.as_json() if isinstance(cell, Cell) else cell for column, cell in row.items()}


def _with_remedies(evidence: Evidence, section: Section) -> Section:
    def fitted(block: Any) -> Any:
        return replace(block, remedies=evidence.remedies) if isinstance(block, Finding) else block

    blocks, findings = [*map(fitted, section.blocks)], [*map(fitted, section.findings)]
    appendix = [_with_remedies(evidence, each) for each in section.appendix]
    return replace(section, blocks=blocks, findings=findings, appendix=appendix)


def _topics(evidence: Evidence) -> tuple[list[ModuleType], list[ModuleType]]:
    """Before the parts, and after them. An imported log draws its own curves, and has no task or control to check."""
    if not is_logged(evidence):
        return OPENING + PROBES, CLOSING
    left_out = [own_probes, effects] if is_scattered(evidence) else [own_probes]
    return [logs, *(topic for topic in OPENING + PROBES if topic not in left_out)], [provenance]


class Report:
    def __init__(self, evidence: Evidence) -> None:
        opening, closing = _topics(evidence)
        sections = [section for topic in opening if (section := topic.section(evidence))]
        for name, part in evidence.parts.items():
            found = (topic.section(part) for topic in FOR_EACH_PART + PROBES)
            sections += [within_part(name, section) for section in found if section]
        sections += [section for topic in closing if (section := topic.section(evidence))]
        self._name, self.sections = evidence.name, with_warnings(evidence, with_first_screen(evidence, sections))
        if evidence.remedies:
            self.sections = [_with_remedies(evidence, section) for section in self.sections]
        if so_far := unfinished.section(evidence):
            self.sections.insert(1, so_far)

    def findings(self) -> list[dict[str, Any]]:
        return [finding.as_json() for section in self.sections for finding in section.findings]

    def estimates(self) -> dict[str, list[dict[str, Any]]]:
        """Each table of estimates, under its section's id and its own name."""
        tables = {f"{section.id}/{name}": rows for section in self.sections for name, rows in section.tables.items()}
        return {name: list(map(_as_json, rows)) for name, rows in tables.items()}

    def files(self) -> Iterator[tuple[str, bytes | str]]:
        from .page.rendering import render  # matplotlib is slow to import, and findings need none of it

        return render(self._name, self.sections)
