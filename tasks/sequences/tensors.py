"""A task from a user's tensors. They travel as one safetensors file, which a results folder keeps a copy of."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, lru_cache
from itertools import product
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
import torch
from pydantic import Field, PlainValidator
from safetensors import SafetensorError
from safetensors.torch import load, save

from ...core import files
from ...core.errors import InputError
from ...core.records.audit import Audit
from ...core.records.words import Words
from ...core.seeding import rng_for
from .. import MOST_TOKENS
from ..examples import Examples
from ..grid import DensityOptions, share_of
from ..pairs import Pairs, chosen
from ..rows import row_ids
from ..task import IGNORED, Split, Task
from . import checking
from .floors import FLOOR, best_possible, with_floors
from .partners import check_pairs, partners, read_pairs, with_variables
from .spelling import spelt

SIDES = ("train", "heldout")
MOST_BYTES = 2**29
MOST_SCORED = 8192
MOST_PAIRED = 4096  # examples of each side, whose partners are kept
WANTED = "a safetensors file of train.x, train.y, heldout.x and heldout.y"


class Data(NamedTuple):
    train: Split
    heldout: Split
    n_tokens: int
    n_classes: int
    names: list[str] | None
    shape: tuple[int, ...]
    """Of one example's input, as it was given."""
    keyword: str | None
    pairs: Mapping[str, Mapping[str, Pairs]] = {}
    """By variable, and then by the side of their sources."""


@contextmanager
def _in(what: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{what}: {error}") from None


def _examples(given: Any) -> Examples:
    if isinstance(given, tuple | list) and len(given) == 2:
        return Examples(*given)
    if not isinstance(given, Examples):
        raise InputError(f"got a {type(given).__name__}; give a pair (x, y), or tasks.Examples")
    return given


def _by_keyword(examples: Examples) -> tuple[Examples, str | None, dict[str, torch.Tensor]]:
    """Of a dict of inputs, `input_ids` or else the first is the one that probes read, and the others go with it."""
    given = examples.tokens
    if not isinstance(given, Mapping):
        return examples, None, {}
    if not (given and all(isinstance(name, str) and name.isidentifier() for name in given)):
        raise InputError(f"inputs have the keys {list(given)}; give the names of the model's arguments")
    keyword = "input_ids" if "input_ids" in given else next(iter(given))
    inputs, extras = checking.read_rows("inputs", given[keyword]), {}
    for name in sorted(given.keys() - {keyword}):
        rows = checking.read_rows(f"the inputs {name}", given[name])
        if rows.values.shape[:1] != inputs.values.shape[:1] or rows.lengths is not None:
            raise InputError(f"the inputs {name} need a row for each of {keyword}, all of one length; pad them")
        extras[name] = torch.tensor(rows.values, dtype=torch.float32 if rows.values.dtype.kind == "f" else None)
    readouts, mask = examples.readouts, extras.get("attention_mask")
    has_one_label = checking.read_rows("targets", examples.targets).values.ndim == 1
    if mask is not None and mask.ndim == 2 and inputs.values.dtype.kind != "f" and has_one_label and readouts is None:
        readouts = (mask.bool() * torch.arange(mask.shape[1])).amax(1)  # or padding would be read
    return replace(examples, tokens=given[keyword], readouts=readouts), keyword, extras


def _checked(train: Any, heldout: Any, vocabulary: Any, classes: Any) -> Data:
    read, splits, keywords, extras = {}, {}, {}, {}
    for side, given in zip(SIDES, (train, heldout), strict=True):
        with _in(side):
            examples, keywords[side], extras[side] = _by_keyword(_examples(given))
            inputs = checking.read_rows("inputs", examples.tokens)
            is_numbers = inputs.values.dtype.kind == "f" and vocabulary is None
            read[side] = examples, inputs if is_numbers else checking.as_tokens(inputs)
    is_ragged = any(inputs.lengths is not None for _, inputs in read.values())
    length = max(max(inputs.values.shape[1:], default=0) for _, inputs in read.values()) if is_ragged else None
    for side, (examples, inputs) in read.items():
        with _in(side):
            if inputs.values.dtype.kind == "f":
                splits[side] = checking.number_split(examples, inputs)
            else:
                splits[side] = checking.token_split(examples, inputs, length)
    shapes = {side: inputs.values.shape[1:] for side, (_, inputs) in read.items()}
    splits = {side: replace(split, extras=extras[side]) for side, split in splits.items()}
    first, second = map(checking.form, splits.values())
    if first == second and (len(shapes["train"]) > 1 or len(shapes["heldout"]) > 1):
        first, second = (f"inputs of the shape {shape}" for shape in shapes.values())
    if first == second:
        further = ({name: tuple(each.shape[1:]) for name, each in own.items()} for own in extras.values())
        first, second = (f"{name or 'x'} beside {own}" for name, own in zip(keywords.values(), further, strict=True))
    if first != second:
        raise InputError(f"train has {first}, and heldout has {second}; give both one shape")

    def span(columns: list[torch.Tensor]) -> int:
        return min(max(2, *(int(column.max()) + 1 for column in columns)), MOST_TOKENS)

    n_tokens, names = (0, None) if vocabulary is None else checking.read_vocabulary(vocabulary)
    if not (n_tokens or splits["train"].tokens.is_floating_point()):
        n_tokens = span([split.tokens for split in splits.values()])
    answers = [split.labels if split.targets is None else split.targets for split in splits.values()]
    n_classes = span(answers) if classes is None else checking.counted("classes", classes, 2, MOST_TOKENS)
    for side, split in splits.items():
        with _in(side):
            checking.check_range(split, n_tokens, n_classes)
    with _in("train"):
        if len(splits["train"]) < 2:
            raise InputError("it has one example; give at least 2")
        checking.check_shifted(splits["train"])
    return Data(splits["train"], splits["heldout"], n_tokens, n_classes, names, shapes["train"], keywords["train"])


def _as_given(split: Split, data: Data) -> torch.Tensor:
    return split.tokens.unflatten(1, data.shape) if split.tokens.is_floating_point() else split.tokens


def _pairable(split: Split) -> Split:
    return split.take(torch.from_numpy(np.sort(rng_for(0, "paired").permutation(len(split))[:MOST_PAIRED])))


def _pairs(variable: str, change: Callable[..., Any], data: Data, side: str) -> Pairs:
    sources, rng = _pairable(getattr(data, side)), rng_for(0, f"partners of {variable} in {side}")
    shaped = replace(sources, tokens=_as_given(sources, data))
    return Pairs(partners(variable, change, shaped, rng, data.n_tokens, data.n_classes), sources)


def packed(train: Any, heldout: Any, vocabulary: Any, classes: Any, pairs: Any) -> files.KeptFile:
    data = _checked(train, heldout, vocabulary, classes)
    tensors: dict[str, torch.Tensor] = {}
    splits, changes = {"train": data.train, "heldout": data.heldout}, read_pairs(pairs, data.heldout)
    for (number, variable), side in product(enumerate(changes), SIDES):
        made = _pairs(variable, changes[variable], data, side)
        splits[f"partners.{number}.{side}"] = made.base
        if side == "heldout":
            check_pairs(variable, made.base, made.source)
    for side, split in splits.items():
        answers = {"y": split.labels} if split.targets is None else {"y": split.targets, "readouts": split.readouts}
        columns = {"x": _as_given(split, data), **answers}
        columns |= {f"latents.{name}": each for name, each in split.latents.items()}
        columns |= {f"extras.{name}": each.contiguous() for name, each in split.extras.items()}
        tensors |= {f"{side}.{name}": column for name, column in columns.items() if column is not None}
    # One entry, because the order of several is not fixed, and the file is named by its hash.
    named = {key: each for key, each in (("keyword", data.keyword), ("pairs", [*changes])) if each}
    sizes = json.dumps({"vocabulary": data.names or data.n_tokens or None, "classes": data.n_classes, **named})
    if sum(each.nbytes for each in tensors.values()) + len(sizes) + 2**20 > MOST_BYTES:
        raise InputError(f"the examples are over the limit of {MOST_BYTES >> 20} MiB; give fewer")
    return files.KeptFile(save(tensors, {"reachlens": sizes}))


def _stored(tensors: Mapping[str, torch.Tensor], name: str, keyword: str | None = None) -> Examples:
    latents, extras = (
        {key.removeprefix(prefix): tensors[key] for key in sorted(tensors) if key.startswith(prefix)}
        for prefix in (f"{name}.latents.", f"{name}.extras.")
    )
    inputs = {keyword: tensors[f"{name}.x"], **extras} if keyword else tensors[f"{name}.x"]
    return Examples(inputs, tensors[f"{name}.y"], latents, tensors.get(f"{name}.readouts"))


def _always(made: Examples) -> Callable[..., Examples]:
    return lambda examples, rng: made


@lru_cache(maxsize=2)
def _unpacked(file: files.KeptFile) -> Data:
    """Checked again, since the file may be anyone's."""
    try:
        tensors = load(file.content)
        header = json.loads(file.content[8 : 8 + int.from_bytes(file.content[:8], "little")])
        sizes = dict(json.loads((header.get("__metadata__") or {}).get("reachlens", "{}")))
        train, heldout = (_stored(tensors, side, sizes.get("keyword")) for side in SIDES)
        made = {
            name: {side: _always(_stored(tensors, f"partners.{number}.{side}")) for side in SIDES}
            for number, name in enumerate(sizes.get("pairs", ()))
        }
    except (SafetensorError, KeyError, ValueError, TypeError):
        raise InputError(f"task.path: the file is damaged, or holds other tensors; give {WANTED}") from None
    with _in("task.path"):
        data = _checked(train, heldout, sizes.get("vocabulary"), sizes.get("classes"))
        read_pairs({name: own["heldout"] for name, own in made.items()}, data.heldout)
        pairs = {name: {side: _pairs(name, own[side], data, side) for side in SIDES} for name, own in made.items()}
    return data._replace(pairs=pairs)


@lru_cache(maxsize=2)
def _read(path: Path, version: object) -> files.KeptFile:
    return files.KeptFile(path.read_bytes())


def _kept(given: Any) -> files.KeptFile:
    if isinstance(given, files.KeptFile):
        return given
    if not isinstance(given, str | PathLike):
        raise InputError(f"task.path: got {given!r}; give {WANTED}")
    path = Path(files.absolute(given))
    return _read(path, files.version(path, "task.path", WANTED, MOST_BYTES))


class TensorsOptions(DensityOptions):
    path: Annotated[Any, PlainValidator(_kept)] = Field(description=WANTED)


def _questions(train: Split, heldout: Split) -> tuple[np.ndarray, np.ndarray]:
    """An id for each held-out question, and whether training scores the same one, at its read-out or elsewhere."""
    tokens, n = torch.cat([train.tokens, heldout.tokens]).numpy(), len(train)
    if train.targets is None or heldout.readouts is None:
        ids = np.unique(tokens.view(f"V{tokens[0].nbytes}")[:, 0], return_inverse=True)[1]
        return ids[n:], np.isin(ids[n:], ids[:n])
    prefixes, scored = np.zeros(len(tokens), dtype=np.int64), train.targets.numpy() != IGNORED
    ids, leaked = np.zeros(len(heldout), dtype=np.int64), np.zeros(len(heldout), dtype=bool)
    for position in range(int(heldout.readouts.max()) + 1):
        prefixes, here = row_ids([prefixes, tokens[:, position]]), heldout.readouts.numpy() == position
        ids[here] = prefixes[n:][here] + position * len(tokens)
        leaked[here] = np.isin(prefixes[n:][here], prefixes[:n][scored[:, position]])
    return ids, leaked


class Tensors(Task):
    """The split is the same for every seed, and label k is logit k."""

    Options = TensorsOptions
    amount, usual_probes, most_scored = "density", ("targets",), MOST_SCORED

    def __init__(self, options: TensorsOptions, seed: int) -> None:
        self.options, self.seed = options, seed
        train, heldout, self.n_tokens, self.n_classes, self._names, shape, self.keyword, pairs = _unpacked(options.path)
        self._pairs, self.paired = pairs, tuple(pairs)
        width = train.tokens.shape[1]
        if train.tokens.is_floating_point():
            self.read_numbers(width)
            self.input_shape = shape
        else:
            self.alphabets, self.readout = (torch.arange(self.n_tokens),) * width, width - 1
        if train.readouts is not None and heldout.readouts is not None:
            self.readout = int(max(train.readouts.max(), heldout.readouts.max()))
        if (kept := share_of(len(train), options.density)) < 2:
            mend = "raise it so that at least 2 are kept"
            raise InputError(f"task.density: {options.density} keeps {kept} of {len(train)} examples; {mend}")
        if kept < len(train):
            train = train.take(torch.from_numpy(np.sort(rng_for(seed, "density").permutation(len(train))[:kept])))
        self.splits, self.controls = {"train": train, "heldout": heldout}, {}

    @classmethod
    def usual_model_for(cls, options: dict[str, Any]) -> str:
        has_tokens = "path" not in options or _unpacked(_kept(options["path"])).n_tokens
        return cls.usual_model if has_tokens else "mlp"

    def counterfactuals(self, variable: str, sources: Split, most: int, rng: np.random.Generator) -> Pairs:
        kept = self._pairs[variable]["heldout" if sources is self.heldout else "train"]
        return chosen(variable, kept.base, kept.source, most, rng)

    def as_section(self) -> dict[str, Any]:
        """The `[task]` of a study that makes it again."""
        if self.labels_shuffled:
            raise InputError('task: its labels are shuffled; give the true task, and controls = ["random-labels"]')
        return {"name": "tensors", "path": self.options.path, "density": self.options.density}

    def fingerprint(self) -> str:
        return f"{super().fingerprint()[:48]}{self.options.path.digest}"

    @cached_property
    def _audit(self) -> Audit:
        questions, leaked = _questions(self.train, self.heldout)
        counts: Audit = {
            "train": len(self.train),
            "heldout": len(self.heldout),
            "distinct_heldout": len(np.unique(questions)),
            "leaked": int(leaked.sum()),
            "floor": 0.0,
            "ceiling": best_possible(questions, self.heldout.labels.numpy()),
        }
        taught = self.train.labels if self.train.targets is None else self.train.targets
        unseen = ~torch.isin(self.heldout.labels, taught.unique())
        if not self.n_features:
            unseen |= ~torch.isin(self.heldout.tokens, self.train.tokens.unique()).all(1)
        return with_floors(counts, self.train, self.heldout) | {"unseen": int(unseen.sum())}

    def audit(self) -> Audit:
        return self._audit.copy()

    def words(self) -> Words:
        words: Words = {
            "description": f"the examples were given as tensors, in {checking.form(self.train)}",
            "positions": ["input"] if self.n_features else [f"position {at}" for at in range(len(self.alphabets))],
            "floor": FLOOR,
            "examples": spelt(self.heldout, self._names),
        }
        return with_variables(self, words | {"tokens": self._names} if self._names else words)
