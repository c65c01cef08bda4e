"""A value as a heat map's cell, the same in the page and in the figure files."""

from math import isnan
from typing import NamedTuple

from ...analysis.words.numbers import NOTHING, plain

POSITIVE, NEGATIVE = (0, 105, 165), (173, 76, 0)  # dark enough for white text


class Shade(NamedTuple):
    text: str
    background: str
    ink: str


def shade(value: float) -> Shade:
    """White at 0, blue at 1 and orange at −1."""
    if isnan(value):
        return Shade(NOTHING, "#eeeeee", "#555555")
    strength = min(abs(value), 1)
    channels = (round(255 + strength * (full - 255)) for full in (POSITIVE if value > 0 else NEGATIVE))
    return Shade(plain(value), "#{:02x}{:02x}{:02x}".format(*channels), "#ffffff" if strength > 0.75 else "#000000")
