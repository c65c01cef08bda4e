"""A study's plug-ins: finding those that it names, and what a results folder may know and run of them."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...core.errors import InputError
from ...core.plugins.digest import Digest
from ...core.plugins.finder import Finder
from ...core.plugins.plugin import Plugin
from ...core.records.measures import Signal
from ...models import MODELS
from ...probes import PROBES
from ...tasks import TASKS

REGISTRIES = {"task": TASKS, "model": MODELS}


def bind(study: dict[str, Any], find: Finder, inherited: Iterable[Any] = ()) -> None:
    """Put each plug-in of a study as written in the place of its name or its function."""
    for section, registry in REGISTRIES.items():
        key = f"{section}.name"
        if "name" in study[section]:
            study[section]["name"] = find(registry, study[section]["name"], key)
        if isinstance(swept := study["sweep"].get(key), list | tuple):
            study["sweep"][key] = [find(registry, name, f"sweep.{key}") for name in swept]
    if "probes" in study:
        listed = study["probes"] if isinstance(study["probes"], list | tuple) else [study["probes"]]
        study["probes"] = [find(PROBES, name, "probes") for name in listed]
    # A plug-in's options may stand under its function's name, which needs no quotes in TOML.
    probes = [*inherited, *study.get("probes", ())]
    short = {each.definition.name: each for each in probes if isinstance(each, Plugin)}
    tables: dict[str, Any] = {}
    for given, options in study["probe"].items():
        name = given if given in PROBES.summaries else short.get(given) or find(PROBES, given, "probe")
        tables[name] = tables.get(name, {}) | options
    study["probe"] = tables
    for part in study.get("part", {}).values():
        bind(part, find, probes)


def check_distinct(signals: Mapping[str, Collection[Signal]]) -> None:
    """`signals` are by probe. A plug-in's metrics and signals are named after its function alone."""
    raced = {probe: {signal.name for signal in own if signal.kind != "free"} for probe, own in signals.items()}
    for name in (name for name in signals if isinstance(name, Plugin)):
        for other in signals.keys() - {name}:
            short = other.definition.name if isinstance(other, Plugin) else other.rpartition(":")[2]
            if short == name.definition.name or raced[name] & raced[other]:
                raise InputError(f"probes: {name} and {other} name their measurements alike; rename the function")


@dataclass(frozen=True)
class Trust:
    """The code that may run for a stored run: what the user `gave` in this call, or `all` that the folder names."""

    gave: Collection[Plugin] = ()
    all: bool = False
    _imported: dict[str, Plugin] = field(default_factory=dict)

    def plugin(self, role: str, name: str, digest: str, folders: Iterable[Path]) -> Plugin:
        plugin = next((each for each in self.gave if each == name), None) or self._imported.get(name)
        if plugin is None and not self.all:
            raise InputError(
                f"{role} {name} is a plug-in, and building it runs its code; if you trust whoever made this folder, "
                "pass trust=True, or --trust to a command"
            )
        found = plugin or Finder(folders)(REGISTRIES[role], name)
        if not isinstance(found, Plugin):
            raise InputError(f"{role} {name} came from a script or a notebook; define it again before this call")
        # A task is checked by its examples. A model's function may read a global that has been set since.
        if (Digest(found.definition).value if plugin and role == "model" else found.digest) != digest:
            raise InputError(f"{role} {name} has changed since this run was made; restore that version of it")
        self._imported[name] = found
        return found
