"""Random generators named by their purpose, so that no draw depends on any other."""

from zlib import crc32

import numpy as np


def rng_for(seed: int, purpose: str, index: int = 0) -> np.random.Generator:
    return np.random.default_rng([crc32(purpose.encode()), index, seed])
