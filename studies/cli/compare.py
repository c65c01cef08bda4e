"""`reachlens compare`: the differences between two results folders, as text."""

import json
import warnings
from collections.abc import Sequence
from math import isinf, isnan
from pathlib import Path
from typing import Any

from ... import studies
from ...reports.analysis.differences.comparison import ACCURACY, FLIP, LEAD
from ...reports.analysis.differences.units import points, times
from ...reports.analysis.words.numbers import NOTHING, Cell, Format, percent, share, signed, whole
from ..loading.comparing import ComparisonWarning

KEY = (
    "Brackets are 95% intervals over seeds: paired where both have the same seeds, and else Welch's.\n"
    "A run that lacks a flip is censored: it counts as flipping at some later step."
)


def comparison_text(a: Path, b: Path) -> str:
    with warnings.catch_warnings(action="ignore", category=ComparisonWarning):  # they are among the notes
        table = studies.compare(a, b)
    settings = [(key, *map(_setting, values)) for key, values in table.attrs["settings"].items()]
    parts = [f"a: {a}\nb: {b}", "\n".join(table.attrs["notes"])]
    parts.append(aligned([("setting", "a", "b"), *settings]) if settings else "They differ in no setting.")
    for measure, rows in table.groupby("measure", sort=False):
        parts.append(_measure(str(measure), rows.to_dict("records")))
    return "\n\n".join(filter(None, [*parts, KEY]))


def _setting(value: Any) -> str:
    return "not set" if value is None else json.dumps(value, ensure_ascii=False)


def aligned(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _measure(measure: str, rows: Sequence[Any]) -> str:
    forms: dict[str, tuple[str, Format, Format]] = {
        FLIP: ("times as late in b", whole, lambda change: times(1 + change)),
        ACCURACY: ("b − a", share, signed),
    }
    heading, level, change = forms.get(measure, ("b − a, in points", percent, points))
    lines = [[measure.replace(LEAD, "lead of ", 1), "a", "b", heading, "seeds", "censored in a, b", ""]]
    for row in rows:
        seeds = f"{row['seeds_a']}, paired" if row["paired"] else f"{row['seeds_a']} and {row['seeds_b']}, unpaired"
        censored = "{censored_a} of {runs_a}, {censored_b} of {runs_b}".format(**row)
        levels = (str(Cell(row[side], level)) for side in "ab")
        lines.append([f"  {row['condition']}", *levels, _difference(row, change), seeds, censored, row["note"]])
    return aligned([line[:5] + line[6:] for line in lines] if measure == ACCURACY else lines)


def _difference(row: Any, form: Format) -> str:
    difference, low, high = row["difference"], row["low"], row["high"]
    if not isnan(difference):
        return form(difference) + ("" if isnan(low) else f" [{form(low)}, {form(high)}]")
    return NOTHING if isnan(low) else f"at least {form(low)}" if isinf(high) else f"at most {form(high)}"
