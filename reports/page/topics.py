"""A topic of the report: an analysis, and the function that draws it as a section."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

from ..analysis import Analysis, Evidence, Finding
from ..analysis.conditions import main_runs
from ..analysis.words.numbers import TableRow
from .blocks import Section

Topic = Callable[[Evidence], Section | None]
A = TypeVar("A", bound=Analysis)


def draws(analysis: type[Analysis]) -> Callable[[Callable[..., Section]], Topic]:
    """Make a topic of a function that takes the analysis of each condition. With none, it has no section.

    A figure or a table that is empty is left out.
    """

    def decorate(draw: Callable[..., Section]) -> Topic:
        def topic(evidence: Evidence) -> Section | None:
            if not (found := analysis.of(evidence)):
                return None
            tables = {name: rows_of(found, name) for each in found for name in each.tables}
            section = draw(*found)
            return replace(
                section, blocks=list(filter(None, section.blocks)), findings=findings_of(found), tables=tables
            )

        return topic

    return decorate


def findings_of(analyses: Sequence[Analysis]) -> list[Finding]:
    return [finding for each in analyses for finding in each.findings]


def rows_of(analyses: Sequence[Analysis], table: str) -> list[TableRow]:
    return [row for each in analyses for row in each.tables.get(table, ())]


def featured(analyses: Sequence[A]) -> tuple[list[A], str]:
    """Those that a section has room for, and a sentence that says what it leaves out."""
    shown = [each for each in analyses if each.featured] or list(analyses[:1])
    total = len(main_runs(shown[0].evidence).split())
    note = f" This section shows {len(shown)} of {total} conditions"
    note += ": the first with the most data." if shown[0].first in shown[0].evidence.densest else "."
    note += " The others are in findings.json and estimates.json." * (len(shown) < len(analyses))
    return shown, note if len(shown) < total else ""
