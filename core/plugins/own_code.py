"""The user's own code, which may change between calls: telling it from a library's, and importing it afresh."""

import sys
import sysconfig
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import invalidate_caches
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType
from typing import Any

from ..files import is_file

# In a checkout, the package's folders are told from examples/ and the user's own by the marker that each ships.
OURS = [marker.parent for marker in Path(__file__).parents[2].glob("*/py.typed")]
LIBRARIES = ("reachlens", "torch", "transformer_lens", "transformers")  # even in an editable install
INSTALLED = ("site-packages", "dist-packages")


def is_own_file(file: str) -> bool:
    path = Path(file)
    if not path.is_absolute() or any(part in INSTALLED for part in path.parts):
        return False
    return not any(path.is_relative_to(home) for home in (Path(sysconfig.get_path("stdlib")), *OURS))


def is_own_module(name: str | None) -> bool:
    """One that is not loaded counts, because a plug-in's file is imported without leaving a trace."""
    top = (name or "__main__").partition(".")[0]
    if top in LIBRARIES or top in sys.stdlib_module_names:
        return False
    if top == "__main__" or top not in sys.modules:
        return True
    module = vars(sys.modules[top])
    files = [module["__file__"]] if module.get("__file__") else module.get("__path__", ())
    return any(is_own_file(str(Path(file).absolute())) for file in files)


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
