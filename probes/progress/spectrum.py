"""In how many directions do the activations vary, and how like the first checkpoint's are they?"""

from collections.abc import Iterator
from math import log, nan

import torch
from jaxtyping import Float
from pydantic import Field
from torch import Tensor

from ...core.records.measures import Signal
from ...core.seeding import rng_for
from ...models.protocols import Reader
from ...tasks.task import Split
from ..checkpoint import Checkpoint, chunks, reading_size
from ..circuits.components import lengths
from ..probe import Measurement, Probe, ProbeOptions, rows_of

MOST_VECTORS = 8192
ROUNDING = 1e-6  # a spread below this share of the activations' size is none

Centred = Float[Tensor, "vector d"]


class SpectrumOptions(ProbeOptions):
    examples: int = Field(256, ge=2, le=2**16, description="a number of training examples, from 2 to 65,536")


def centred(vectors: Float[Tensor, "vector d"]) -> Centred:
    vectors = vectors.double()
    spread = vectors - vectors.mean(0)
    return spread if spread.norm() > ROUNDING * vectors.norm() else torch.zeros_like(spread)


def _gram(x: Centred) -> Tensor:
    """The smaller of its two, which have the same eigenvalues apart from zeros."""
    return x.T @ x if len(x) >= x.shape[1] else x @ x.T


def spectrum(x: Centred) -> dict[str, float]:
    """The effective rank is Roy and Vetterli's. Both are NaN where nothing varies."""
    if not x.any():
        return {"effective_rank": nan, "spectral_entropy": nan}
    variances = torch.linalg.eigvalsh(_gram(x)).clamp(min=0)
    of_values, of_variances = (torch.special.entr(each / each.sum()).sum() for each in (variances.sqrt(), variances))
    return {"effective_rank": float(of_values.exp()), "spectral_entropy": float(of_variances / log(len(variances)))}


def cka(x: Centred, y: Centred) -> float:
    """Linear centred kernel alignment (Kornblith et al. 2019): 1 if one is the other, turned and scaled."""
    own, other = _gram(x), _gram(y)
    shared = (x.T @ y).square().sum() if len(x) >= x.shape[1] else (own * other).sum()
    return float(shared / (own.norm() * other.norm()))


class Spectrum(Probe[SpectrumOptions]):
    """Each position of each example gives one vector."""

    name = "spectrum"
    Options = SpectrumOptions
    looks_back = True

    def signals(self) -> list[Signal]:
        nouns = {"effective_rank": "effective rank", "cka": "CKA with the first checkpoint"}
        return [
            Signal(f"{metric}@{name}", f"{noun} at {words}", "free", metric, site)
            for metric, noun in nouns.items()
            for site, name, words in self.site_names()
        ]

    def measure(self, checkpoint: Checkpoint) -> Measurement:
        examples, found = checkpoint.examples.shuffled().rows(0, self.options.examples), Measurement()
        first = dict(self._vectors(checkpoint.first.reader, examples)) if checkpoint.first else {}
        for site, vectors in self._vectors(checkpoint.reader, examples):
            now = centred(vectors)
            values = spectrum(now) | ({"cka": cka(now, centred(first[site]))} if first else {})
            found.rows.extend(rows_of(values, site))
        return found

    def _vectors(self, reader: Reader, examples: Split) -> Iterator[tuple[str, Float[Tensor, "vector d"]]]:
        """By site, without padding, and the same sample of them at every checkpoint."""
        read = [reader(chunk)[1] for chunk in chunks(examples, reading_size(examples))]
        live = torch.arange(examples.tokens.shape[1]) < lengths(self.task, examples)[:, None]
        for site in self.sites:
            stream = torch.cat([each[site] for each in read])
            vectors = stream[live] if stream.shape[:2] == live.shape else stream.flatten(0, -2)
            if len(vectors) > MOST_VECTORS:
                vectors = vectors[rng_for(self.task.seed, "spectrum").permutation(len(vectors))[:MOST_VECTORS]]
            yield site, vectors
