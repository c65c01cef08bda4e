"""Symbol tasks whose hidden structure is known. Importing this package does not import torch."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import TYPE_CHECKING, Any, Never

from ..core.errors import InputError
from ..core.plugins.plugin import MOST_SYMBOLS, Definition, PluginError, briefly
from ..core.registry import Registry

if TYPE_CHECKING:
    from .task import Task

__all__ = ["InputError", "audit", "create", "define", "random_labels"]

TASKS = Registry("task", __name__, adapter=".function_task:kind_of")
TASKS.add("fixed", ".alien.alien:Fixed", "One hidden value per symbol: u·v, or u·(2v + 3) + 5, by context")
TASKS.add("modulated", ".alien.alien:Modulated", "A picks a polynomial, B its argument, the context its degree")
TASKS.add("modular", ".alien.modular:Modular", "a b = for an operation mod p, without synonyms: the task of grokking")
TASKS.add(
    "routing", ".alien.routing:Routing", "Two outputs that each follow one symbol: the baseline without composition"
)
TASKS.add("proof", ".alien.proof:Proof", "Points of the unit square snapped to a grid, for the proof check")
TASKS.add(
    "syntax", ".syntax.syntax:Syntax", "Is r the result of an operation on a and b? Two word orders, chosen by a key"
)
TASKS.add("table", ".table.table:Table", "The rows of a CSV file, given as task.path")
TASKS.add(
    "hierarchy", ".hierarchy.hierarchy:Hierarchy", "The Random Hierarchy Model: a sentence's last token, or its root"
)
TASKS.add("text", ".hierarchy.text:Text", "The next character of a UTF-8 file, given as task.path")


def define(
    *misplaced: Never,
    a: int | Iterable[Any] | None = None,
    b: int | Iterable[Any] | None = None,
    context: int | Iterable[Any] = 1,
    heldout: Callable[..., Any] | None = None,
) -> Callable[[Callable[..., Any]], Definition]:
    """Make a task of a function from `a`, `b` and `context` to a label. Parameters with defaults are its options.

    Each of the three is a count, or a list of values with one for each token; equal values make synonyms.
    `heldout` is true of the examples to hold out. Without it, each seed draws them.
    """
    if misplaced or a is None or b is None:
        raise PluginError("tasks.define: it needs the symbols of A and B by name; write @tasks.define(a=16, b=16)")
    # An iterator would be spent after the first task. One symbol too many is enough to refuse it later.
    settings = {
        name: list(islice(given, MOST_SYMBOLS + 1)) if isinstance(given, Iterator) else given
        for name, given in {"a": a, "b": b, "context": context, "heldout": heldout}.items()
    }
    return lambda function: Definition("task", function, settings)


@briefly
def create(name: str | Definition, /, seed: int = 0, **options: Any) -> Task:
    """Build a task. The seed draws its hidden values, token ids, labels and training subset."""
    from ..core.options import parse_options
    from ..core.plugins.finder import Finder

    kind = TASKS.load(Finder()(TASKS, name))
    if isinstance(seed, bool) or not hasattr(seed, "__index__") or seed < 0:
        raise InputError(f"seed: got {seed!r}; use a whole number, 0 or more")
    return kind(parse_options(kind.Options, options, "task"), int(seed))


def random_labels(task: Task) -> Task:
    """The task with its training labels shuffled, as the control of that name has it."""
    from . import shuffled_labels as regimes

    return regimes.random_labels(task)


def audit(task: Task) -> Any:
    """Leaks, support and shortcuts of a task's split, found without training."""
    return task.audit()
