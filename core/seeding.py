"""Random generators named by their purpose, so that no draw depends on any other, and seeds for the global ones."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from zlib import crc32

import numpy as np
import torch


def rng_for(seed: int, purpose: str, index: int = 0) -> np.random.Generator:
    return np.random.default_rng([crc32(purpose.encode()), index, seed])


@contextmanager
def generators_kept() -> Iterator[None]:
    """Python's, NumPy's and torch's global generators on the CPU are put back afterwards."""
    python, numpy = random.getstate(), np.random.get_state(legacy=False)
    with torch.random.fork_rng(devices=[]):
        try:
            yield
        finally:
            random.setstate(python)
            np.random.set_state(numpy)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """For a user's code: the global generators follow from a run's seed, and are then put back."""
    with generators_kept():
        random.seed(seed)
        np.random.seed(seed % 2**32)
        # torch's CPU generator reads only 32 bits, and a transplant's host has a seed beyond them.
        torch.default_generator.manual_seed(int(np.random.SeedSequence(seed).generate_state(1)[0]))
        yield
