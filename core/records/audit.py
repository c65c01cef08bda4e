"""A task's audit: what its split gives away, found without training. It is stored as audit.json."""

from typing import NotRequired, Required, TypedDict

SMALLEST_ROOM = 0.05  # between the accuracy that a flip starts from and the best possible
MOST_ANSWERS = 128  # of an example, that are audited and measured one by one


class AnswerFloor(TypedDict):
    """The floor of every example's k-th scored position, counted from 1, and how many held-out examples have one."""

    answer: int
    heldout: int
    floor: float
    chance: NotRequired[float]


class Plateau(TypedDict):
    """The least loss that the last `context` tokens allow, and the training set's size that should reach it."""

    level: int
    context: int
    loss: float
    threshold: float | None


class DecayFit(TypedDict, total=False):
    """Covariance as a power of the distance between two tokens, fitted over a window of distances."""

    first_lag: int
    last_lag: int
    beta: float
    above_floor: float


class Audit(DecayFit, total=False):
    """`floor` is the accuracy of the best shortcut, and `ceiling` the best possible. The rest depend on the task."""

    train: Required[int]
    heldout: Required[int]
    leaked: Required[int]
    floor: Required[float]
    ceiling: Required[float | None]
    fresh: bool
    chance: float
    twin_rate: float
    hidden_values: int
    factorises: bool
    partner_rate: float
    coverage: float
    mean_support: float
    min_support: int
    predictors: dict[str, float]
    answers: list[AnswerFloor]
    read_answer: int
    own_tokens: list[str]
    same_answer: dict[str, float]
    unseen: int
    repeated: int
    unchanged_rule: dict[str, float]
    order_blind: dict[str, float]
    repeated_token: dict[str, float]
    identical_operations: list[list[str]]
    distinct: int
    distinct_heldout: int
    best_loss: float
    plateaus: list[Plateau]
    correlations: list[dict[str, float | str]]
    characters: int
    alphabet: int
    windows: list[DecayFit]
    decay: list[dict[str, float]]


def answer_name(number: int) -> str:
    """The `variable` of an answer's measurements."""
    return f"answer {number}"


def accuracy_base(audit: Audit) -> float:
    """The accuracy that a flip starts from: the floor, unless a shortcut solves the task and a blind guess does not."""
    highest = (audit["ceiling"] or 1) - SMALLEST_ROOM
    blind = audit.get("chance", audit.get("predictors", {}).get("majority", audit["floor"]))
    return blind if blind < highest < audit["floor"] else audit["floor"]


def accuracy_bar(audit: Audit) -> float:
    """Halfway from there to the best possible accuracy, or to 1 where that is not known."""
    return float(accuracy_base(audit) + (audit["ceiling"] or 1)) / 2
