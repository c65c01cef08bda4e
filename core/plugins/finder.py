"""From `my_module:name`, or a decorated function, to a packed plug-in. This is the only place that imports one."""

import io
import re
import sys
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from functools import cached_property, lru_cache
from importlib import import_module
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from types import CodeType
from typing import Any

import cloudpickle

from ..errors import InputError, suggest
from .digest import Digest
from .own_code import has_module, importing_afresh, is_own_module
from .plugin import Definition, Plugin, PluginError, blaming
from .registry import Registry

IMPORTABLE = re.compile(r"\w+(\.\w+)*:\w+")


class Finder:
    """Looks in `folders`, the working directory and then Python's path. It remembers, so use one for one call."""

    def __init__(self, folders: Iterable[Path] = (), found: Iterable[Plugin] = (), sealed: str = "") -> None:
        """If `sealed`, it knows only what is `found`, and refuses any other plug-in with that message."""
        self._folders, self._sealed = list(folders), sealed
        self.found = {str(plugin): plugin for plugin in found}

    def __call__(self, registry: Registry, given: Any, key: str | None = None) -> Any:
        """The plug-in that `given` stands for. Anything else comes back as it is, for the registry to judge."""
        key = key or registry.kind
        if isinstance(given, Definition):
            plugin = self._from_object(registry, given)
        elif callable(given):
            name = getattr(given, "__name__", type(given).__name__)
            raise InputError(f"{key}: {name} is not marked as a {registry.kind}; put @{registry.kind}s.define on it")
        elif not isinstance(given, str) or isinstance(given, Plugin) or given in registry.summaries:
            return given
        elif given in self.found:
            plugin = self.found[given]
        elif self._sealed:
            raise InputError(self._sealed.replace("NAME", given))
        elif isinstance(defined := vars(sys.modules["__main__"]).get(given.removeprefix("__main__:")), Definition):
            plugin = self.found[given] = _plugin_of(given, defined, None)
        elif given.startswith("__main__:"):
            return given
        elif re.fullmatch(r".+\.py(:\w+)?", given):
            module, name = Path(given.rpartition(".py")[0]).name, given.partition(".py:")[2] or "NAME"
            raise InputError(f"{key}: got {given!r}; write {module}:{name}, with the file beside the study file")
        elif IMPORTABLE.fullmatch(given):
            plugin = self.found[given] = self._from_name(registry, given, key)
        else:
            return given
        if (role := plugin.definition.role) != registry.kind:
            raise InputError(f"{key}: {plugin} is a {role}; give a {registry.kind}")
        return plugin

    def _from_object(self, registry: Registry, definition: Definition) -> Plugin:
        module = definition.function.__module__ or "__main__"
        # What a script or a notebook defines cannot be imported, so its module would only clutter the report.
        bare = module == "__main__" and definition.name not in registry.summaries
        name = definition.name if bare else f"{module}:{definition.name}"
        file = getattr(sys.modules.get(module), "__file__", None) if module != "__main__" else None
        depth = module.count(".") + str(file).endswith("__init__.py")
        folder = next(islice(Path(file).resolve().parents, depth, None), None) if file else None
        plugin = _plugin_of(name, definition, folder if is_own_module(module) else None)
        if self.found.setdefault(name, plugin).digest != plugin.digest:
            raise InputError(f"{name}: two different plug-ins have this name; rename one, or make the change an option")
        return self.found[name]

    def _from_name(self, registry: Registry, name: str, key: str) -> Plugin:
        module_name, attribute = name.split(":")
        folders = dict.fromkeys(folder.resolve() for folder in (*self._folders, Path.cwd()))
        folder = next((folder for folder in folders if has_module(folder, module_name)), None)
        top = module_name.partition(".")[0]
        if folder and not is_own_module(top):
            raise InputError(f"{key}: {top} is also the name of a library; rename your file")
        if not (folder or top in sys.modules or find_spec(top)):
            where = " or ".join(map(str, folders))
            raise InputError(f"{key}: there is no {module_name.replace('.', '/')}.py in {where}; put it there")
        # A script may name itself. Importing it would run it again.
        script = getattr(sys.modules["__main__"], "__file__", None)
        is_script = folder and script and Path(script).resolve() == folder / f"{module_name}.py"
        with importing_afresh(folder) if folder else nullcontext():
            with blaming(f"{key}: importing {module_name}"):
                module = sys.modules["__main__"] if is_script else import_module(module_name)
            definition = getattr(module, attribute, None)
            if isinstance(definition, Definition):
                return _plugin_of(name, definition, folder)
        if definition is not None:
            raise InputError(f"{key}: {name} is not marked as a {registry.kind}; put @{registry.kind}s.define on it")
        names = [each for each, it in vars(module).items() if isinstance(it, Definition) and it.role == registry.kind]
        mend = suggest(attribute, names) if names else f"define it with @{registry.kind}s.define"
        raise InputError(f"{key}: {module_name} has no {attribute}; {mend}")


def _plugin_of(name: str, definition: Definition, folder: Path | None) -> Plugin:
    try:
        digest = Digest(definition)
        plugin = Plugin(name, digest.value, _pack(definition, digest.modules), folder)
    except PluginError:
        raise
    except Exception as error:
        cause = str(error).partition("\n")[0]
        why = f"it uses something that cannot be copied to a worker ({cause}); make that inside the function"
        raise definition.refusal(why) from None
    # Unpacking a class in the process that packed it would overwrite the user's own.
    plugin.definition = definition
    return plugin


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


def _pack(definition: Definition, own_modules: Iterable[str]) -> bytes:
    """For the workers. They never import the user's files, and so cannot hold an old copy."""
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
