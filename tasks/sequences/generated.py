"""A task from a user's function that draws examples. Whatever it returns is checked, at every call."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from inspect import signature
from numbers import Real
from typing import Any, ClassVar

import numpy as np
import torch

from ...core.errors import InputError
from ...core.options import Options
from ...core.plugins.parameters import options_of, own_options, wanted
from ...core.plugins.plugin import Definition, PluginError
from ...core.records.audit import Audit
from ...core.records.words import Words
from ...core.seeding import rng_for
from .. import MOST_TOKENS
from ..examples import Examples
from ..function_task import described
from ..task import Split
from . import checking
from .floors import FLOOR, best_possible, with_floors
from .fresh import SAMPLE, Fresh, HeldoutSize
from .partners import check_pairs, partners, read_pairs, with_variables
from .spelling import spelt

OFFERED = ("rng", "n")
SMALL_TRIAL = 257
CALLS = 10  # so a coin that is tossed once in each call is seen, for all but one function in 512
FEWEST_QUESTIONS = 64  # with fewer, some seeds would hold out one or none
STANDARD_ERRORS = 3  # by which a rule must beat a stated floor, to take its place


class GeneratedOptions(Options):
    heldout: HeldoutSize = 1024


@contextmanager
def _refusing(definition: Definition) -> Iterator[None]:
    try:
        yield
    except PluginError:
        raise
    except InputError as error:
        raise definition.refusal(str(error)) from None


class Generator:
    """The function with its options, tried out on draws that are the same for every seed, so that all share a shape."""

    def __init__(self, definition: Definition, own: dict[str, Any]) -> None:
        self.definition, self.own = definition, own
        self.n_tokens, self.names = checking.read_vocabulary(self._setting("vocabulary"))
        self.n_classes = self._count("classes", 2, MOST_TOKENS) or self.n_tokens
        self.padding = self._count("padding", 0, self.n_tokens - 1) or 0
        self.length = self._count("length", 1, checking.MOST_POSITIONS)
        self.floor, self.ceiling = self._share("floor"), self._share("ceiling")
        if (self.floor or 0) >= (1 if self.ceiling is None else self.ceiling):
            raise InputError("its floor is not below its ceiling; give the accuracy of a shortcut, and the best one")
        examples, tokens = self._called(rng_for(0, "trial"), SAMPLE)
        if self.length is None and tokens.lengths is not None:
            self.length = tokens.values.shape[1]
        trial = self._split(examples, tokens)
        self.form, self.width = checking.form(trial), trial.tokens.shape[1]
        is_shared = trial.readouts is not None and len(trial.readouts.unique()) == 1
        self.readout = int(trial.readouts[0]) if is_shared and trial.readouts is not None else self.width - 1
        self._check_rng()
        _check_independent([self.draw(rng_for(0, "trial calls", index), SMALL_TRIAL) for index in range(CALLS)])
        checking.check_shifted(trial)
        _check_variety(trial)
        self.changes = {
            name: self._with_options(change)
            for name, change in read_pairs(definition.settings.get("pairs"), trial).items()
        }
        for name in self.changes:
            first, again = (self.partners(name, trial, rng_for(0, "trial pairs")) for _ in range(2))
            check_pairs(name, first, trial)
            if _contents(first) != _contents(again):
                raise InputError(f"pairs of {name}: it gave other partners for the same rng; draw only from rng")

    def _with_options(self, change: Callable[..., Any]) -> Callable[..., Any]:
        return partial(change, **{name: self.own[name] for name in signature(change).parameters if name in self.own})

    def partners(self, variable: str, examples: Split, rng: np.random.Generator) -> Split:
        return partners(variable, self.changes[variable], examples, rng, self.n_tokens, self.n_classes)

    def _setting(self, name: str) -> Any:
        """A setting may be a function of the task's options."""
        if not callable(given := self.definition.settings[name]):
            return given
        rule = replace(self.definition, function=given)
        with self.definition.blamed(f", in its {name}"):
            return given(**{option: self.own[option] for option in wanted(rule, self.own)})

    def _count(self, name: str, least: int, most: int) -> int | None:
        return None if (given := self._setting(name)) is None else checking.counted(name, given, least, most)

    def _share(self, name: str) -> float | None:
        if (given := self._setting(name)) is None:
            return None
        if not (isinstance(given, Real) and 0 <= float(given) <= 1):
            raise InputError(f"{name}={repr(given)[:60]}; give an accuracy, from 0 to 1")
        return float(given)

    def _check_rng(self) -> None:
        first, again, other = (self.draw(rng_for(0, "trial", index), SMALL_TRIAL) for index in (1, 1, 2))
        if _contents(first) != _contents(again):
            raise InputError(
                "it gave other examples for the same rng, so a run could not be repeated; "
                "draw only from rng, and not from np.random, random or torch"
            )
        if torch.equal(first.tokens, other.tokens):
            raise InputError("it ignores its rng, and gave the same tokens for another; draw them from rng")

    def _called(self, rng: np.random.Generator, n: int) -> tuple[Examples, checking.Rows]:
        with self.definition.blamed(f"(rng, n={n})"):
            examples = self.definition.function(rng=rng, n=n, **self.own)
        if not isinstance(examples, Examples):
            raise InputError(f"it gave a {type(examples).__name__}; return tasks.Examples(tokens=..., targets=...)")
        tokens = checking.as_tokens(checking.read_rows("tokens", examples.tokens, self.padding))
        if len(tokens.values) != n:
            raise InputError(f"it gave {len(tokens.values):,} rows of tokens for n={n}; return n examples")
        return examples, tokens

    def _split(self, examples: Examples, tokens: checking.Rows) -> Split:
        if self.length and (longest := tokens.values.shape[1]) > self.length:
            mend = "give tasks.define_sequences the most that a row can have, as length="
            raise InputError(f"it gave a row of {longest:,} tokens, and the task's length is {self.length:,}; {mend}")
        split = checking.token_split(examples, tokens, self.length, self.padding)
        checking.check_range(split, self.n_tokens, self.n_classes)
        return split

    def draw(self, rng: np.random.Generator, n: int) -> Split:
        examples, tokens = self._called(rng, n)
        split = self._split(examples, tokens)
        found = "rows of different lengths" if tokens.lengths is not None and not self.length else checking.form(split)
        if found != self.form:
            mend = "keep to one, or if rows vary give tasks.define_sequences the longest, as length="
            raise InputError(f"its shape changed between calls, from {self.form} to {found}; {mend}")
        return split


def _check_independent(calls: list[Split]) -> None:
    """One call makes the whole held-out set, which would then have one value of whatever is drawn once in a call."""
    columns = {"answer": [each.labels for each in calls]}
    if readouts := [each.readouts for each in calls if each.readouts is not None]:
        columns["length or read-out"] = readouts
    columns |= {f"value of the latent {name}": [each.latents[name] for each in calls] for name in calls[0].latents}
    columns["token at some position"] = [each.tokens for each in calls]
    for name, own in columns.items():
        values = torch.stack(own)
        if ((values == values[:, :1]).all(1).all(0) & (values[:, 0] != values[0, 0]).any(0)).any():
            raise InputError(
                f"all the rows of a call have one {name}, and other calls have another; "
                "draw it for each row, since one call makes many batches or the whole held-out set"
            )


def _check_variety(trial: Split) -> None:
    questions = trial.tokens
    if trial.readouts is not None:
        questions = questions.masked_fill(torch.arange(questions.shape[1]) > trial.readouts[:, None], -1)
    if (found := len({row.tobytes() for row in questions.numpy()})) < FEWEST_QUESTIONS:
        raise InputError(
            f"it has too few different examples to hold a tenth out: up to their read-outs, {len(trial):,} draws gave "
            f"{found}; make it give at least {FEWEST_QUESTIONS}, or split them yourself with tasks.from_tensors"
        )


def _contents(split: Split) -> list[bytes]:
    columns = (split.tokens, split.labels, split.targets, split.readouts, *split.latents.values())
    return [column.numpy().tobytes() for column in columns if column is not None]


@lru_cache(maxsize=16)
def _generator(kind: type["Generated"], chosen: str) -> Generator:
    with _refusing(kind.definition):
        own = own_options(kind.definition, kind.Options.model_validate_json(chosen), GeneratedOptions)
        return Generator(kind.definition, own)


class Generated(Fresh):
    definition: ClassVar[Definition]
    usual_probes = ("targets",)

    def __init__(self, options: GeneratedOptions, seed: int) -> None:
        self.options, self.seed = options, seed
        self.generator = made = _generator(type(self), options.model_dump_json(exclude={"heldout"}))
        self.n_tokens, self.n_classes, self.readout = made.n_tokens, made.n_classes, made.readout
        self.alphabets = (torch.arange(made.n_tokens),) * made.width
        self.paired = tuple(made.changes)
        self.fill(options.heldout)

    def partners(self, variable: str, examples: Split, rng: np.random.Generator) -> Split:
        return self.generator.partners(variable, examples, rng)

    def draw(self, rng: np.random.Generator, n: int) -> Split:
        with _refusing(self.definition):
            drawn = self.generator.draw(rng, n)
        # One call is cut into many batches, and a function may list all of one class first.
        return drawn.take(torch.from_numpy(rng.permutation(n)))

    @cached_property
    def _measured(self) -> Audit:
        ceiling = self.generator.ceiling or best_possible(
            self.question_hashes(self.heldout), self.heldout.labels.numpy()
        )
        return with_floors(self.counts(0.0, ceiling), self.train, self.heldout)

    @property
    def _standing_floor(self) -> float | None:
        """The stated floor, unless the measured one is clearly higher."""
        if (stated := self.generator.floor) is None:
            return None
        noise = STANDARD_ERRORS * (stated * (1 - stated) / self._measured["distinct_heldout"]) ** 0.5
        blind = 1 / len(torch.cat([self.train.labels, self.heldout.labels]).unique())
        return stated if max(self._measured["floor"] - noise, blind - 1e-9) <= stated else None

    def audit(self) -> Audit:
        audit = deepcopy(self._measured)
        if (floor := self._standing_floor) is None:
            return audit
        for answer in (each for each in audit.get("answers", ()) if each["answer"] == audit.get("read_answer")):
            answer["floor"] = floor
        return audit | {"floor": floor, "chance": min(floor, audit["chance"])}

    def words(self) -> Words:
        words: Words = {
            "description": f"the examples are drawn by the function {described(self.definition)}",
            "positions": [f"position {at}" for at in range(len(self.alphabets))],
            "floor": FLOOR,
            "examples": spelt(self.heldout, self.generator.names),
        }
        if self._standing_floor is not None:
            words["floor"] = "the accuracy that the task states for its best shortcut; no simple rule clearly beats it"
        elif self.generator.floor is not None:
            words["floor"] += f"; the task states {self.generator.floor:.3g}, which is too low"
        return with_variables(self, words | {"tokens": self.generator.names} if self.generator.names else words)


def kind_of(definition: Definition) -> type[Generated]:
    taken = wanted(definition, OFFERED)
    for name in (name for name in OFFERED if name not in taken):
        raise definition.refusal(f"it has no parameter `{name}`; begin its parameters with rng, n")
    members = {"definition": definition, "Options": options_of(definition, OFFERED, GeneratedOptions)}
    return type(definition.name, (Generated,), members)
