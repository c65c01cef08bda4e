"""What every task gives, its subtasks, and the protocols through which a probe asks for more."""

import hashlib
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Protocol, Self, runtime_checkable

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from ..core import options
from ..core.errors import InputError, suggest
from ..core.records.audit import Audit
from ..core.records.words import Words
from ..core.seeding import rng_for

ALL = "all"
"""The name of the whole task among its subtasks."""
IGNORED = -100
"""The target of a position that is not scored, as in torch."""


@dataclass(frozen=True)
class Slot:
    """A variable that is the symbol at one input position. `name` is the latent that holds its symbol's index."""

    name: str
    position: int
    size: int
    hidden: Mapping[str, Int[Tensor, " symbol"]] = field(default_factory=dict)
    key: str | None = None
    """The key that carries it to the model, where it is one."""

    def codes(self, split: "Split") -> Int[Tensor, " example"]:
        return split.latents[self.name]


@dataclass(frozen=True)
class Latent:
    """A variable without a position of its own. `levels` are the values that the task's splits have, sorted."""

    name: str
    levels: Int[Tensor, " value"]

    @property
    def size(self) -> int:
        return len(self.levels)

    def codes(self, split: "Split") -> Int[Tensor, " example"]:
        """Each value's place among the levels, or `size` for one that is none of them."""
        values = split.latents[self.name].long().contiguous()
        return torch.where(torch.isin(values, self.levels), torch.searchsorted(self.levels, values), self.size)


@dataclass(frozen=True)
class Split:
    """Examples with their hidden variables. `extras` are further model inputs, passed by keyword.

    `labels` holds one answer for each example, which accuracy is about. A sequence task trains on many: `targets` is
    what the logits at each position should say, and `readouts` the position whose target is the label.
    """

    tokens: Int[Tensor, "example pos"] | Float[Tensor, "example feature"]
    labels: Int[Tensor, " example"]
    latents: Mapping[str, Tensor] = field(default_factory=dict)
    extras: Mapping[str, Tensor] = field(default_factory=dict)
    targets: Int[Tensor, "example pos"] | None = None
    readouts: Int[Tensor, " example"] | None = None

    def __len__(self) -> int:
        return len(self.labels)

    @classmethod
    def join(cls, splits: Sequence[Self]) -> Self:
        def joined(columns: list[Tensor | None]) -> Tensor | None:
            present = [column for column in columns if column is not None]
            return torch.cat(present) if present else None

        return cls(
            torch.cat([split.tokens for split in splits]),
            torch.cat([split.labels for split in splits]),
            {name: torch.cat([split.latents[name] for split in splits]) for name in splits[0].latents},
            {name: torch.cat([split.extras[name] for split in splits]) for name in splits[0].extras},
            joined([split.targets for split in splits]),
            joined([split.readouts for split in splits]),
        )

    def take(self, rows: Int[Tensor, " row"], *, latents: bool = True) -> "Split":
        return self._picked(lambda column: column.index_select(0, rows), latents)

    def rows(self, start: int, end: int) -> "Split":
        """A view, without latents."""
        return self._picked(lambda column: column[start:end], latents=False)

    def _picked(self, pick: Callable[[Tensor], Tensor], latents: bool) -> "Split":
        return Split(
            pick(self.tokens),
            pick(self.labels),
            {name: pick(column) for name, column in self.latents.items()} if latents else {},
            {name: pick(column) for name, column in self.extras.items()},
            None if self.targets is None else pick(self.targets),
            None if self.readouts is None else pick(self.readouts),
        )

    def cut(self, size: int) -> list["Split"]:
        """Consecutive views of so many examples, without latents. One split costs far less than a slice for each."""
        tokens, labels = self.tokens.split(size), self.labels.split(size)
        targets, readouts = (
            [None] * len(labels) if each is None else each.split(size) for each in (self.targets, self.readouts)
        )
        extras = {name: column.split(size) for name, column in self.extras.items()}
        return [
            Split(
                tokens[at], labels[at], {}, {name: each[at] for name, each in extras.items()}, targets[at], readouts[at]
            )
            for at in range(len(labels))
        ]

    def with_shuffled_labels(self, rng: np.random.Generator) -> Self:
        """The first answers are shuffled among the examples, and so are the second ones, and so on."""
        if self.targets is None:
            return replace(self, labels=self.labels[torch.from_numpy(rng.permutation(len(self)))])
        scored, targets = self.targets != IGNORED, self.targets.clone()
        nth, answers = scored.cumsum(1)[scored].numpy(), self.targets[scored].numpy()
        answers[np.argsort(nth, kind="stable")] = answers[np.lexsort((rng.random(len(nth)), nth))]
        targets[scored] = torch.from_numpy(answers)
        return replace(self, labels=targets[torch.arange(len(self)), self.readouts], targets=targets)

    def cells(self, slot: Slot, context: Slot) -> Int[Tensor, " example"]:
        """Each example's place in `support`, flattened."""
        return self.latents[slot.name] * context.size + self.latents[context.name]

    def support(self, slot: Slot, context: Slot) -> Int[Tensor, "symbol context"]:
        """The number of examples that have each of a slot's symbols, in each context."""
        return self.cells(slot, context).bincount(minlength=slot.size * context.size).view(slot.size, -1)


class Task(ABC):
    """A seeded set of examples. The answer is read from the logits at position `readout`."""

    Options: ClassVar[type[options.Options]]
    amount: ClassVar[str | None] = None
    """The option that sets how much training data there is. Control regimes run at its highest value."""

    section: dict[str, Any]
    """The `[task]` of a study that makes it again, given its seed. `tasks.create` sets it."""
    seed: int
    splits: dict[str, Split]
    controls: dict[str, Split]
    """Spoilt copies of the held-out inputs, row for row, that keep the held-out labels."""
    alphabets: tuple[Int[Tensor, " symbol"], ...]
    """The tokens that can stand at each position."""
    n_tokens: int
    n_classes: int
    n_features: int = 0
    """If its inputs are numbers and not tokens, how many an example has. Together they count as one position."""
    input_shape: tuple[int, ...]
    """Of those numbers, as a user's own model takes them. A split holds them in flat rows."""
    keyword: str | None = None
    """The name by which that model takes its inputs, if they were given one."""
    readout: int
    """Where the examples have `readouts` of their own, the latest that is possible."""
    most_scored: int | None = None
    """If the training examples are independent draws, how many are enough for the training loss and accuracy."""
    usual_probes: tuple[str, ...] | None = None
    """The probes of a study that lists none, in place of those of the general defaults that fit."""
    usual_model: ClassVar[str] = "transformer"
    without_extras: ClassVar[dict[str, bool]] = {}
    """The options under which it gives only tokens, for a model that takes nothing else."""
    without_numbers: ClassVar[dict[str, bool]] = {}
    """The same, for a task that gives numbers."""
    labels_shuffled: bool = False
    """Under `random-labels`. A task that draws fresh batches must then shuffle theirs."""
    irrelevant: str | None = None
    """Of a task that makes partners: a variable whose change never changes the answer, which serves as a control."""
    unpaired_because: str = (
        "this task offers none; give tasks.define_sequences or tasks.from_tensors functions as `pairs`"
    )

    @cached_property
    def variables(self) -> tuple[Slot | Latent, ...]:
        """What probes decode, erase and steer: a composite task's slots, or else its latents of whole numbers."""
        if isinstance(self, Composite):
            return (self.context, *self.constituents)
        return tuple(self.latent_variables(self.heldout.latents))

    def latent_variables(self, names: Iterable[str]) -> list[Latent]:
        """Those of these latents that have one whole number for each example, and not always the same."""
        columns = {name: [split.latents[name] for split in (self.train, self.heldout)] for name in names}
        whole = [name for name, (column, _) in columns.items() if column.ndim == 1 and not column.is_floating_point()]
        return [each for name in whole if (each := Latent(name, torch.cat(columns[name]).long().unique())).size > 1]

    @cached_property
    def paired(self) -> tuple[str, ...]:
        """The variables in which a counterfactual pair can differ. `pairs.py` says where the pairs come from."""
        return tuple(each.name for each in self.variables if isinstance(each, Slot))

    def roles(self, split: Split) -> dict[str, Bool[Tensor, "example pos"]]:
        """Parts of an example whose positions differ from one to the next: the latents that mark tokens with a 1."""
        shape, latents = None if self.n_features else self.heldout.tokens.shape, self.heldout.latents
        whole = [name for name, each in latents.items() if each.shape == shape and not each.is_floating_point()]
        return {name: split.latents[name] == 1 for name in whole if latents[name].max() == 1}

    @classmethod
    def usual_model_for(cls, options: dict[str, Any]) -> str:
        """The model of a study that names none, given the task's options as they were written."""
        return cls.usual_model

    @property
    def readout_from_end(self) -> int:
        """The read-out as a negative index, which holds too where a model's layers merge positions."""
        return self.readout - len(self.alphabets)

    @cached_property
    def shared_readout(self) -> int | None:
        """The read-out, unless it differs from one example to another."""
        readouts = self.heldout.readouts
        return self.readout if readouts is None or bool((readouts == self.readout).all()) else None

    def at_readout(self, split: Split, values: Tensor) -> Tensor:
        """From `example pos ...`, each example's entry at its read-out. A lone position stands for that one."""
        if values.shape[1] == 1:
            return values[:, 0]
        if split.readouts is None:
            return values[:, self.readout_from_end]
        return values[torch.arange(len(split)), split.readouts]

    def read_numbers(self, n_features: int) -> None:
        self.input_shape = (n_features,)
        self.n_features, self.n_tokens, self.alphabets, self.readout = n_features, 0, (torch.arange(0),), 0

    @property
    def train(self) -> Split:
        return self.splits["train"]

    @property
    def heldout(self) -> Split:
        return self.splits["heldout"]

    def batch(self, seed: int, step: int, size: int = 256) -> Split:
        """Training examples drawn with replacement, without latents. The same arguments give the same batch.

        Args:
            seed: The run's seed.
            step: The training step.
            size: The number of examples.

        Example:
            >>> from reachlens import tasks
            >>> tasks.create("fixed").batch(seed=0, step=10, size=32).tokens.shape
            torch.Size([32, 3])
        """
        rows = rng_for(seed, "batch", step).integers(len(self.train), size=size)
        return self.train.take(torch.from_numpy(rows), latents=False)

    @property
    def usual_subtasks(self) -> list[str]:
        return [f"context={value}" for value in range(self.context.size)] if isinstance(self, Contextual) else [ALL]

    def subtask(self, name: str) -> "Subtask":
        return Subtask(self) if name == ALL else Restricted(self, name)

    def with_shuffled_labels(self) -> Self:
        shuffled = copy(self)
        shuffled.splits = self.splits | {"train": self.train.with_shuffled_labels(rng_for(self.seed, "random-labels"))}
        shuffled.labels_shuffled = True
        return shuffled

    def doubts(self) -> list[str]:
        """A sentence for each likely slip in what the user gave, to be shown before training."""
        return []

    def fingerprint(self) -> str:
        """A hash of every input and label."""
        digest = hashlib.sha256()
        for split in self.splits.values():
            for column in (split.tokens, split.labels, *split.extras.values(), split.targets, split.readouts):
                digest.update(b"" if column is None else column.numpy().tobytes())
        return digest.hexdigest()

    @abstractmethod
    def audit(self) -> Audit:
        """What the split gives away, found without training."""

    @abstractmethod
    def words(self) -> Words:
        """What the report calls the task's parts."""


class Subtask:
    """A part of a task that a stage of training can mix, and that is measured apart. This one is the whole."""

    def __init__(self, task: Task, name: str = ALL) -> None:
        self.task, self.name = task, name

    @cached_property
    def train(self) -> Split:
        return self.task.train

    @cached_property
    def heldout(self) -> Split:
        return self.task.heldout

    def batch(self, step: int, size: int) -> Split:
        return self.task.batch(self.task.seed, step, size)

    def noise(self, rng: np.random.Generator, size: int) -> Split:
        """Uniform tokens or standard normal numbers, which owe nothing to any example. Their labels mean nothing."""
        if self.task.n_features:
            inputs: np.ndarray = rng.standard_normal((size, self.task.n_features), dtype=np.float32)
        else:
            inputs = rng.integers(self.task.n_tokens, size=(size, len(self.task.alphabets)))
        return Split(torch.from_numpy(inputs), torch.zeros(size, dtype=torch.int64))

    def shortcuts(self) -> dict[str, float]:
        """The accuracy of each rule that does without the task's law. `floor` is always among them."""
        return {"floor": self.task.audit()["floor"]}


class Restricted(Subtask):
    """The examples whose latents have the values that the name gives, as in `context=0`."""

    def __init__(self, task: Task, name: str) -> None:
        super().__init__(task, name)
        if not re.fullmatch(r"[^\s=]+=[0-9]{1,9}( [^\s=]+=[0-9]{1,9})*", name):
            raise InputError(f'{name!r} is no subtask; write "{ALL}", or LATENT=NUMBER as in "context=0"')
        self._wanted = [(latent, int(value)) for latent, value in (term.split("=") for term in name.split())]
        known = [latent for latent, column in task.train.latents.items() if column.ndim == 1]
        for latent, _ in self._wanted:
            if latent not in known:
                mend = suggest(latent, known) if known else f'this task has none, so use "{ALL}"'
                raise InputError(f"{name!r} names no latent of the task; {mend}")
        self.train, self.heldout = self._own(task.train), self._own(task.heldout)
        if not (len(self.train) and len(self.heldout)):
            raise InputError(f"{name!r} has no training example, or no held-out one; use other values")

    def _own(self, split: Split) -> Split:
        kept = torch.stack([split.latents[latent] == value for latent, value in self._wanted]).all(0)
        return split.take(kept.nonzero()[:, 0])

    def batch(self, step: int, size: int) -> Split:
        rows = rng_for(self.task.seed, f"batch of {self.name}", step).integers(len(self.train), size=size)
        return self.train.take(torch.from_numpy(rows), latents=False)


@runtime_checkable
class Contextual(Protocol):
    """a task with a context: of two constituents, or `syntax`"""

    context: Slot


@runtime_checkable
class Composite(Contextual, Protocol):
    """a task whose queries are two constituents and a context"""

    constituents: tuple[Slot, Slot]
