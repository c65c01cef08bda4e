"""The base of every options class, and validation that fails in one line."""

import re
from collections.abc import Mapping
from os import PathLike, fspath
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from .errors import InputError, suggest
from .files import absolute


class Options(BaseModel):
    """A field's description says what it takes, and doubles as the mend when it is given something else."""

    model_config = ConfigDict(frozen=True, extra="forbid", strict=True, allow_inf_nan=False)

    def ignored(self) -> dict[str, str]:
        """The options that the others leave without effect, each with the reason."""
        return {}

    def changed(self) -> dict[str, Any]:
        """Those that are not at their defaults. Only they enter a run's id."""
        return self.model_dump(exclude_defaults=True)


Names = Annotated[list[str], BeforeValidator(lambda names: [names] if isinstance(names, str) else names)]
Choice = Annotated[Literal["auto"] | Annotated[Names, Field(min_length=1)], Field(union_mode="left_to_right")]
"""One name, a list of them, or "auto" for the usual ones."""
FileName = Annotated[str, Field(min_length=1), AfterValidator(absolute)]

OptionsT = TypeVar("OptionsT", bound=Options)
QUOTED_LITERAL = re.compile(r"\s*(-?\d*\.?\d+(e-?\d+)?|true|false)\s*")


def _plain(value: Any) -> Any:
    """The value as TOML would give it, so that 1e4 steps, a tuple of seeds or a NumPy sweep pass as meant."""
    if isinstance(value, Mapping):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, PathLike):
        return fspath(value)
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple) or (isinstance(value, range) and not value[10**6 :]):
        return [_plain(each) for each in value]
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**53 else value


def parse_options(kind: type[OptionsT], values: Mapping[str, Any], section: str = "") -> OptionsT:
    prefix = f"{section}." if section else ""
    try:
        return kind.model_validate(_plain(values))
    except ValidationError as invalid:
        problem = invalid.errors()[0]
    if problem["type"] == "value_error":
        raise InputError(str(problem["ctx"]["error"]))
    key = str(problem["loc"][0])
    if key not in kind.model_fields:
        raise InputError(f"{prefix}{key}: unknown key; {suggest(key, kind.model_fields)}")
    if problem["type"] == "missing":
        raise InputError(f"{prefix}{key}: missing; give {kind.model_fields[key].description}")
    given = _plain(values.get(key))
    unquote = ", without quotes" if isinstance(given, str) and QUOTED_LITERAL.fullmatch(given) else ""
    raise InputError(f"{prefix}{key}: got {given!r}; use {kind.model_fields[key].description}{unquote}")
