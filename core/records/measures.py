"""What a probe declares about its numbers: each metric, and the signals among them."""

from dataclasses import dataclass
from enum import Flag, auto
from typing import Literal

QUERY_CONTROLS = ("wrong-context", "a-only", "b-only")
"""The ways in which a task may spoil its held-out inputs."""
TOP_K = (2, 3, 5)
"""The answer counts as found among so many of the highest logits."""
MOST_GAP_EXAMPLES = 1024


def gap_examples(n_heldout: int) -> slice:
    """The held-out examples whose logit gaps are stored."""
    return slice(None, None, max(1, -(-n_heldout // MOST_GAP_EXAMPLES)))


class Uses(Flag):
    """What a metric is computed from, beside the training data. Without INTERNALS, it sees the outputs at most."""

    OUTPUTS = auto()
    INTERNALS = auto()
    HELDOUT_LABELS = auto()
    HIDDEN_VARIABLES = auto()
    LATER_CHECKPOINT = auto()


@dataclass(frozen=True)
class Metric:
    name: str
    label: str
    unit: str
    null: float | Literal["floor"] | None
    """The value that means "nothing there": a number, the audit's floor, or None if only a control can say."""
    uses: Uses
    controls: tuple[str, ...] = ()
    """The values that its rows may have in the column `control`, beside "none"."""


@dataclass(frozen=True)
class Signal:
    """A curve that a report races against held-out accuracy, or against a step of the loss.

    For a `margin`, `metric` is the share of held-out examples on which it is positive, and `array` holds
    each example's value. A `scale` flips halfway from its untrained value to `ideal`. A `free` one has no ideal, and
    so no flip. A `falling` one is a margin of each subtask, and is raced downward against that subtask's accuracy
    when a later stage leaves it out.
    """

    name: str
    label: str
    kind: Literal["margin", "scale", "free", "falling"]
    metric: str
    site: str | None
    variable: str | None = None
    array: str | None = None
    ideal: float = 1.0
    position: int | None = None
    loss_step: int | None = None
    """k races the held-out loss from the audit's plateau k − 1 to its plateau k."""

    @property
    def rises(self) -> int:
        """1, or −1 for a signal whose ideal is to vanish."""
        return 1 if self.ideal else -1
