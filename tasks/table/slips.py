"""What a table may well not mean. Each is possible, so it gets a note before training and no refusal."""

import re
from collections import defaultdict
from collections.abc import Iterator
from decimal import Decimal

from .roles import HELDOUT_WORDS, TRAIN_WORDS, Roles, TableOptions
from .sheet import NUMBER, Column, name_key, quoted

LABEL_WORDS = {"answer", "answers", "target", "targets", "labels", "output", "result", "class"}
SPLIT_WORDS = {*TRAIN_WORDS, *HELDOUT_WORDS, "split", "fold", "held"}


def _words(name: str) -> list[str]:
    """Of `is_test`, `isTest` or `is test`."""
    return [word.lower() for word in re.findall("[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]


def _meaning(symbol: str) -> Decimal | str:
    return Decimal(symbol.replace(",", ".")) if NUMBER.fullmatch(symbol) else name_key(symbol)


def _spellings(column: Column) -> Iterator[str]:
    by_meaning = defaultdict(list)
    for symbol in column.symbols:
        by_meaning[_meaning(symbol)].append(symbol)
    if alike := [symbols for symbols in by_meaning.values() if len(symbols) > 1]:
        more = f", and {len(alike) - 1:,} more such" * (len(alike) > 1)
        first, second = map(quoted, alike[0][:2])
        mend = "They count as different symbols; if they are one, spell it one way."
        yield f"The {column} has {first} beside {second}{more}. {mend}"


def slips(roles: Roles, options: TableOptions) -> list[str]:
    """A sentence for each. A column that the options name is taken as meant."""
    found = [note for column in (*roles.shown, roles.label) for note in _spellings(column)]
    guessed = options.label == "auto" and name_key(roles.label.name) not in {"label", "y", *LABEL_WORDS}
    for column in roles.shown if options.inputs == "auto" else ():
        if guessed and name_key(column.name) in LABEL_WORDS:
            found.append(
                f"The label is taken to be the last {roles.label}, and {column} is an input; "
                "if that is the label, name it in task.label."
            )
        if SPLIT_WORDS.intersection(_words(column.name)):
            found.append(
                f"The {column} is an input, which the model reads. If it marks the held-out rows, write train or "
                "heldout in it, and name it in task.split."
            )
    return found
