"""Parts of a model, and edits to them. A part is a head such as `L0H1`, or whole words of a weight's name."""

import re
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import torch

from ...core.errors import InputError, suggest
from ...core.records.runs import SHUFFLED
from ...core.seeding import rng_for
from ...tasks.task import ALL
from ..architecture import EMBEDDING
from ..protocols import HasHeads, Plannable, Weights

HEAD = re.compile(r"L([0-9]{1,4})H([0-9]{1,4}|\*)")
"""`*` stands for the head of that layer which a measure picks."""


def weights_of(part: str, names: Collection[str], key: str) -> set[str]:
    """`part` is whole words of their names: `attn`, `blocks.0` or `blocks.0.attn`. `key` is the option that gave it."""
    if found := {name for name in names if part == ALL or f".{part}." in f".{name}."}:
        return found
    words = dict.fromkeys(word for name in names for word in name.split(".") if not word.isdigit())
    raise InputError(f"{key}: the model has no part {part!r}; {suggest(part, words)}")


def heads_of(model: Plannable, part: str, key: str) -> list[str]:
    """Every head in the layer of this one."""
    layer = int(part[1:].partition("H")[0])
    if not isinstance(model, HasHeads):
        raise InputError(f"{key}: {part} is a head, and only the built-in transformers have those; name other weights")
    if f"blocks.{layer}.attn.o.weight" not in model.shapes():
        raise InputError(f"{key}: the model has no layer {layer}; layers count from 0")
    return [f"L{layer}H{head}" for head in range(model.n_heads)]


def masks_of(model: Plannable, parts: Iterable[str], key: str = "part") -> Weights:
    """For each of the model's weights, which entries belong to one of these parts."""
    masks = {name: torch.zeros(tuple(shape), dtype=torch.bool) for name, shape in model.shapes().items()}
    for part in parts:
        if not (head := HEAD.fullmatch(part)):
            for name in weights_of(part, masks, key):
                masks[name][...] = True
            continue
        if part not in (heads := heads_of(model, part, key)):
            raise InputError(f"{key}: the model has no head {part}; use {heads[0]} to {heads[-1]}")
        # Its rows of the queries, keys and values, and its columns of the output. The output's bias is the layer's.
        views = [masks[f"blocks.{head[1]}.attn.{each}.{kind}"] for each in "qkv" for kind in ("weight", "bias")]
        for view in (*views, masks[f"blocks.{head[1]}.attn.o.weight"].T):
            view.chunk(len(heads))[heads.index(part)][...] = True
    return masks


class Edited(NamedTuple):
    weights: Weights
    held: Weights | None
    """Masks of the entries that training must then leave alone."""


def edited(model: Plannable, action: str, parts: Sequence[str], now: Weights, donor: Weights) -> Edited:
    """`donor` is where a reset or a supply takes the parts from. The part `shuffled` is the embedding, reordered."""
    if list(parts) == [SHUFFLED]:
        parts, donor = [EMBEDDING], donor | {EMBEDDING: _shuffled(donor[EMBEDDING], model)}
    masks = masks_of(model, parts)
    if action == "ablate":
        donor = {name: torch.zeros_like(weight) for name, weight in now.items()}
    grafted = {name: torch.where(masks[name], donor[name], weight) for name, weight in now.items()}
    return Edited(now if action == "freeze" else grafted, masks if action in ("freeze", "ablate") else None)


def _shuffled(embedding: torch.Tensor, model: Plannable) -> torch.Tensor:
    """The same vectors, each given to another symbol of its own slot."""
    rng, shuffled = rng_for(model.task.seed, "shuffled-transplant"), embedding.clone()
    for alphabet in model.task.alphabets:
        shuffled[alphabet] = embedding[alphabet[torch.from_numpy(rng.permutation(len(alphabet)))]]
    return shuffled
