"""`[part.NAME]` tables: further experiments in one study, each written as its differences from the main one."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Final

from ...core.errors import InputError, suggest
from .reading import SECTIONS

PART: Final = "part"
"""The key, in a run's point and in the measurements, that names its part."""
PART_KEYS = ("controls", "control_seeds", "probes", "probe", *SECTIONS, "sweep")


def part_study(study: dict[str, Any], name: str) -> dict[str, Any]:
    """A part as a study of its own. It has only its own sweep, and a table that it gives a `name` starts afresh."""
    part = study[PART][name]
    if not re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*", name):
        raise InputError("name: it goes into ids and file names; use lower-case letters, digits and hyphens")
    for key in part:
        if key not in PART_KEYS:
            raise InputError(f"{key}: not a key that a part can set; {suggest(key, PART_KEYS)}")
    whole = study | part | {PART: {}}
    for section in (*SECTIONS, "probe"):
        if "name" not in part[section] and f"{section}.name" not in part["sweep"]:
            whole[section] = study[section] | part[section]
    return whole


@contextmanager
def within(name: str) -> Iterator[None]:
    """Say in which part a key is at fault."""
    try:
        yield
    except InputError as error:
        joint = ": " if Path(str(error)).is_absolute() else "."  # a file's faults open with its path
        raise type(error)(f"{PART}.{name}{joint}{error}") from None


@contextmanager
def pointing_to_parts(study: dict[str, Any]) -> Iterator[None]:
    """A key that the main experiment lacks was probably meant for the part that sets it."""
    try:
        yield
    except InputError as error:
        key, unknown, _ = str(error).partition(": unknown key")
        section, _, option = key.partition(".")
        for name, part in study.get(PART, {}).items() if unknown and section in SECTIONS else ():
            if key in part["sweep"] or option in part[section]:
                raise InputError(f"{key}: a key of part {name} alone; write {PART}.{name}.{key}") from None
        raise
