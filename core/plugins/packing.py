"""Packing a plug-in's code for the workers. They never import the user's files, and so cannot hold an old copy."""

import io
import sys
from collections.abc import Callable, Iterable
from functools import cached_property, lru_cache
from types import CodeType
from typing import Any

import cloudpickle

from .plugin import Definition


def _cached(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    return lru_cache(**parameters)(function)


def _code(arguments: tuple[Any, ...], file: str) -> CodeType:
    return CodeType(*arguments).replace(co_filename=file)


class _Packer(cloudpickle.Pickler):
    """cloudpickle drops the file that an error should name, and cannot copy functools's caches."""

    def reducer_override(self, value: Any) -> Any:
        if type(value) is type(lru_cache(len)):
            return _cached, (value.__wrapped__, value.cache_parameters())
        if type(value) is CodeType:
            return _code, (self.dispatch_table[CodeType](value)[1], value.co_filename)
        if type(value) is cached_property:
            return cached_property, (value.func,), {"attrname": value.attrname}
        return super().reducer_override(value)


def pack(definition: Definition, own_modules: Iterable[str]) -> bytes:
    already = cloudpickle.list_registry_pickle_by_value()
    loaded = [sys.modules[name] for name in own_modules if name in sys.modules and name not in already]
    packed = io.BytesIO()
    try:
        for module in loaded:
            cloudpickle.register_pickle_by_value(module)
        _Packer(packed).dump(definition)
    finally:
        for module in loaded:
            cloudpickle.unregister_pickle_by_value(module)
    return packed.getvalue()
