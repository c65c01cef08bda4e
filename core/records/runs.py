"""What a study and its report both say of a run."""

from typing import NotRequired, TypedDict

MAIN = "main"
"""The regime of a run that is no control."""
SHUFFLED = "shuffled"
"""The matched part of a supplied embedding: the same vectors, each given to another symbol."""


class Look(TypedDict):
    """One occasion on which a study's primary signals are judged. Each has its share of the error rate."""

    seeds: int
    runs: int
    error_rate: float  # two-sided
    max_seeds: NotRequired[int]  # the budget that `seeds = "auto"` planned it under
    extension: NotRequired[int]  # how often the study had been extended by hand


class StartFacts(TypedDict, total=False):
    """What a regime says of a run's first weights. A transplant gives its donor's step and scores."""

    step: int
    heldout_accuracy: float
    retrieval_accuracy: float


class ForecastSettings(TypedDict, total=False):
    """A study's table `[forecast]`: what a backtest asks, fixed before any run is seen."""

    landmarks: list[int]  # the steps from which to forecast
    horizon: int  # the step by which a run does or does not flip
    loss_step: int  # the step of the loss that stands for the flip, in a task that is judged by its loss
