"""Hook names, places and variables in words."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from ....core.records.words import READ_OUT
from ..evidence import RunEvidence
from ..selection import Rows
from .own_words import has_constituents, has_context, own_name, slot_names

PARTS = {
    "attn.hook_pattern": "in layer {}'s attention",
    "hook_resid_pre": "before layer {}",
    "hook_resid_mid": "after attention {}",
    "hook_resid_post": "after layer {}",
    "hook_attn_out": "attention {}",
    "hook_mlp_out": "MLP {}",
    "attn.hook_z": "heads of layer {}",
}
GREEK = {"alpha": "α", "beta": "β", "gamma": "γ", "a": "A", "b": "B"}


def layer_of(site: str) -> int:
    """−1 for the embedding."""
    found = re.match(r"blocks\.(\d+)\.", site)
    return int(found[1]) if found else -1


def last_layer_before(site: str) -> int:
    """For a site between layers, where one layer's `hook_resid_pre` is the previous one's `hook_resid_post`."""
    return layer_of(site) - site.endswith("_pre")


def n_layers(run: RunEvidence) -> int:
    """A model without the option has one."""
    return int(run.model.get("n_layers", 1))


def covers_stream(run: RunEvidence, sites: Iterable[str]) -> bool:
    """Whether the sites hold the embedding and every layer's output, under either of their names."""
    held = {last_layer_before(site) for site in sites if not site.endswith("_mid")}
    return held >= set(range(-1, n_layers(run)))


def site_words(site: str) -> str:
    if site.startswith("keys."):
        return f"the {site.split('.')[1]} key"
    return "embedding" if layer_of(site) < 0 else PARTS.get(site.split(".", 2)[2], site).format(layer_of(site))


def at_site(site: str) -> str:
    return "at the embedding" if site_words(site) == "embedding" else site_words(site)


def variable_words(name: str, run: RunEvidence | None = None) -> str:
    """For a cell or an axis. With a run, its task's own name comes first."""
    return str((run.words.get("variables", {}) if run else {}).get(name, GREEK.get(name, name)))


def the(name: str, run: RunEvidence | None = None) -> str:
    """The same for a sentence."""
    own = (run.words.get("meanings", {}).get(name) or own_name(name, run.words)) if run else None
    return own or (f"the {name}" if name in ("context", "answer", "operation") else variable_words(name))


def varying(run: RunEvidence, variables: Iterable[str]) -> list[str]:
    """A context that is the same in every example is no variable."""
    varies = has_context(run.words) or not has_constituents(run.words)
    return [name for name in variables if name != "context" or varies]


def hides_values(run: RunEvidence) -> bool:
    """Whether its symbols have hidden values. An audit that does not count them has a twin rate exactly then."""
    return bool(run.audit.get("hidden_values", "twin_rate" in run.audit))


def position_words(run: RunEvidence, position: int | None) -> str:
    return "all" if position is None else str(run.words["positions"][position])


def position_of(run: RunEvidence, variable: str) -> int:
    return slot_names(run.words).index(variable)


class Place(NamedTuple):
    """A position, or a role, whose position differs by example. With neither, it is every position at once."""

    position: int | None = None
    role: str | None = None

    def of(self, rows: Rows) -> Rows:
        return rows.where(**self._asdict(), top_units=None)

    def words(self, run: RunEvidence) -> str:
        """For a cell or an axis."""
        if self.role == READ_OUT:
            return run.words.get("readout", READ_OUT)
        return self.role or position_words(run, self.position)

    def at(self, run: RunEvidence) -> str:
        """The same for a sentence."""
        if self == EVERYWHERE or len(run.words["positions"]) == 1:
            return "at all positions" if self == EVERYWHERE and run.words["positions"][1:] else "as a whole"
        if self.role:
            return f"at the {self.words(run)}"
        return f"at {self.words(run)}'s position" if has_constituents(run.words) else f"at “{self.words(run)}”"


EVERYWHERE = Place()


def places_in(rows: Rows) -> list[Place]:
    return [*map(Place, sorted(rows.distinct("position"))), *(Place(role=role) for role in rows.distinct("role"))]


def readout_in(rows: Rows, run: RunEvidence) -> Place:
    """Where it has no role, it is the last position."""
    return Place(role=READ_OUT) if READ_OUT in rows.distinct("role") else Place(len(run.words["positions"]) - 1)
