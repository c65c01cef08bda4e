"""A batch as a tree of prefixes. Under causal attention, examples that start alike share activations.

An *entry* is a (position, symbol) pair: all that the first layer's projections depend on. A *node* is a
prefix: all that any later activation depends on. Early positions, which have few possible prefixes, get a
node for each. The others get a node per example. So shapes depend on the task and batch size alone.
"""

from collections.abc import Sequence
from itertools import accumulate
from operator import mul
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from ...tasks.task import Split, Task
from .layers import AttendBackward, Backward, Routed, Rows, Tape, attend, rotate, take

MOST_POSITIONS = 16  # attention here holds a vector for each pair of positions, and loses to plain products past this


def suits_a_tree(task: Task) -> bool:
    """Whether it is short, and its one answer is read at the last position."""
    has_one_answer = task.train.targets is None and task.train.readouts is None
    return has_one_answer and task.readout_from_end == -1 and len(task.alphabets) <= MOST_POSITIONS


class TreeRoutes(NamedTuple):
    """`layers.Routes` says what the first members are. Nodes are ordered by position, so the read-out's are last."""

    entry_token: Int[Tensor, " run_entry"]
    entry_position: Int[Tensor, " run_entry"]
    scored: slice
    node_entry: Int[Tensor, " run_node"]
    node_position: Int[Tensor, " node"]
    node_keys: Int[Tensor, " run_key_node"]
    """The node at each position along a node's own prefix."""
    readout_keys: Int[Tensor, " run_key_example"]
    causal_mask: Float[Tensor, "key node 1"]
    has_entries: bool = True
    is_tree: bool = True

    def few_queries(self, tape: Tape) -> None:
        return None

    def expand(self, table: Rows, scored_only: bool) -> tuple[Rows, Backward]:
        rows = self.node_entry.view(len(table), -1)[:, self.scored].flatten() if scored_only else self.node_entry
        return take(table, rows)

    def attend(
        self, tape: Tape, queries: Rows, keys: Rows, values: Rows, from_entries: bool, scored_only: bool
    ) -> tuple[Rows, AttendBackward]:
        key_rows, key_positions = self.readout_keys if scored_only else self.node_keys, self.node_position
        if from_entries:
            key_rows, key_positions = self.node_entry.index_select(0, key_rows), self.entry_position[: keys.shape[1]]
        queries, queries_back = rotate(tape, queries, self.node_position[-queries.shape[1] :])
        keys, keys_back = rotate(tape, keys, key_positions)
        keys, rows_back = take(keys, key_rows)
        mask = None if scored_only else self.causal_mask
        mixed, attend_back = attend(queries, keys, take(values, key_rows)[0], tape.heads, mask)

        def backward(gradient: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            d_queries, d_keys, d_values = attend_back(gradient)
            return queries_back(d_queries), keys_back(rows_back(d_keys)), rows_back(d_values)

        return mixed, backward


class PrefixTree:
    def __init__(self, tasks: Sequence[Task], n_examples: int, device: str) -> None:
        sizes = [len(alphabet) for alphabet in tasks[0].alphabets]
        n_runs, n_positions = len(tasks), len(sizes)
        prefixes = list(accumulate(sizes, mul))
        self._sizes, self._n_examples, self._device = sizes, n_examples, device
        self._shared = sum(count <= n_examples for count in prefixes[:-1])
        counts = prefixes[: self._shared] + [n_examples] * (n_positions - self._shared)
        self._first_node = np.cumsum([0, *counts])
        self._first_entry = np.cumsum([0, *sizes])
        self._run = np.arange(n_runs)[:, None]

        self._symbol = np.zeros((n_runs, n_positions, tasks[0].n_tokens), dtype=np.int64)
        for run, task in enumerate(tasks):
            for position, alphabet in enumerate(task.alphabets):
                self._symbol[run, position, alphabet.numpy()] = np.arange(len(alphabet))
        tokens = np.stack([torch.cat(task.alphabets).numpy() for task in tasks])
        positions = np.repeat(range(n_positions), sizes) + self._run * n_positions
        self._embedded = self._index(tokens + self._run * tasks[0].n_tokens), self._index(positions)

        n_nodes = self._first_node[-1]
        node_position = np.repeat(range(n_positions), counts)
        self._node_position, later = self._index(node_position), np.arange(n_positions)[:, None] > node_position
        self._mask = torch.tensor(np.where(later, -np.inf, 0)[..., None], dtype=torch.float32, device=device)
        # What no batch changes: the shared nodes, and masked keys, which point at the node itself.
        self._entries = np.zeros((n_runs, n_nodes), dtype=np.int64)
        self._keys = np.tile(np.arange(n_nodes), (n_runs, n_positions, 1))
        for position in range(self._shared):
            prefix, nodes = np.arange(counts[position]), self._nodes(position)
            self._entries[:, nodes] = self._first_entry[position] + prefix % sizes[position]
            for key in range(position):
                ancestor = prefix // (counts[position] // counts[key])
                self._keys[:, key, nodes] = self._first_node[key] + ancestor

    def _nodes(self, position: int) -> slice:
        return slice(self._first_node[position], self._first_node[position + 1])

    def _index(self, rows: np.ndarray) -> Tensor:
        return torch.from_numpy(rows.ravel()).to(self._device)

    def __call__(self, batches: Sequence[Split]) -> list[Routed]:
        routes = self.route(np.stack([batch.tokens.numpy() for batch in batches]))
        return [Routed(routes, torch.stack([batch.labels for batch in batches]).to(self._device), self._n_examples)]

    def route(self, tokens: Int[np.ndarray, "run example pos"]) -> TreeRoutes:
        entries, keys = self._entries.copy(), self._keys.copy()
        prefix: np.ndarray | int = 0
        path = []
        for position, size in enumerate(self._sizes):
            symbols = self._symbol[self._run, position, tokens[..., position]]
            if position < self._shared:
                prefix = prefix * size + symbols
                path.append(self._first_node[position] + prefix)
                continue
            nodes = self._nodes(position)
            entries[:, nodes] = self._first_entry[position] + symbols
            for key, ancestors in enumerate(path):
                keys[:, key, nodes] = ancestors
            path.append(keys[:, position, nodes])
        keys += self._run[..., None] * self._first_node[-1]
        node_entry = self._index(entries + self._run * self._first_entry[-1])
        scored = slice(-self._n_examples, None)
        key_rows = self._index(keys), self._index(keys[..., scored])
        return TreeRoutes(*self._embedded, scored, node_entry, self._node_position, *key_rows, self._mask)
