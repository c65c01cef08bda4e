"""A table as named columns of symbols, and how a message points at its cells and lines."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...core.phrases import listed

EMPTY = -1
INVISIBLE = dict.fromkeys(map(ord, "\u200b\u2060\ufeff"))


@dataclass(frozen=True, eq=False)
class Column:
    name: str
    """Empty where the header gives none."""
    number: int
    symbols: Sequence[str]
    codes: np.ndarray
    """For each row, an index into `symbols`, or `EMPTY`."""

    def __str__(self) -> str:
        return f"column {quoted(self.name) if self.name else self.number}"


@dataclass(frozen=True, eq=False)
class Sheet:
    path: Path
    columns: Sequence[Column]
    lines: np.ndarray
    """For each row, its line in the file."""


def clean(text: str) -> str:
    """Without the differences that nobody can see."""
    return unicodedata.normalize("NFC", text.translate(INVISIBLE)).strip()


def name_key(name: str) -> str:
    """Equal for the ways of typing one column's name."""
    return " ".join(clean(name).casefold().split())


def quoted(text: str) -> str:
    return repr(text if len(text) <= 40 else f"{text[:39]}…")


def on_lines(lines: Sequence[int] | np.ndarray, most: int = 5) -> str:
    shown = [str(line) for line in lines[:most]] + ([f"{len(lines) - most:,} more"] if len(lines) > most else [])
    return f"{'lines' if len(lines) > 1 else 'line'} {listed(shown)}"
