"""The error that every folder raises for input that its user can mend."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """Bad input. The message is one line that names the key and the mend."""


def suggest(wrong: str, valid: Iterable[str]) -> str:
    """The mend for an unknown name: the nearest valid one, and the whole choice."""
    names = list(valid)
    nearest = get_close_matches(wrong, names, n=1)
    choice = f"choose from {', '.join(names)}"
    return f"did you mean {nearest[0]}? Otherwise {choice}" if nearest else choice
