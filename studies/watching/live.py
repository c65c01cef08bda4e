"""A measurement as a flat dict of numbers, and the loggers that are given it."""

from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from importlib.util import find_spec
from inspect import signature
from pathlib import Path
from typing import Any

from ...core.errors import InputError
from ...core.records.rows import Row
from ...probes.probe import Measurement, Probe

Numbers = dict[str, float]


def require(extra: str) -> None:
    if find_spec(extra) is None:
        raise InputError(f'{extra}: the package is not installed; run pip install "reachlens[{extra}]"')


def _key(row: Row) -> str:
    return "/".join(filter(None, (row.metric, row.site, row.variable)))


def numbers_of(step: int, measured: Mapping[str, Measurement], probes: Mapping[str, Probe]) -> Numbers:
    """Each signal's curve, and each row that is no control's and has no further coordinate, such as a head."""
    numbers: Numbers = {"step": step}
    for name, found in measured.items():
        rows = [row for row in found.rows if row.control == "none"]
        rows = [row for row in rows if all(value is None for value in (row.coordinates or {}).values())]
        repeats = Counter(map(_key, rows))
        for row in rows:
            is_ambiguous = repeats[_key(row)] > 1 and row.position is not None
            numbers[_key(row) + f"/position {row.position}" * is_ambiguous] = float(row.value)
        values = {(row.metric, row.site, row.variable, at): row.value for row in rows for at in (None, row.position)}
        for signal in probes[name].signals():
            if (key := (signal.metric, signal.site, signal.variable, signal.position)) in values:
                numbers.setdefault(signal.name, float(values[key]))
    return numbers


def with_step(log: Callable[..., object]) -> Callable[[Numbers], object]:
    """A logger that takes a `step`, as `wandb.log` does, would otherwise count steps of its own."""
    if not callable(log):
        raise InputError(f"log: got {log!r}; give a function of a dict of numbers, such as wandb.log")
    with suppress(ValueError):  # some built-in functions have no signature
        if "step" in signature(log).parameters:
            return lambda numbers: log(dict(numbers), step=numbers["step"])
    return lambda numbers: log(dict(numbers))


class Board:
    """One run's events for TensorBoard. They hide whatever an earlier attempt wrote from `first_step` on."""

    def __init__(self, path: Path) -> None:
        require("tensorboard")
        self._path, self.first_step = path, 0
        self._writer: Any = None

    def __call__(self, numbers: Numbers) -> None:
        from torch.utils.tensorboard import SummaryWriter

        self._writer = self._writer or SummaryWriter(str(self._path), purge_step=self.first_step)
        for name in (name for name in numbers if name != "step"):
            self._writer.add_scalar(name, numbers[name], numbers["step"])
        self._writer.flush()

    def close(self) -> None:
        if self._writer:
            self._writer.close()
