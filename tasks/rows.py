"""Rows of whole-number codes, whatever task they come from: which are equal, and which can be held out."""

from collections.abc import Sequence

import numpy as np

from .task import Split


def row_ids(columns: Sequence[np.ndarray]) -> np.ndarray:
    """A number for each row, from 0 and in sorted order, equal where all the columns are."""
    ids = np.zeros(len(columns[0]), dtype=np.int64)
    for codes in columns:
        if ids.max() >= 2**31:  # renumbering is slow, so it waits until the next column could overflow
            ids = np.unique(ids, return_inverse=True)[1]
        ids = ids * (int(codes.max()) + 1) + codes
    return np.unique(ids, return_inverse=True)[1]


def row_hashes(columns: Sequence[np.ndarray]) -> np.ndarray:
    """Equal where all the columns are, and otherwise different but for a chance of about 2⁻⁶⁰. It needs no sorting."""
    factors = np.random.default_rng(0).integers(2**64, size=len(columns), dtype=np.uint64) | np.uint64(1)
    hashes = np.zeros(len(columns[0]), dtype=np.uint64)
    for codes, factor in zip(columns, factors, strict=True):
        hashes += codes.astype(np.uint64) * factor
    return hashes


def first_rows(ids: np.ndarray) -> np.ndarray:
    """The row on which each id first stands."""
    first = np.full(ids.max() + 1, len(ids))
    np.minimum.at(first, ids, np.arange(len(ids)))
    return first[first < len(ids)]


def joint_ids(first: Split, second: Split, latents: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """An id for each example of two splits, equal where the named latents are."""
    ids = row_ids([np.concatenate([first.latents[name].numpy(), second.latents[name].numpy()]) for name in latents])
    return ids[: len(first)], ids[len(first) :]


def seen_in(train: Split, heldout: Split, latents: Sequence[str]) -> np.ndarray:
    """For each held-out example, whether a training example has the same values of these latents."""
    return np.isin(*joint_ids(heldout, train, latents))


def seeded_holdout(
    symbols: Sequence[np.ndarray], preferred: Sequence[np.ndarray], wanted: int, rng: np.random.Generator
) -> np.ndarray:
    """Up to `wanted` examples, without which every code of `symbols` is still in training.

    So is every code of `preferred`, unless that leaves too few.
    """
    order = rng.permutation(len(symbols[0]))
    spare = np.ones(len(order), dtype=bool)
    for codes in (*symbols, *preferred):
        spare[first_rows(codes[order])] = False
    held = np.zeros(len(order), dtype=bool)
    held[order[spare][-wanted:]] = True
    missing = wanted - int(held.sum())
    support = [np.bincount(codes[~held]) for codes in symbols]
    for row in order[~spare][::-1]:
        if not missing:
            break
        if all(counts[codes[row]] > 1 for counts, codes in zip(support, symbols, strict=True)):
            held[row], missing = True, missing - 1
            for counts, codes in zip(support, symbols, strict=True):
                counts[codes[row]] -= 1
    return held
