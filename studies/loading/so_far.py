"""The curves of runs that may be unfinished, and what their metrics are declared to be."""

from collections.abc import Sequence

import pandas as pd

from ...core.records.logs import USES, logged_metric
from ...core.records.measures import Metric, Signal
from ...probes.catalogue import DECLARED, plugin_metric
from ...reports.analysis.estimates import Curve
from ...reports.analysis.evidence import ACCURACY, TRAIN_ACCURACY, CurvesSoFar, Evidence, Series
from .stored import MeasuredRun, StoredStudy

MOST_SIGNALS = 3  # that are shown of a study with no primary one


def shown_signals(stored: StoredStudy, names: Sequence[str]) -> list[str]:
    """Of these, the primary ones, or else the first few."""
    return [name for name in stored.study["primary"] if name in names] or list(names[:MOST_SIGNALS])


def curves_so_far(stored: StoredStudy) -> dict[str, CurvesSoFar]:
    """By run id. Only these curves reach a report, so that no analysis can take a run's last row for its end."""
    reader, found = reader_of(stored.table(stored.unfinished)), {}
    for run in stored.unfinished:
        accuracy, fit = curve_of(reader, run, ACCURACY), curve_of(reader, run, TRAIN_ACCURACY)
        if accuracy and fit:
            every: dict[Signal, Curve] = {s: c for s in run.signals() if (c := curve_of(reader, run, Series.of(s)))}
            shown = shown_signals(stored, [signal.name for signal in every])
            signals = {signal: every[signal] for name in shown for signal in every if signal.name == name}
            found[run.spec.id] = CurvesSoFar(run.planned_steps, run.bar, accuracy, fit, signals)
    return found


def reader_of(rows: pd.DataFrame) -> Evidence:
    return Evidence("", rows, [], [], declared_metrics(rows))


def declared_metrics(rows: pd.DataFrame) -> dict[str, Sequence[Metric]]:
    """By probe: every built-in one, and those of the user's own that have rows."""
    own = rows[~rows.probe.isin(DECLARED)].groupby("probe", observed=True).metric.unique()
    return DECLARED | {
        probe: tuple(logged_metric(probe, name) if probe in USES else plugin_metric(name) for name in metrics)
        for probe, metrics in own.items()
    }


def curve_of(reader: Evidence, run: MeasuredRun, series: Series) -> Curve | None:
    """A plug-in declares its signal before it has returned any number."""
    return reader.curves(series).get(run.spec.id) if series.metric in reader.by_metric else None
