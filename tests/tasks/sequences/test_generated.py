"""`tasks.define_sequences`: what it makes of a user's examples, its audit, and what it refuses."""

import numpy as np
import pytest
import torch

from reachlens import tasks
from reachlens.tasks import Examples, InputError
from reachlens.tasks.task import IGNORED


@tasks.define_sequences(vocabulary=lambda base: base)
def sums(rng, n, base=7, size=6):
    """The running sum."""
    digits = rng.integers(base, size=(n, size))
    return Examples(tokens=digits, targets=digits.cumsum(1) % base, latents={"odd": digits[:, 0] % 2 == 1})


@tasks.define_sequences(vocabulary="ab.", padding=2, classes=2)
def ragged(rng, n, every=False):
    rows = [rng.integers(2, size=rng.integers(2, 10)).tolist() for _ in range(n)]
    return Examples(rows, [np.cumsum(row) % 2 if every else sum(row) % 2 for row in rows])


def test_options_reach_the_function_and_its_settings():
    task = tasks.create(sums, base=5, size=8)
    assert (task.n_tokens, task.n_classes, task.shared_readout) == (5, 5, 7)
    for split in (task.train, task.heldout, task.batch(0, 3, 32)):
        assert torch.equal(split.targets, split.tokens.cumsum(1) % 5)
        assert torch.equal(split.labels, split.targets[:, 7])
    assert torch.equal(task.heldout.latents["odd"], task.heldout.tokens[:, 0] % 2)
    assert "The running sum" in task.words()["description"]


def test_ragged_rows_are_padded_and_read_at_their_own_ends():
    task = tasks.create(ragged)
    held = task.heldout
    assert (task.shared_readout, task.n_classes, task.words()["tokens"]) == (None, 2, ["a", "b", "."])
    assert torch.equal(held.readouts, (held.tokens != 2).sum(1) - 1)
    assert torch.equal(held.labels, (held.tokens == 1).sum(1) % 2)
    assert (held.targets != IGNORED).sum(1).unique().tolist() == [1]


def test_a_generator_that_ignores_its_rng_is_refused():
    @tasks.define_sequences(vocabulary=4)
    def stuck(rng, n):
        return Examples(np.random.default_rng(0).integers(4, size=(n, 8)), np.arange(n) % 4)

    with pytest.raises(InputError, match="ignores its rng"):
        tasks.create(stuck)
