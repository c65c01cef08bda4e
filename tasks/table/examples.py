"""A table's rows as examples: each counted once, free of conflicts, and divided into splits."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...core.errors import InputError
from ..rows import first_rows, row_ids
from .roles import HELDOUT_WORDS, TRAIN_WORDS, Roles, split_words
from .sheet import Column, Sheet, on_lines, quoted

SHOWN = 3  # cases that a message gives the lines of


@dataclass(frozen=True)
class Examples:
    rows: np.ndarray
    """The sheet's row for each example, sorted by input. A repeated row is there once for each split."""
    held: np.ndarray | None
    """Which are held out, if the table says."""
    leaks: str | None
    """The lines of the rows that are in both splits."""


def distinct_examples(sheet: Sheet, roles: Roles) -> Examples:
    ids = row_ids([column.codes for column in roles.shown])
    first = first_rows(ids)
    for column in (roles.label, *roles.latents.values()):
        _check_agreement(sheet, column, first[ids])
    if roles.split is None:
        return Examples(first, None, None)
    held = _marked_heldout(sheet, roles.split)
    rows = first_rows(2 * ids + held)
    both = np.flatnonzero(np.diff(ids[rows]) == 0)
    pairs = np.sort(sheet.lines[np.stack([rows[both], rows[both + 1]], 1)])
    leaks = [on_lines(pair) for pair in pairs[np.argsort(pairs[:, 0])[:SHOWN]]]
    return Examples(rows, held[rows], _with_remainder(leaks, len(pairs)) if leaks else None)


def _with_remainder(cases: Sequence[str], total: int) -> str:
    return "; ".join(cases) + (f"; and {total - len(cases):,} more" if total > len(cases) else "")


def _check_agreement(sheet: Sheet, column: Column, first: np.ndarray) -> None:
    """`first` is, for each row, the first with the same inputs."""
    conflicts = np.flatnonzero(column.codes != column.codes[first])
    cases = [
        ", ".join(f"{quoted(column.symbols[column.codes[row]])} on line {sheet.lines[row]}" for row in (first[at], at))
        for at in conflicts[:SHOWN]
    ]
    if cases:
        raise InputError(
            f"{sheet.path}: rows with the same inputs conflict in {column} ({_with_remainder(cases, len(conflicts))}); "
            "keep one of each, or add the input that tells them apart"
        )


def _marked_heldout(sheet: Sheet, split: Column) -> np.ndarray:
    words = split_words(split)
    for code, word in enumerate(words):
        if word not in (*TRAIN_WORDS, *HELDOUT_WORDS):
            raise InputError(
                f"{sheet.path}: {split} says {quoted(split.symbols[code])} on "
                f"{on_lines(sheet.lines[split.codes == code])}; write train or heldout (or test, or val)"
            )
    held = np.isin(words, HELDOUT_WORDS)[split.codes]
    if held.all() or not held.any():
        raise InputError(
            f"{sheet.path}: {split} marks no row as {'train' if held.all() else 'heldout'}; "
            'mark some, or set task.split = "none" for a seeded holdout'
        )
    return held
