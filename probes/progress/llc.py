"""The local learning coefficient (Lau et al. 2023): how many directions near these weights does the loss depend on?"""

from collections.abc import Callable, Iterator
from functools import partial
from math import isfinite, nan
from statistics import fmean

from pydantic import Field

from ...core.records.measures import Signal
from ...core.seeding import rng_for
from ...models.training.stage import MAX_BATCH
from ..checkpoint import Checkpoint
from ..landscape import Point
from ..probe import Measurement, Probe, ProbeOptions, Row

MOST_STEPS = 10**5


class LLCOptions(ProbeOptions):
    chains: int = Field(1, ge=1, le=64, description="a number of chains, from 1 to 64")
    burn_in: int = Field(6, ge=0, le=MOST_STEPS, description="a number of steps that do not count, up to 100,000")
    draws: int = Field(4, ge=1, le=MOST_STEPS, description="a number of steps that count, from 1 to 100,000")
    batch_size: int = Field(16, ge=1, le=MAX_BATCH, description="a number of training examples, from 1 to 65,536")
    step_size: float = Field(1e-3, gt=0, description="a positive step size ε")
    nbeta: float = Field(10.0, gt=0, description="a positive inverse temperature nβ")
    localization: float = Field(200.0, ge=0, description="a pull γ toward the checkpoint's weights, 0 or more")


def rises(
    loss: Callable[[Point, int], tuple[float, Point]], start: Point, noise: Callable[[], Point], options: LLCOptions
) -> Iterator[float]:
    """Along one chain of stochastic gradient Langevin dynamics, how far the loss lies above that at `start`.

    `loss` takes a point and a batch's number. Both losses are of one batch, whose own difficulty then cancels.
    """
    point, size = start, options.step_size
    for step in range(options.burn_in + options.draws):
        value, gradient = loss(point, step)
        if step >= options.burn_in or not isfinite(value):
            yield value - loss(start, step)[0]
        if not isfinite(value):
            return
        pull = gradient * options.nbeta + (point - start) * options.localization
        point = point - pull * (size / 2) + noise() * size**0.5


class LearningCoefficient(Probe[LLCOptions]):
    name = "llc"
    Options = LLCOptions

    def signals(self) -> list[Signal]:
        return [Signal("llc@all", self.declaration("llc").label, "free", "llc", None)]

    def measure(self, checkpoint: Checkpoint) -> Measurement:
        landscape, options = checkpoint.landscape, self.options

        def of_chain(chain: int) -> float:
            first = chain * (options.burn_in + options.draws)

            def loss(point: Point, step: int) -> tuple[float, Point]:
                return landscape.at(point, landscape.batch(first + step, options.batch_size))

            noise = partial(landscape.noise, rng_for(self.task.seed, "llc", chain))
            return options.nbeta * fmean(rises(loss, landscape.point, noise, options))

        estimate = fmean(map(of_chain, range(options.chains)))
        return Measurement([Row("llc", estimate if isfinite(estimate) else nan)])
