"""From a user's examples to a `Split`. Whatever is malformed is refused here, in a line that names the cause."""

import re
from collections.abc import Iterable, Mapping
from itertools import islice
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import torch

from ...core.errors import InputError
from .. import MOST_TOKENS
from ..examples import Examples
from ..task import IGNORED, Split

MOST_POSITIONS = 1024
LONGEST_NAME = 20  # characters, since figures have room for no more


class Rows(NamedTuple):
    values: np.ndarray
    lengths: np.ndarray | None
    """Where the rows differ in length, and so were padded."""

    def own_lengths(self) -> np.ndarray:
        return np.full(len(self.values), self.values.shape[1]) if self.lengths is None else self.lengths

    def widened(self, length: int, fill: int) -> np.ndarray:
        return np.pad(self.values, ((0, 0), (0, length - self.values.shape[1])), constant_values=fill)


def _array(given: Any) -> np.ndarray:
    if isinstance(given, torch.Tensor):
        given = given.detach().cpu()
        return (given.float() if given.dtype == torch.bfloat16 else given).numpy()
    return np.asarray(given)


def read_rows(name: str, given: Any, fill: int = 0) -> Rows:
    """Finite numbers, in rows that are padded with `fill` if they differ in length."""
    try:
        try:
            values, lengths = _array(given), None
            if values.dtype == object:  # as is a data frame with columns of several types
                values = np.asarray(given := values.tolist())
        except ValueError:  # NumPy takes no rows of different lengths
            values = np.empty(1, dtype=object)
        if values.dtype == object:
            rows = [_array(row) for row in given]
            values, lengths = np.array(rows) if rows[0].ndim == 0 else np.concatenate(rows), None
            if rows[0].ndim and values.dtype.kind in "biuf":
                flat, lengths = values, np.array([len(row) for row in rows])
                _check_length(int(lengths.max()), MOST_POSITIONS, "shorten it")
                values = np.full((len(rows), lengths.max()), fill, dtype=np.result_type(flat, np.int64))
                values[np.arange(lengths.max()) < lengths[:, None]] = flat
    except InputError:
        raise
    except (ValueError, TypeError, IndexError, RuntimeError):
        raise InputError(f"{name} are no rows of numbers; give an array, a tensor or a list of lists") from None
    if values.dtype.kind not in "biuf":
        held = "text" if values.dtype.kind in "US" else "something other than numbers"
        raise InputError(f"{name} hold {held}; number them from 0")
    if values.dtype.kind == "f":
        _refuse_any(name, values, ~np.isfinite(values), "give finite numbers")
    return Rows(values, lengths)


def _refuse_any(name: str, values: np.ndarray, bad: np.ndarray, mend: str) -> None:
    if bad.any():
        place = np.unravel_index(bad.argmax(), bad.shape)
        where = "".join(f", {word} {index}" for word, index in zip(("in row", "at position"), place, strict=False))
        raise InputError(f"{name} hold {'NaN' if np.isnan(values[place]) else values[place]}{where}; {mend}")


def _whole(name: str, rows: Rows) -> Rows:
    """A copy, since a generator may fill the same array again."""
    if rows.values.dtype.kind == "f":
        _refuse_any(name, rows.values, rows.values % 1 != 0, "give whole numbers")
    if rows.values.dtype.kind in "fu":
        _refuse_any(name, rows.values, np.abs(rows.values.astype(np.float64)) >= 2**63, "give smaller numbers")
    return Rows(rows.values.astype(np.int64, order="C"), rows.lengths)


def _check_length(longest: int, most: int, mend: str) -> None:
    if longest > most:
        raise InputError(f"a row has {longest:,} tokens, over the limit of {most:,}; {mend}")


def as_tokens(rows: Rows) -> Rows:
    tokens = _whole("tokens", rows)
    if tokens.values.ndim != 2 or not tokens.values.size:
        mend = "give a row of tokens for each example" + ", or images as floats" * (tokens.values.ndim > 2)
        raise InputError(f"tokens have the shape {tokens.values.shape}; {mend}")
    if not (lengths := tokens.own_lengths()).all():
        raise InputError(f"row {lengths.argmin()} has no tokens; give each example at least one")
    _check_length(tokens.values.shape[1], MOST_POSITIONS, "shorten it")
    return tokens


def token_split(examples: Examples, tokens: Rows, length: int | None, padding: int = 0) -> Split:
    """`tokens` are the examples' own, as read. With a `length`, every row is padded to it."""
    n, width, lengths = len(tokens.values), length or tokens.values.shape[1], tokens.own_lengths()
    given, latents = _targets(examples, n), _latents(examples.latents, n, width, tokens.values.shape[1])
    inputs = torch.from_numpy(tokens.widened(width, padding))
    readouts = None if examples.readouts is None else _readouts(examples.readouts, lengths)
    if given.values.ndim == 1:
        if length is None and readouts is None:
            return Split(inputs, torch.from_numpy(given.values), latents)
        targets = np.full((n, width), IGNORED)
        targets[np.arange(n), lengths - 1 if readouts is None else readouts] = given.values
    elif (unequal := given.own_lengths() != lengths).any():
        row = unequal.argmax()
        raise InputError(
            f"the shapes of tokens and targets differ: row {row} has {lengths[row]} tokens and "
            f"{given.own_lengths()[row]} targets; give one for each token, or a flat list with one for each example"
        )
    else:
        targets = given.widened(width, IGNORED)
    scored = targets != IGNORED
    if not (any_scored := scored.any(1)).all():
        raise InputError(f"row {any_scored.argmin()} has no scored position; give it a target other than {IGNORED}")
    if readouts is None:
        readouts = width - 1 - scored[:, ::-1].argmax(1)
    labels = targets[np.arange(n), readouts]
    _refuse_any("readouts", readouts, labels == IGNORED, "nothing is scored there, so give a position with a target")
    return Split(inputs, torch.from_numpy(labels), latents, {}, torch.from_numpy(targets), torch.from_numpy(readouts))


def number_split(examples: Examples, numbers: Rows) -> Split:
    """`numbers` are the examples' inputs, as read."""
    if numbers.values.ndim < 2 or numbers.lengths is not None or not numbers.values.size:
        shape = "rows of different lengths" if numbers.lengths is not None else f"the shape {numbers.values.shape}"
        raise InputError(f"inputs have {shape}; give each example as many numbers, as x.reshape(n, -1) does")
    _refuse_any("inputs", numbers.values, np.abs(numbers.values) > np.finfo(np.float32).max, "scale them down")
    labels = _targets(examples, len(numbers.values)).values
    if labels.ndim != 1 or examples.readouts is not None:
        given = "readouts are given" if labels.ndim == 1 else f"targets have the shape {labels.shape}"
        mend = "give a flat list with one label for each example, or integers as inputs"
        raise InputError(f"{given}, but inputs are floats, which have no positions; {mend}")
    inputs = torch.from_numpy(numbers.values.astype(np.float32, order="C") + np.float32(0))  # −0 is the same input as 0
    return Split(inputs.flatten(1), torch.from_numpy(labels), _latents(examples.latents, len(labels)))


def _targets(examples: Examples, n: int) -> Rows:
    targets = _whole("targets", read_rows("targets", examples.targets, IGNORED))
    if targets.values.ndim not in (1, 2) or len(targets.values) != n:
        shape = targets.values.shape
        raise InputError(f"targets have the shape {shape}, for {n:,} examples; give each a row, or one answer")
    if targets.values.ndim == 1 and (unscored := targets.values == IGNORED).any():
        raise InputError(f"row {unscored.argmax()} has no scored position; give it a target other than {IGNORED}")
    return targets


def _readouts(given: Any, lengths: np.ndarray) -> np.ndarray:
    readouts = _whole("readouts", read_rows("readouts", given)).values
    if readouts.shape not in ((), lengths.shape):
        raise InputError(f"readouts have the shape {readouts.shape}; give one position, or one for each example")
    readouts = np.broadcast_to(readouts, lengths.shape).copy()
    _refuse_any("readouts", readouts, (readouts < 0) | (readouts >= lengths), "give a position of that row, from 0")
    return readouts


def _latents(given: Any, n: int, width: int = 1, unpadded: int = 1) -> dict[str, torch.Tensor]:
    """One with a value for each token is padded as the tokens are, from `unpadded` to `width`."""
    if not (given is None or isinstance(given, Mapping)):
        raise InputError(f'latents are a {type(given).__name__}; give a dict, as in {{"carry": carries}}')
    latents = {}
    for name, column in (given or {}).items():
        # These characters divide the names of subtasks, arrays and signals.
        if not (isinstance(name, str) and name.isprintable() and re.fullmatch(r"[^\s=/@]{1,64}", name)):
            raise InputError(f"a latent is named {name!r}; use a short word without spaces, =, / or @")
        rows = read_rows(f"the values of the latent {name}", column, IGNORED)
        by_token = rows.lengths is not None or rows.values.shape[1:] == (unpadded,)
        values = rows.values.astype(np.result_type(rows.values, np.int8))  # signed, to hold the padding
        values = Rows(values, None).widened(max(width, values.shape[1]), IGNORED) if by_token else values
        if values.shape[:1] != (n,):
            raise InputError(f"the latent {name} has the shape {values.shape}; give a value for each of {n:,} examples")
        latents[name] = torch.from_numpy(values.astype(np.float32 if values.dtype.kind == "f" else np.int64, order="C"))
    return latents


def check_range(split: Split, n_tokens: int, n_classes: int) -> None:
    if not split.tokens.is_floating_point():
        tokens, mend = split.tokens.numpy(), f"that is outside the vocabulary, so use 0 to {n_tokens - 1:,}"
        _refuse_any("tokens", tokens, (tokens < 0) | (tokens >= n_tokens), mend)
    targets = (split.labels if split.targets is None else split.targets).numpy()
    mend = f"that is outside the classes, so use 0 to {n_classes - 1:,}, or {IGNORED} where nothing is scored"
    _refuse_any("targets", targets, (targets != IGNORED) & ((targets < 0) | (targets >= n_classes)), mend)


def check_shifted(split: Split) -> None:
    """Language-model libraries shift their labels for their users, who may expect the same here."""
    if split.targets is not None and bool(((split.targets == split.tokens) | (split.targets == IGNORED)).all()):
        raise InputError(
            "every target equals the token at its own position, so the model need only copy its input; "
            "shift them, as in tokens=rows[:, :-1], targets=rows[:, 1:]"
        )


def form(split: Split) -> str:
    """In words, what all the examples of one task must share."""
    inputs = f"{split.tokens.shape[1]:,} {'numbers' if split.tokens.is_floating_point() else 'tokens'}"
    kinds = {name: ("", " as floats")[each.is_floating_point()] for name, each in sorted(split.latents.items())}
    latents = [f"{name}{list(split.latents[name].shape[1:]) or ''}{kind}" for name, kind in kinds.items()]
    answers = "one answer" if split.targets is None else "targets by position"
    return f"rows of {inputs} with {answers}" + f" and the latents {', '.join(latents)}" * bool(latents)


def counted(name: str, given: Any, least: int, most: int) -> int:
    if isinstance(given, bool) or not isinstance(given, Integral) or not least <= int(given) <= most:
        raise InputError(f"{name}={repr(given)[:60]}; give a whole number from {least} to {most:,}")
    return int(given)


def read_vocabulary(given: Any) -> tuple[int, list[str] | None]:
    """Its size, and its tokens' names if it lists them."""
    if not isinstance(given, Iterable):
        return counted("vocabulary", given, 2, MOST_TOKENS), None
    names = [str(name) for name in islice(given, MOST_TOKENS + 1)]
    # A set's order would differ from one process to the next, and a dict may number its tokens in any way.
    if isinstance(given, set | frozenset | Mapping) or not 2 <= len(names) <= MOST_TOKENS:
        raise InputError(f"vocabulary={repr(given)[:60]}; give a count or a list of names, of 2 to {MOST_TOKENS:,}")
    return len(names), ["".join(c if c.isprintable() else repr(c)[1:-1] for c in name)[:LONGEST_NAME] for name in names]
