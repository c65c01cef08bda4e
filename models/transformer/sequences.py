"""A batch as whole sequences: of any length, and scored at any positions.

A run has a node for each example and position, in that order. Every example is *scored* at equally many nodes: where
it has fewer targets, other positions make up the number, and count for nothing.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor
from torch.nn.functional import embedding_bag

from ...tasks.task import IGNORED, Split, Task
from .layers import AttendBackward, Backward, Routed, Rows, Tape, attend_in_blocks, rotate, take, unchanged
from .network import Network

VECTOR = 8  # floats in a register: rows of 24 keys take less time than rows of 23


class Entries(NamedTuple):
    of_node: Int[Tensor, " run_node"]
    nodes: Int[Tensor, " run_node"]
    """In the order of their entries."""
    starts: Int[Tensor, " run_entry"]
    """Where each entry's are in `nodes`."""


class SequenceRoutes(NamedTuple):
    """`layers.Routes` says what the first members are."""

    entry_token: Int[Tensor, " run_entry"]
    entry_position: Int[Tensor, " run_entry"]
    scored: Int[Tensor, " run_row"] | slice
    scored_positions: Int[Tensor, "run_example row"] | slice
    entries: Entries | None
    causal_mask: Float[Tensor, "query key"]
    is_tree: bool = False

    @property
    def has_entries(self) -> bool:
        return self.entries is not None

    def few_queries(self, tape: Tape) -> Float[Tensor, "run_example query key"] | None:
        if tape.rotary is not None or isinstance(self.scored_positions, slice):
            return None
        (width, n_heads), n_queries, n_keys = tape.heads.shape, self.scored_positions.shape[1], len(self.causal_mask)
        has_fewer_products = n_queries * n_heads * (width + n_keys) < n_keys * (width + n_queries)
        return self.causal_mask[self.scored_positions] if has_fewer_products else None

    def expand(self, table: Rows, scored_only: bool) -> tuple[Rows, Backward]:
        if (entries := self.entries) is None:
            return unchanged(table)
        if scored_only and not isinstance(self.scored, slice):
            return take(table, entries.of_node[self.scored])

        def backward(gradient: Tensor) -> Tensor:  # a quarter of the time of `take`'s scattered sums
            return embedding_bag(entries.nodes, gradient.flatten(0, 1), entries.starts, mode="sum").view(table.shape)

        return take(table, entries.of_node)[0], backward

    def attend(
        self, tape: Tape, queries: Rows, keys: Rows, values: Rows, from_entries: bool, scored_only: bool
    ) -> tuple[Rows, AttendBackward]:
        (keys, rows_back), (values, _) = (
            self.expand(x, False) if from_entries else unchanged(x) for x in (keys, values)
        )
        every = slice(len(self.causal_mask))
        asking = self.scored_positions if scored_only else every
        queries, queries_back = rotate(tape, queries, asking)
        keys, keys_back = rotate(tape, keys, every)
        mixed, attend_back = attend_in_blocks(queries, keys, values, tape.heads.shape[1], self.causal_mask[asking])

        def backward(gradient: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            d_queries, d_keys, d_values = attend_back(gradient)
            return queries_back(d_queries), rows_back(keys_back(d_keys)), rows_back(d_values)

        return mixed, backward


class Extent(NamedTuple):
    """What sets the shapes of a pass: the positions that it computes, and the most targets that an example has."""

    length: int
    n_scored: int

    @classmethod
    def of(cls, scored: Bool[np.ndarray, "example pos"]) -> "Extent":
        return cls(needed_length(np.flatnonzero(scored.any(0)).max(), scored.shape[1]), int(scored.sum(1).max()))


def needed_length(last_scored: int, n_positions: int) -> int:
    """Later positions cannot reach a scored one."""
    return min(n_positions, (int(last_scored) // VECTOR + 1) * VECTOR)


def readouts_of(task: Task, split: Split) -> Int[np.ndarray, " example"]:
    if split.readouts is None:
        return np.full(len(split), split.tokens.shape[1] + task.readout_from_end)
    return split.readouts.numpy()


def targets_of(task: Task, split: Split) -> Int[np.ndarray, "example pos"]:
    if split.targets is not None:
        return split.targets.numpy()
    targets = np.full(split.tokens.shape, IGNORED)
    targets[np.arange(len(split)), readouts_of(task, split)] = split.labels.numpy()
    return targets


def usual_extent(task: Task) -> Extent:
    return Extent.of(targets_of(task, task.train) != IGNORED)


def n_entries(network: Network, length: int, n_examples: int) -> int | None:
    """The different inputs that the first layer can get, if they are enough fewer than the nodes to pay for a table."""
    count = network.d_vocab * (1 if network.is_rotary else length)
    return count if 3 * count <= 2 * n_examples * length else None


class Sequences:
    def __init__(self, network: Network, device: str) -> None:
        self._network, self._device = network, device
        self._mask = torch.full((network.n_ctx,) * 2, -torch.inf, device=device).triu(1)

    def tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self._device)

    def route(
        self, tokens: Int[np.ndarray, "run example pos"], scored: Int[np.ndarray, "run example row"] | None
    ) -> SequenceRoutes:
        """An example's `scored` positions rise. None stands for all."""
        network, (n_runs, n_examples, length) = self._network, tokens.shape
        run, positions, entries = np.arange(n_runs)[:, None, None], np.arange(length), None
        if count := n_entries(network, length, n_examples):
            of_node = ((tokens if network.is_rotary else tokens * length + positions) + run * count).ravel()
            nodes = of_node.astype(np.min_scalar_type(n_runs * count)).argsort(kind="stable")  # short keys sort faster
            sizes = np.bincount(of_node, minlength=n_runs * count)
            entries = Entries(*map(self.tensor, (of_node, nodes, sizes.cumsum() - sizes)))
            tokens, positions = np.arange(network.d_vocab)[:, None], positions[: count // network.d_vocab]
        embedded = np.broadcast_arrays(tokens + run * network.d_vocab, positions + run * network.n_ctx)
        entry_token, entry_position = (self.tensor(each.flatten()) for each in embedded)
        mask = self._mask[:length, :length]
        if scored is None:
            return SequenceRoutes(entry_token, entry_position, slice(None), slice(length), entries, mask)
        scored = scored.reshape(n_runs * n_examples, -1)
        rows = (scored + length * np.arange(len(scored))[:, None]).ravel()
        return SequenceRoutes(entry_token, entry_position, self.tensor(rows), self.tensor(scored), entries, mask)


class SequenceBatches:
    """Routes the batches of a stack. Shapes decide the rounding, so a run's must not depend on its neighbours."""

    def __init__(self, network: Network, tasks: Sequence[Task], device: str) -> None:
        self._sequences, self._task, self._is_exact = Sequences(network, device), tasks[0], device == "cpu"
        self._usual = [usual_extent(task) for task in tasks]

    def __call__(self, batches: Sequence[Split]) -> list[Routed]:
        """One pass for the stack; or, if a batch goes beyond the extent that all share, one for each run."""
        tokens = np.stack([batch.tokens.numpy() for batch in batches])
        targets = np.stack([targets_of(self._task, batch) for batch in batches])
        scored = targets != IGNORED
        extent = Extent(*map(max, zip(*self._usual, Extent.of(np.concatenate(scored)), strict=True)))
        if not self._is_exact or all(usual == extent for usual in self._usual):
            return [self._routed(tokens, targets, extent)]
        own = [Extent(*map(max, usual, Extent.of(each))) for usual, each in zip(self._usual, scored, strict=True)]
        return [self._routed(tokens[[run]], targets[[run]], extent) for run, extent in enumerate(own)]

    def _routed(self, tokens: np.ndarray, targets: np.ndarray, extent: Extent) -> Routed:
        tokens, targets, positions = tokens[..., : extent.length], targets[..., : extent.length], None
        if extent.n_scored < extent.length:
            positions = np.sort(np.argsort(targets != IGNORED, kind="stable")[..., -extent.n_scored :])
            targets = np.take_along_axis(targets, positions, -1)
        labels = targets.reshape(len(targets), -1)
        scored = labels != IGNORED
        divisors = np.where(scored, scored.sum(1, keepdims=True), np.inf).astype(np.float32)
        answers = map(self._sequences.tensor, (labels * scored, divisors[..., None]))
        return Routed(self._sequences.route(tokens, positions), *answers)
