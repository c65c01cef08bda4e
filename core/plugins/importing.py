"""Importing a user's module as it is on disk now, without leaving it in the way of another of the same name."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import invalidate_caches
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType
from typing import Any

from ..files import is_file
from .own_code import is_own_file, is_own_module


class _SourceOnly(SourceFileLoader):
    """Cached bytecode misses an edit that keeps the file's size and is made within the same second."""

    def get_code(self, fullname: str) -> CodeType:
        return self.source_to_code(self.get_data(self.path), self.path)


class _FreshFinder:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        if name in sys.stdlib_module_names:
            return None
        spec = PathFinder.find_spec(name, path or [str(self._folder)])
        if spec is None or not isinstance(spec.loader, SourceFileLoader) or not is_own_file(spec.loader.path):
            return None
        spec.loader = _SourceOnly(name, spec.loader.path)
        return spec


def has_module(folder: Path, module: str) -> bool:
    path = folder.joinpath(*module.split("."))
    return is_file(path.with_suffix(".py")) or is_file(path / "__init__.py")


@contextmanager
def importing_afresh(folder: Path) -> Iterator[None]:
    """Within the block, the user's modules in `folder` are read again. After it, the loaded ones are as before."""

    def loaded_namesakes() -> list[str]:
        tops = {path.stem for path in folder.iterdir() if path.suffix == ".py" or path.is_dir()} - {"__main__"}
        return [name for name in list(sys.modules) if name.partition(".")[0] in tops and is_own_module(name)]

    before = {name: sys.modules.pop(name) for name in loaded_namesakes()}
    finder = _FreshFinder(folder)
    sys.meta_path.insert(0, finder)
    sys.path.append(str(folder))  # for a package without __init__.py
    invalidate_caches()
    try:
        yield
    finally:
        for name in loaded_namesakes():
            del sys.modules[name]
        sys.modules.update(before)
        sys.meta_path.remove(finder)
        del sys.path[len(sys.path) - 1 - sys.path[::-1].index(str(folder))]
