"""One model's activations on one task, computed once for all probes and in bounded chunks."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from ..core.seeding import rng_for
from ..models.editing import Editor
from ..models.protocols import Reader
from ..tasks.task import Split, Task

CHUNK_PAIRS = 4096 * 3**2  # examples × positions², which is what attention holds
LARGE_SAMPLE = 8192
SAMPLE_PER_TOKEN = 8
SMALLEST_SAMPLE = 1024


def chunk_size(n_positions: int) -> int:
    return min(4096, max(16, CHUNK_PAIRS // max(n_positions, 1) ** 2))


def _chunks(split: Split) -> Iterator[Split]:
    size = chunk_size(split.tokens.shape[1])
    return (split.take(rows, latents=False) for rows in torch.arange(len(split)).split(size))


def sample(split: Split, most: int, seed: int) -> Split:
    return split.take(torch.from_numpy(np.sort(rng_for(seed, "sample").permutation(len(split))[:most])))


def _training_sample(task: Task, train: Split) -> Bool[Tensor, " example"]:
    """A seeded subsample, topped up so that it has every token and label that the training split has."""
    order = rng_for(task.seed, "probe-sample").permutation(len(train))
    columns = [*train.tokens.numpy().T, train.labels.numpy()]
    firsts = [np.unique(column[order], return_index=True)[1] for column in columns]
    size = min(len(order), max(SMALLEST_SAMPLE, SAMPLE_PER_TOKEN * task.n_tokens))
    sampled = np.zeros(len(order), dtype=bool)
    sampled[order[np.concatenate([np.arange(size), *firsts])]] = True
    return torch.from_numpy(sampled)


class Examples:
    """What a run's probes look at, the same at every checkpoint."""

    def __init__(self, task: Task) -> None:
        self._task, self.readout = task, task.readout_from_end
        self.scored = task.train.take(torch.arange(len(task.train))[: task.most_scored])
        self.sampled = _training_sample(task, self.scored)
        self.train = self.scored.take(self.sampled.nonzero()[:, 0])
        self.unsampled = self.scored.take((~self.sampled).nonzero()[:, 0], latents=False)
        self._parts = {"none": task.heldout} | task.controls
        self.queries = Split.join(list(self._parts.values()))

    @cached_property
    def many(self) -> Split:
        """A larger sample of the training split, for statistics that need many examples per dimension."""
        return sample(self._task.train, LARGE_SAMPLE, self._task.seed)

    def by_control(self, values: Float[Tensor, " query"]) -> dict[str, Float[Tensor, " example"]]:
        """Split values on `queries` into the held-out examples' (`none`) and each control's."""
        return dict(zip(self._parts, values.chunk(len(self._parts)), strict=True))


@dataclass(frozen=True)
class Reading:
    split: Split
    logits: Float[Tensor, "example cls"]
    activations: dict[str, Float[Tensor, "example *pos d_model"]]


@dataclass(frozen=True)
class Checkpoint:
    examples: Examples
    reader: Reader
    stored: bool
    """Whether its weights are kept. Bulky arrays are worth returning only then."""
    make_editor: Callable[[], Editor]
    make_model: Callable[[], Any] | None = None

    @cached_property
    def model(self) -> Any:
        """The hooked model itself. Building one is slow, so the built-in probes read and edit without it."""
        return self.make_model and self.make_model()

    @cached_property
    def editor(self) -> Editor:
        return self.make_editor()

    @cached_property
    def train(self) -> Reading:
        """The training sample, at every position."""
        return self.read(self.examples.train)

    @cached_property
    def all_train_logits(self) -> Float[Tensor, "example cls"]:
        """On the scored training examples, in their order."""
        examples = self.examples
        logits = torch.empty(len(examples.sampled), self.train.logits.shape[1])
        logits[examples.sampled] = self.train.logits
        if len(examples.unsampled):
            logits[~examples.sampled] = torch.cat([self.reader(chunk)[0] for chunk in _chunks(examples.unsampled)])
        return logits

    @cached_property
    def queries(self) -> Reading:
        """The held-out examples and then each control's spoilt copy, at the read-out position."""
        return self.read(self.examples.queries, self.examples.readout)

    def trace(self, split: Split, sites: Sequence[str]) -> dict[str, Tensor]:
        """Activations at sites that only the editor offers."""
        traces = map(self.editor.trace, _chunks(split))
        chunks = [[trace.activations[site] for site in sites] for trace in traces]
        return {site: torch.cat(parts) for site, parts in zip(sites, zip(*chunks, strict=True), strict=True)}

    def read(self, split: Split, position: int | slice = slice(None)) -> Reading:
        logits, chunks = [], []
        for chunk in _chunks(split):
            chunk_logits, activations = self.reader(chunk)
            logits.append(chunk_logits)
            chunks.append({site: values[:, position].contiguous() for site, values in activations.items()})
        joined = {site: torch.cat([chunk[site] for chunk in chunks]) for site in chunks[0]}
        return Reading(split, torch.cat(logits), joined)
