"""One model's activations on one task, computed once for all probes and in bounded chunks."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from ..models.architecture import Reader
from ..tasks.seeding import stream
from ..tasks.task import Split, Task

CHUNK = 4096
SAMPLE_PER_TOKEN = 8
SMALLEST_SAMPLE = 1024


def _chunks(split: Split) -> Iterator[Split]:
    return (split.take(rows, latents=False) for rows in torch.arange(len(split)).split(CHUNK))


def _training_sample(task: Task) -> Bool[Tensor, " example"]:
    """A seeded subsample, topped up so that it has every token and label that the training split has."""
    order = stream(task.seed, "probe-sample").permutation(len(task.train))
    columns = [*task.train.tokens.numpy().T, task.train.labels.numpy()]
    firsts = [np.unique(column[order], return_index=True)[1] for column in columns]
    size = min(len(order), max(SMALLEST_SAMPLE, SAMPLE_PER_TOKEN * task.n_tokens))
    sampled = np.zeros(len(order), dtype=bool)
    sampled[order[np.concatenate([np.arange(size), *firsts])]] = True
    return torch.from_numpy(sampled)


class Examples:
    """What a run's probes look at, the same at every checkpoint."""

    def __init__(self, task: Task) -> None:
        self.readout = task.readout
        self.sampled = _training_sample(task)
        self.train = task.train.take(self.sampled.nonzero()[:, 0])
        self.unsampled = task.train.take((~self.sampled).nonzero()[:, 0], latents=False)
        self._parts = {"none": task.heldout} | task.controls
        self.queries = Split.join(list(self._parts.values()))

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

    @cached_property
    def train(self) -> Reading:
        """The training sample, at every position."""
        return self._read(self.examples.train, slice(None))

    @cached_property
    def all_train_logits(self) -> Float[Tensor, "example cls"]:
        """On the whole training split, in its order."""
        examples = self.examples
        logits = torch.empty(len(examples.sampled), self.train.logits.shape[1])
        logits[examples.sampled] = self.train.logits
        if len(examples.unsampled):
            logits[~examples.sampled] = torch.cat([self.reader(chunk)[0] for chunk in _chunks(examples.unsampled)])
        return logits

    @cached_property
    def queries(self) -> Reading:
        """The held-out examples and then each control's spoilt copy, at the read-out position."""
        return self._read(self.examples.queries, self.examples.readout)

    def _read(self, split: Split, position: int | slice) -> Reading:
        logits, chunks = [], []
        for chunk in _chunks(split):
            chunk_logits, activations = self.reader(chunk)
            logits.append(chunk_logits)
            chunks.append({site: values[:, position].contiguous() for site, values in activations.items()})
        joined = {site: torch.cat([chunk[site] for chunk in chunks]) for site in chunks[0]}
        return Reading(split, torch.cat(logits), joined)
