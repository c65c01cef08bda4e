"""The report: its topics in order, analysed, and then written out as findings, estimates and a page."""

from collections.abc import Iterator
from typing import Any

from .analysis.evidence import Evidence
from .analysis.words.numbers import Cell
from .contents import CLOSING, FOR_EACH_PART, OPENING, PROBES
from .page.behaviour.parts import within_part
from .page.races.answer import with_first_screen


class Report:
    def __init__(self, evidence: Evidence) -> None:
        sections = [section for topic in OPENING + PROBES if (section := topic(evidence))]
        for name, part in evidence.parts.items():
            sections += [within_part(name, section) for topic in FOR_EACH_PART + PROBES if (section := topic(part))]
        sections += [section for topic in CLOSING if (section := topic(evidence))]
        self._name, self.sections = evidence.name, with_first_screen(evidence, sections)

    def findings(self) -> list[dict[str, Any]]:
        return [finding.as_json() for section in self.sections for finding in section.findings]

    def estimates(self) -> dict[str, list[dict[str, Any]]]:
        """Each table of estimates, under its section's id and its own name."""
        return {
            f"{section.id}/{name}": [
                {column: cell.as_json() if isinstance(cell, Cell) else cell for column, cell in row.items()}
                for row in rows
            ]
            for section in self.sections
            for name, rows in section.tables.items()
        }

    def files(self) -> Iterator[tuple[str, bytes | str]]:
        from .page.rendering import render  # matplotlib is slow to import, and findings need none of it

        return render(self._name, self.sections)
