"""What a probe is given and what it returns."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar, Literal, NamedTuple

from torch import Tensor

from ..tasks.errors import InputError
from ..tasks.task import Task
from .checkpoint import Checkpoint

if TYPE_CHECKING:
    import pandas as pd


class Row(NamedTuple):
    """One aggregate. A probe with further coordinates (head, dose) names them in `coordinates`."""

    metric: str
    value: float
    site: str | None = None
    position: int | None = None
    variable: str | None = None
    control: str = "none"
    coordinates: dict[str, float | int | str] | None = None


@dataclass(frozen=True)
class Measurement:
    rows: list[Row] = field(default_factory=list)
    arrays: dict[str, Tensor] = field(default_factory=dict)


@dataclass(frozen=True)
class Signal:
    """A curve that the precedence analysis can race against held-out accuracy.

    For a `margin`, `metric` is the share of held-out examples on which it is positive, and `array` holds
    each example's value. A `scale` flips halfway from its untrained value to `ideal`.
    """

    name: str
    label: str
    kind: Literal["margin", "scale"]
    metric: str
    site: str
    variable: str | None = None
    array: str | None = None
    ideal: float = 1.0


class Probe(ABC):
    """Made once per run, and shown each checkpoint. It carries nothing from one checkpoint to the next."""

    needs: ClassVar[tuple[type, ...]] = ()
    """Protocols that the task must satisfy. Each one's docstring says what it asks for."""

    def __init__(self, task: Task, sites: Sequence[str]) -> None:
        for protocol in self.needs:
            if not isinstance(task, protocol):
                raise InputError(
                    f"probes: {type(self).__name__.lower()} needs {protocol.__doc__}; "
                    f"remove the probe or change task.name"
                )
        self.task, self.sites = task, tuple(sites)

    @abstractmethod
    def measure(self, checkpoint: Checkpoint) -> Measurement: ...

    def signals(self) -> list[Signal]:
        return []


def rows_frame(probe: str, rows: Sequence[Row]) -> pd.DataFrame:
    import pandas as pd

    frame = pd.DataFrame(rows, columns=Row._fields).assign(probe=probe)
    frame = frame.join(pd.DataFrame([coordinates or {} for coordinates in frame.pop("coordinates")]))
    text = ["probe", "metric", "site", "variable", "control"]
    frame = frame.astype(dict.fromkeys(text, "str") | {"position": "Int64", "value": "float64"})
    order = ["probe", "metric", "site", "position", "variable", "control", "value"]
    return frame[order + [name for name in frame if name not in order]].astype(dict.fromkeys(text, "category"))
