"""Names mapped to import strings, so that listing what exists imports none of it."""

from importlib import import_module
from typing import Any

from ..errors import InputError, suggest
from .plugin import Plugin


class Registry:
    def __init__(self, kind: str, package: str, adapter: str = "") -> None:
        """`adapter` is the `module:function` that makes a class of a user's `Definition`, if this kind has those."""
        self.kind = kind
        self.summaries: dict[str, str] = {}
        self._package, self._adapter = package, adapter
        self._targets: dict[str, str] = {}

    def add(self, name: str, target: str, summary: str) -> None:
        """Register `module:attribute`; a leading dot is relative to the registry's package."""
        self._targets[name] = target
        self.summaries[name] = summary

    def load(self, name: object, key: str | None = None) -> Any:
        """Import what `name` stands for. `key` is the setting to blame if it stands for nothing.

        A plug-in must have been found already: its bare name may come from someone else's results folder.
        """
        if isinstance(name, Plugin) and name.definition.role == self.kind:
            name.kind = name.kind or self._import(name.definition.adapter or self._adapter)(name.definition)
            return name.kind
        if not isinstance(name, str) or name not in self._targets:
            blame = f"{key}: " if key else ""
            raise InputError(f"{blame}unknown {self.kind} {name!r}; {suggest(str(name), self._targets)}")
        return self._import(self._targets[name])

    def _import(self, target: str) -> Any:
        module, attribute = target.split(":")
        return getattr(import_module(module, self._package), attribute)
