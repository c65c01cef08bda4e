"""What a report says of a table: its columns' own names, and each choice that was made in reading it."""

from collections.abc import Sequence

import numpy as np

from ...core.phrases import listed
from ...core.records.words import Words
from .layout import Layout
from .roles import Roles
from .sheet import EMPTY, Column, Sheet

LONGEST = 20  # characters of a name or a symbol, since figures have room for no more
SYMBOLS_SHOWN = 5
SEVERAL = 3
CONSTANT = "(start)"


def table_words(sheet: Sheet, roles: Roles, layout: Layout, leaks: str | None, held_share: float) -> Words:
    names = {name: _short(column.name) for name, column in layout.columns.items()}
    parts = _parts(roles, layout)
    words: Words = {
        "description": ". ".join(_sentences(sheet, roles, layout, held_share)),
        "positions": [names.get(slot.name, CONSTANT) for slot in layout.slots],
        "slots": [slot.name for slot in layout.slots],
        "variables": names,
        "contexts": layout.context.size,
        "columns": [
            [_short(column.name) or f"column {column.number}", parts.get(column, "not used"), _symbols(column)]
            for column in sheet.columns
        ],
    }
    if not layout.is_composite:
        words["floor"] = "the held-out accuracy of the best predictor that reads one input, and any context"
    return words | {"leaks": f"In both splits: {leaks}."} if leaks else words


def _short(text: str) -> str:
    text = "".join(character if character.isprintable() else " " for character in text)
    return text if len(text) <= LONGEST else f"{text[: LONGEST // 2]}…{text[1 - LONGEST // 2 :]}"


def _name(column: Column) -> str:
    return f"“{_short(column.name)}”"


def _symbols(column: Column) -> str:
    """How many, the first few, and any that look like slips: alone in one row, where the others have several."""
    if not column.symbols:
        return "none"
    text = f"{len(column.symbols):,}: {_first_few(column.symbols)}"
    counts = np.bincount(column.codes[column.codes != EMPTY])
    lone = [column.symbols[code] for code in np.flatnonzero(counts == 1).tolist()]
    return f"{text}; in one row only: {_first_few(lone)}" if lone and np.median(counts) >= SEVERAL else text


def _first_few(symbols: Sequence[str]) -> str:
    return ", ".join(map(_short, symbols[:SYMBOLS_SHOWN])) + ", …" * (len(symbols) > SYMBOLS_SHOWN)


def _parts(roles: Roles, layout: Layout) -> dict[Column, str]:
    parts = dict.fromkeys(roles.latents.values(), "latent, not probed")
    for slot in layout.inputs:
        column = layout.columns[slot.name]
        parts[column] = f"input {slot.name.upper()}" if layout.is_composite else "input"
        parts |= {layout.columns[name]: f"hidden value of {_short(column.name)}" for name in slot.hidden}
    named = ((roles.context, "context"), (roles.split, "split"), (roles.label, "label"))
    return parts | {column: part for column, part in named if column}


def _sentences(sheet: Sheet, roles: Roles, layout: Layout, held: float) -> list[str]:
    inputs = listed(map(_name, roles.shown))
    sentences = [f"the model predicts {_name(roles.label)} from {inputs}, on the rows of {sheet.path.name}"]
    if roles.context and roles.context_guessed:
        sentences.append(
            f"No context was named, so it is {_name(roles.context)}, the first of the inputs with the fewest "
            "symbols; task.context chooses another"
        )
    if layout.is_composite and not roles.context:
        sentences.append(f"Every example opens with the same token, {CONSTANT}")
    if not layout.is_composite:
        sentences.append(f"Retrieval, patching and the other probes of composition need {layout.not_composite_because}")
    if roles.split:
        sentences.append(f"The column {_name(roles.split)} says which rows are held out")
    else:
        sentences.append(f"Each seed holds out {held:.1%} of the distinct rows, and leaves every symbol to train on")
    return sentences
