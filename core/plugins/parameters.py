"""A plug-in's parameters: those that reachlens fills in, and those with defaults, which are its options."""

from collections.abc import Collection
from inspect import Parameter, signature
from typing import Any

from pydantic import Field, create_model

from ..options import Options, OptionsT
from .plugin import Definition

WORDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text", list: "a list"}


def wanted(definition: Definition, offered: Collection[str]) -> list[str]:
    """Which of the offered arguments the function takes. It may need no other."""
    parameters = signature(definition.function).parameters
    for name, parameter in parameters.items():
        by_name = parameter.kind in (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
        if not by_name or (name not in offered and parameter.default is Parameter.empty):
            raise definition.refusal(
                f"it cannot be given `{parameter}`; name its parameters from {', '.join(offered)}, "
                "and give any other a default"
            )
    return [name for name in parameters if name in offered]


def options_of(definition: Definition, offered: Collection[str], base: type[OptionsT]) -> type[OptionsT]:
    """A default that a study file could not hold, such as None or a function, makes no option."""
    fields: dict[str, Any] = {}
    for name, parameter in signature(definition.function).parameters.items():
        kind = list if isinstance(parameter.default, tuple) else type(parameter.default)
        if name in offered or kind not in WORDS:
            continue
        if name in ("name", "seed", *base.model_fields) or name.startswith("_") or hasattr(Options, name):
            raise definition.refusal(f"reachlens keeps the name `{name}` for itself; rename that parameter")
        kind = float if parameter.annotation in (float, "float") else kind
        default = list(parameter.default) if kind is list else parameter.default
        fields[name] = (kind, Field(default, description=WORDS[kind]))
    return create_model(f"{definition.name} options", __base__=base, **fields)


def own_options(definition: Definition, options: Options, base: type[Options]) -> dict[str, Any]:
    parameters = signature(definition.function).parameters
    chosen = options.model_dump(exclude=set(base.model_fields))
    return {name: _like(value, parameters[name].default) for name, value in chosen.items()}


def _like(value: Any, default: Any) -> Any:
    """A study file has only lists, and no list equals a tuple: so tuples are put back where the default has them."""
    if not isinstance(value, list | tuple):
        return value
    models = default if isinstance(default, list | tuple) and default else [default]
    items = [_like(each, models[min(place, len(models) - 1)]) for place, each in enumerate(value)]
    return tuple(items) if isinstance(default, tuple) else items
