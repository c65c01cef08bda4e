import numpy as np
import pytest
import torch

from reachlens import tasks
from reachlens.models.transformer.transformer import Transformer, TransformerOptions


@pytest.fixture(scope="session")
def recall():
    return tasks.create("recall", seed=0, pairs=3, vocabulary=12, heldout=64)


@pytest.fixture(scope="session")
def padded():
    """Sequences of 4 to 8 tokens out of 5, so that tokens repeat, and then padding with the token 0."""

    @tasks.define_sequences(vocabulary=5)
    def copy_first(rng, n):
        tokens, last = rng.integers(5, size=(n, 9)), rng.integers(3, 8, size=(n, 1))
        targets = np.where(np.arange(9) == last, tokens[:, :1], -100)
        return tasks.Examples(tokens=np.where(np.arange(9) > last, 0, tokens), targets=targets)

    return tasks.create(copy_first, seed=0)


@pytest.fixture(scope="session")
def shaken():
    """A transformer whose gains and biases are all far from their initial ones and zeros."""

    def make(task, **options):
        architecture, generator = Transformer(TransformerOptions(**options), task), torch.Generator().manual_seed(0)
        weights = architecture.initial_weights(0)
        for weight in weights.values():
            weight += (0.5 if weight.ndim == 1 else 0.15) * torch.randn(weight.shape, generator=generator)
        return architecture.build(weights)

    return make


@pytest.fixture(scope="session")
def by_part():
    def pick(rows, metric, control="none", **where):
        rows = rows[(rows.metric == metric) & (rows.control == control)]
        for column, value in where.items():
            rows = rows[rows[column] == value]
        return dict(zip(rows.component, rows.value, strict=True))

    return pick
