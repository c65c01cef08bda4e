"""A user's functions that make counterfactual partners, one for each variable. Whatever they return is checked."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ...core.errors import InputError, suggest
from ...core.plugins.plugin import PluginError, blaming
from ...core.records.words import Words
from ..examples import Examples
from ..pairs import differing
from ..task import Split, Task
from . import checking


def read_pairs(given: Any, examples: Split) -> dict[str, Callable[..., Any]]:
    if not (given is None or (isinstance(given, Mapping) and all(map(callable, given.values())))):
        raise InputError(f'pairs={repr(given)[:60]}; give a function for each variable, as in {{"carry": other_carry}}')
    whole = [name for name, each in examples.latents.items() if each.ndim == 1 and not each.is_floating_point()]
    for name in (name for name in given or () if name not in whole):
        mend = suggest(str(name), whole) if whole else "add it to the examples' latents"
        raise InputError(f"pairs: {name!r} is no latent with one whole number for each example; {mend}")
    return dict(given or {})


def partners(
    variable: str, change: Callable[..., Any], examples: Split, rng: np.random.Generator, n_tokens: int, n_classes: int
) -> Split:
    """What `change` makes of a copy of the examples, which it may edit in place. Further inputs stay as they are."""
    readouts = None if examples.readouts is None else examples.readouts.numpy().copy()
    answers = examples.labels if examples.targets is None else examples.targets
    latents = {name: each.numpy().copy() for name, each in examples.latents.items()}
    with blaming(f"pairs of {variable}"):
        made = change(Examples(examples.tokens.numpy().copy(), answers.numpy().copy(), latents, readouts), rng)
    try:
        split = _checked(made, examples)
        checking.check_range(split, n_tokens, n_classes)
    except InputError as error:
        raise PluginError(f"pairs of {variable}: {error}") from None
    return replace(split, extras=examples.extras)


def _checked(made: Any, examples: Split) -> Split:
    if not isinstance(made, Examples):
        raise InputError(f"it gave a {type(made).__name__}; return tasks.Examples(tokens=..., targets=...)")
    inputs = checking.read_rows("tokens", made.tokens)
    if inputs.lengths is not None or inputs.values.shape != examples.tokens.shape:
        raise InputError(f"its tokens lack the shape {tuple(examples.tokens.shape)}; change each row, with its padding")
    if examples.tokens.is_floating_point():
        split, examples = checking.number_split(made, inputs), replace(examples, tokens=examples.tokens.flatten(1))
    else:
        made = replace(made, readouts=examples.readouts) if made.readouts is None else made
        split = checking.token_split(made, checking.as_tokens(inputs), None)
    if checking.form(split) != checking.form(examples):
        raise InputError(f"it made {checking.form(split)} of {checking.form(examples)}; keep their shape")
    if split.readouts is not None and examples.readouts is not None and not split.readouts.equal(examples.readouts):
        raise InputError("it moved a read-out; the two examples of a pair must be read at the same position")
    return split


def check_pairs(variable: str, made: Split, examples: Split) -> None:
    if not differing(variable, made, examples).any():
        cause = "no partner has other tokens, another answer and another value of it"
        raise InputError(f"pairs of {variable}: {cause}; change all three")


def with_variables(task: Task, words: Words) -> Words:
    """A user's variables keep their names."""
    names = [*(each.name for each in task.variables), *task.paired]
    return {**words, "variables": {name: name for name in names}, "pairs": dict.fromkeys(task.paired, "")}
