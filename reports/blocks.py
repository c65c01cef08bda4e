"""What a section is made of. All text is plain; each template escapes it for its own format."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from .evidence import Curve
from .findings import Finding
from .statistics import Estimate


@dataclass(frozen=True)
class Paragraph:
    text: str
    lead: bool = False


@dataclass(frozen=True)
class Code:
    text: str
    folded_as: str | None = None


@dataclass(frozen=True)
class Table:
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]


@dataclass(frozen=True)
class Line:
    """One curve per run, drawn as their mean with a band over seeds."""

    label: str
    curves: Sequence[tuple[int, Curve]]
    colour: str
    style: str = "-"
    band: bool = True


@dataclass(frozen=True)
class Panel:
    name: str
    title: str
    x_label: str

    @property
    def stem(self) -> str:
        return re.sub(r"[^a-z0-9.]+", "-", self.name.lower()).strip("-")


@dataclass(frozen=True)
class LinePanel(Panel):
    y_label: str
    lines: Sequence[Line]
    levels: dict[str, float] = field(default_factory=dict)
    """Labelled horizontal lines."""
    limits: tuple[float, float] | None = None
    log_x: bool = False


@dataclass(frozen=True)
class IntervalPanel(Panel):
    """A row per estimate: a dot for each seed, and the mean with its interval."""

    rows: Sequence[tuple[str, Estimate, str]]
    """Label, estimate and colour."""
    marks: dict[str, float] = field(default_factory=dict)
    limits: tuple[float, float] | None = None
    in_percent: bool = False


@dataclass(frozen=True)
class Figure:
    caption: str
    panels: Sequence[LinePanel | IntervalPanel]


Block = Paragraph | Code | Table | Figure | Finding


@dataclass(frozen=True)
class Section:
    id: str
    title: str
    blocks: Sequence[Block]
    tabled: Sequence[Finding] = ()
    """Findings that the section shows in a table, and not as blocks of their own."""


# Okabe and Ito's colour-blind-safe palette.
BLACK, GREY, GREEN = "#000000", "#777777", "#009E73"
COLOURS = ("#0072B2", "#D55E00", "#CC79A7", "#E69F00", "#56B4E9", GREEN)


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]
