"""A hash of a plug-in: its source, and every function, class and value of the user's that it reaches.

It is taken from the live objects, since a notebook has no file, and a file may have changed since its import.
"""

import ast
import copyreg
import dis
import hashlib
import linecache
import sys
import warnings
from collections.abc import Iterator, Mapping
from functools import cache, cached_property, partial
from importlib.util import find_spec
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

from .own_code import is_own_file, is_own_module
from .plugin import Definition

ATOMS = (type(None), bool, int, float, complex, str, bytes, type(...))
WRAPPED = (*ATOMS, FunctionType, partial, tuple, list, dict)  # the rest of what a library holds is its own state
EMPTY_CELL = CellType()  # a closure's variable that is not assigned yet
Scope = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda


class Digest:
    """`modules` are the user's own among those that were reached."""

    def __init__(self, definition: Definition) -> None:
        self._definition, self._package = definition, _top(definition.function.__module__)
        # Each object is kept beside its hash, so that a temporary one's id is not used again.
        self._seen: dict[int, tuple[Any, str]] = {}
        self._parsed = cache(_parsed)  # for this hash only, since a file may change before the next
        self.modules: set[str] = set()
        self.value = self._hash([definition.role, definition.function, definition.settings])[:16]

    def _is_own(self, module: str | None) -> bool:
        own = _top(module) == self._package or is_own_module(module)
        self.modules |= {module} if own and module else set()
        return own

    def _hash(self, value: Any) -> str:
        if type(value) in ATOMS:
            return hashlib.sha256(value).hexdigest() if isinstance(value, bytes) else repr(value)
        if id(value) not in self._seen:
            self._seen[id(value)] = value, f"cycle to {getattr(value, '__qualname__', '')}"
            parts = [type(value).__name__, *map(self._hash, self._parts(value))]
            self._seen[id(value)] = value, hashlib.sha256(repr(parts).encode()).hexdigest()
        return self._seen[id(value)][1]

    def _parts(self, value: Any) -> Any:
        if type(value) in (list, tuple):
            return value
        if type(value) in (set, frozenset):
            return sorted(map(self._hash, value))
        if isinstance(value, Mapping) and type(value).__module__ == "builtins":
            return value.items()
        if isinstance(value, CodeType):
            return [self._source(value)]
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, ModuleType):
            return [_members(value) if self._is_own(value.__name__) else value.__name__]
        if isinstance(value, type):
            own = self._is_own(value.__module__)
            return [value.__bases__, _members(value)] if own else [_top(value.__module__), value.__qualname__]
        if isinstance(value, property | cached_property):
            return [getattr(value, name, None) for name in ("fget", "fset", "func")]
        if isinstance(value, staticmethod | classmethod) or hasattr(value, "cache_clear"):
            return [value.__wrapped__]
        if "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor):
            return [str(value.dtype), value.tolist()]  # its pickle holds an address
        # Any other object is what pickle would take it apart into.
        reduce = copyreg.dispatch_table.get(type(value))
        parts = reduce(value) if reduce else value.__reduce_ex__(4)
        if isinstance(parts, str):
            return [parts]
        return [list(part) if isinstance(part, Iterator) else part for part in parts]

    def _function(self, function: FunctionType) -> list[Any]:
        cells = [cell.cell_contents for cell in function.__closure__ or () if cell != EMPTY_CELL]
        if not self._is_own(function.__globals__.get("__name__")):
            # A library's decorator may hold a function of the user's.
            held = [each for each in cells if isinstance(each, WRAPPED) or self._is_own(type(each).__module__)]
            return [_top(function.__module__), function.__qualname__, held]
        used = {}
        for step in (step for code in _nested(function.__code__) for step in dis.get_instructions(code)):
            if step.opname in ("LOAD_GLOBAL", "LOAD_NAME") and step.argval in function.__globals__:
                used[step.argval] = function.__globals__[step.argval]
            elif step.opname == "IMPORT_NAME" and _imports_own(step.argval):
                raise self._definition.refusal(
                    f"{function.__name__} imports {step.argval or 'a sibling'} when it is called, where a change to "
                    "that would go unnoticed; move the import to the top of the file"
                )
        used = {name: value for name, value in sorted(used.items()) if not _is_special(name)}
        return [function.__code__, function.__defaults__, function.__kwdefaults__, cells, used, vars(function)]

    def _source(self, code: CodeType) -> Any:
        """Its source without comments or layout, if the file still holds just this code. Else its bytecode."""
        scopes, compiled = self._parsed(code.co_filename)
        moved = [each for each in compiled if each.co_name == code.co_name and _unplaced(each) == _unplaced(code)]
        lines = {each.co_firstlineno for each in ([code] if code in compiled else moved)}
        here = [scope for scope in scopes if _first_line(scope) in lines]
        if len(here) == 1:
            return ast.unparse(here[0])
        arguments = code.co_argcount, code.co_kwonlyargcount, code.co_varnames
        return [code.co_code, code.co_consts, code.co_names, code.co_freevars, code.co_exceptiontable, arguments]


def _top(module: str | None) -> str:
    return (module or "__main__").partition(".")[0]


def _is_special(name: str) -> bool:
    return (name.startswith("__") and name.endswith("__")) or name.startswith("_abc_")


def _members(owner: type | ModuleType) -> dict[str, Any]:
    """Without what Python itself puts there, some of it only on first use."""
    return {
        name: value
        for name, value in sorted(vars(owner).items())
        if (isinstance(value, FunctionType) or not _is_special(name))
        and not type(value).__name__.endswith(("_descriptor", "_tuplegetter"))
    }


def _imports_own(module: str) -> bool:
    if _top(module) in sys.modules or not module:
        return is_own_module(module)
    found = find_spec(_top(module))
    return found is not None and any(map(is_own_file, [found.origin or "", *(found.submodule_search_locations or ())]))


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _unplaced(code: CodeType) -> CodeType:
    """Equal for the same code on other lines."""
    constants = tuple(_unplaced(each) if isinstance(each, CodeType) else each for each in code.co_consts)
    return code.replace(co_firstlineno=1, co_linetable=b"", co_consts=constants)


def _first_line(scope: Scope) -> int:
    return min(node.lineno for node in (scope, *getattr(scope, "decorator_list", ())))


def _parsed(file: str) -> tuple[list[Scope], list[CodeType]]:
    """A file's or a cell's functions without their docstrings, and what they compile to."""
    linecache.checkcache(file)
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse("".join(linecache.getlines(file)))
            compiled = list(_nested(compile(tree, file, "exec", dont_inherit=True)))
    except (SyntaxError, ValueError):
        return [], []
    scopes = [node for node in ast.walk(tree) if isinstance(node, Scope)]
    for scope in scopes:
        if not isinstance(scope, ast.Lambda) and ast.get_docstring(scope) is not None:
            del scope.body[0]
    return scopes, compiled
