"""The options of `reachlens analyse` that are more than one word."""

import re
from collections.abc import Iterable

from ...core.errors import InputError


def parse_controls(given: Iterable[str]) -> dict[str, str]:
    controls: dict[str, str] = {}
    for each in given:
        name, _, pattern = each.partition("=")
        # A pattern may hold an equals sign too, as Lightning's names do.
        if not (pattern and re.fullmatch(r"[^/{*]+", name)) or name in controls:
            raise InputError(f"--control: got {each!r}; write NAME=PATTERN, with a new name such as random-labels")
        controls[name] = pattern
    return controls


def parse_steps(given: str | None, key: str = "--steps") -> list[int] | None:
    if given is not None and not re.fullmatch(r"\s*[0-9]{1,20}(\s*,\s*[0-9]{1,20})*\s*", given):
        raise InputError(f"{key}: got {given!r}; write whole numbers with commas between, as in 0,512,1000")
    return None if given is None else [int(step) for step in given.split(",")]
