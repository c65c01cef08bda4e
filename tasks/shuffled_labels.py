"""Control regimes: the same task with its training split spoilt."""

from copy import copy
from dataclasses import replace

import torch

from ..core.seeding import rng_for
from .task import Task


def random_labels(task: Task) -> Task:
    """Shuffle the training labels among the examples. The held-out labels stay true."""
    order = torch.from_numpy(rng_for(task.seed, "random-labels").permutation(len(task.train)))
    spoilt = copy(task)
    spoilt.splits = task.splits | {"train": replace(task.train, labels=task.train.labels[order])}
    spoilt.labels_shuffled = True
    return spoilt
