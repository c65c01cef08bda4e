"""A watched run's forecast, made again as its measurements come in."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from ...core.flips import HOLD
from ...core.records.rows import Row, steps_frame
from ...reports.analysis.evidence import ACCURACY
from ...reports.analysis.forecasting.curves import Curves
from ...reports.analysis.forecasting.history import FlipForecast, NoForecast, RunSoFar
from ..loading.forecasts import NUMBERS, Finished, run_curves
from .live import Numbers

GROWTH = 1.02  # of the step, before a forecast is made again; so a loop that is measured very often pays little more


class LiveForecast:
    """Until the run flips, it keeps one number for each of its curves at each measured step."""

    def __init__(self, history: Finished, run: RunSoFar, sites: Sequence[str], say: Callable[[str], None]) -> None:
        self._history, self._run, self._sites, self._say = history, run, sites, say
        self._said: set[NoForecast] = {NoForecast.PAST_BAR}
        self._rows: dict[str, dict[int, list[Row]]] = {}
        """By probe and step, since the last forecast."""
        self._last: FlipForecast | None = None
        self._past_bar = 0
        """How many measurements in a row were."""

    def add(self, step: int, rows: Mapping[str, Sequence[Row]]) -> None:
        """By probe."""
        for probe, own in rows.items() if self._past_bar < HOLD else ():
            self._rows.setdefault(probe, {})[step] = list(own)

    def numbers(self, measured: Numbers) -> Numbers:
        """Nothing where there is no forecast. Each reason for that is said once."""
        if self._past_bar >= HOLD:
            return {}
        found = self._last
        if not found or self._past_bar or measured[ACCURACY.metric] > self._run.bar or self._is_old(found, measured):
            self._take_rows()
            found = self._last = self._history.forecast(self._run)
            self._past_bar = (self._past_bar + 1) * (found.reason is NoForecast.PAST_BAR)
        if found.reason is None:
            return {f"forecast/{name}": getattr(found, name) for name in NUMBERS}
        if found.reason not in self._said:
            self._said.add(found.reason)
            self._say(f"No forecast at step {found.step:,} ({found.reason}). {found.note}")
        return {}

    @staticmethod
    def _is_old(found: FlipForecast, measured: Numbers) -> bool:
        step = measured["step"]
        return step >= GROWTH * found.step or found.step < found.horizon <= step

    def _take_rows(self) -> None:
        rows = {probe: [(step, row) for step in own for row in own[step]] for probe, own in self._rows.items()}
        table = pd.concat([steps_frame(probe, own) for probe, own in rows.items() if own], ignore_index=True)
        (new,) = run_curves(table.assign(run=""), self._sites).values()
        old = self._run.curves.until(new.steps[0] - 1)
        measures = tuple(dict.fromkeys([*old.measures, *new.measures]))
        values = np.concatenate([old.of(measures).values, new.of(measures).values])
        curves = Curves(np.concatenate([old.steps, new.steps]), measures, values)
        self._run, self._rows = replace(self._run, curves=curves, step=int(new.steps[-1])), {}
