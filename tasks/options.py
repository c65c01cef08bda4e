"""The base of every options class, and validation that fails in one line."""

from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from .errors import InputError, suggest


class Options(BaseModel):
    """A field's description says what it takes, and doubles as the mend when it is given something else."""

    model_config = ConfigDict(frozen=True, extra="forbid", strict=True, allow_inf_nan=False)


OptionsT = TypeVar("OptionsT", bound=Options)


def parse_options(kind: type[OptionsT], values: Mapping[str, Any], section: str = "") -> OptionsT:
    prefix = f"{section}." if section else ""
    try:
        return kind.model_validate(dict(values))
    except ValidationError as invalid:
        problem = invalid.errors()[0]
    if problem["type"] == "value_error":
        raise InputError(str(problem["ctx"]["error"]))
    key = str(problem["loc"][0])
    if key not in kind.model_fields:
        raise InputError(f"{prefix}{key}: unknown key; {suggest(key, kind.model_fields)}")
    raise InputError(f"{prefix}{key}: got {values.get(key)!r}; use {kind.model_fields[key].description}")
