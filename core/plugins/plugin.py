"""A user's own task, model or probe: the function as it was decorated, and the name under which a study holds it."""

import pickle
import traceback
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cached_property, wraps
from inspect import isfunction, unwrap
from pathlib import Path
from typing import Any, ParamSpec, Self, TypeVar

from ..errors import InputError
from .own_code import is_own_file

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class PluginError(InputError):
    """The cause lies in the user's code, so our own frames would only hide it."""

    def _render_traceback_(self) -> list[str]:
        """What Jupyter shows in place of a traceback."""
        return [f"InputError: {self}"]


@dataclass(frozen=True, eq=False)
class Definition:
    """What `define` returns. It can still be called as the function was."""

    role: str
    function: Callable[..., Any]
    settings: dict[str, Any]
    adapter: str = ""
    """The `module:function` that makes a class of it, where that is not its registry's usual one."""

    def __post_init__(self) -> None:
        if not (callable(self.function) and isfunction(unwrap(self.function))):
            raise PluginError(f"{self.role}s.define: got {self.function!r}; put it on a function")

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return self.function(*arguments, **options)

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def __repr__(self) -> str:
        return f"<{self.role} {self.name}>"

    @property
    def name(self) -> str:
        return self.function.__name__

    def blamed(self, doing: str | Callable[[], str] = "") -> AbstractContextManager[None]:
        file = unwrap(self.function).__code__.co_filename
        return blaming(lambda: f"{self.role} {self.name}{doing() if callable(doing) else doing}", file)

    def refusal(self, why: str) -> PluginError:
        return PluginError(f"{self.role} {self.name}: {why}")


class Plugin(str):
    """A plug-in's name, carrying its code. Whatever holds the name can take the code to a worker.

    Written to a file it is a plain name again, which no registry will load. So reading a folder runs no code.
    """

    digest: str
    folder: Path | None
    """Where its module was found."""
    kind: Any = None
    """The class that its registry made of it, once it has been loaded."""
    _packed: bytes

    def __new__(cls, name: str, digest: str, packed: bytes, folder: Path | None = None) -> Self:
        plugin = super().__new__(cls, name)
        plugin.digest, plugin._packed, plugin.folder = digest, packed, folder
        return plugin

    def __reduce__(self) -> tuple[Any, ...]:
        return Plugin, (str(self), self.digest, self._packed, self.folder)

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    @cached_property
    def definition(self) -> Definition:
        """Unpacked on first use, where a failure can be reported. The bytes never come from a results folder."""
        with blaming(f"{self}, on a worker"):
            return pickle.loads(self._packed)


def digest_of(name: object) -> str | None:
    return name.digest if isinstance(name, Plugin) else None


@contextmanager
def blaming(what: str | Callable[[], str], file: str | None = None) -> Iterator[None]:
    """Turn what the user's code raises into one line, with the last place in that code that it passed."""
    try:
        yield
    except PluginError:
        raise
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        places = [(each.filename, each.lineno, each.line) for each in frames]
        cause = str(error)
        if isinstance(error, SyntaxError):
            places, cause = [(error.filename or "", error.lineno, error.text)], error.msg
        cause = f"{type(error).__name__}: {' '.join(cause.split())[:300]}".removesuffix(": ")
        message = f"{what() if callable(what) else what}: {cause}"
        if own := [place for place in places if place[0] == file or is_own_file(place[0])]:
            path, number, text = own[-1]
            # A notebook's cell has a made-up file name.
            message += f", at line {number}" + (f" of {Path(path).name}" if Path(path).is_file() else "")
            message += f": {text.strip()}" if text else ""
        raise PluginError(message) from None


def short_traceback(entry: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """For a public function: a plug-in's error leaves it without our frames, or a worker's."""

    @wraps(entry)
    def call(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        try:
            return entry(*arguments, **options)
        except PluginError as error:
            raise error.with_traceback(None) from None

    return call
