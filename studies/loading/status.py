"""How far each run has come: the table of `reachlens status`, and the curves that a report shows of unfinished runs."""

from collections.abc import Sequence
from os import PathLike
from time import time

import pandas as pd

from ...core.records.logs import USES, logged_metric
from ...core.records.measures import Metric, Signal
from ...probes.catalogue import DECLARED, plugin_metric
from ...reports.analysis.estimates import Curve
from ...reports.analysis.evidence import ACCURACY, LOSS, TRAIN_ACCURACY, CurvesSoFar, Evidence, Series
from ..store.folder import Folder
from .stored import MeasuredRun, StoredStudy

BEHAVIOUR = (TRAIN_ACCURACY, ACCURACY, LOSS)
MOST_SIGNALS = 3  # that are shown of a study with no primary one


def status(path: str | PathLike[str]) -> pd.DataFrame:
    """A row per run, with its state and its latest numbers. It can be called while another command writes.

    The columns are `run`, `seed`, `regime`, the swept keys, `state` ("waiting", "training", "stopped", "done" or
    "failed"), `step`, `steps`, `idle_seconds`, `train_accuracy`, `heldout_accuracy`, `heldout_loss`, and each signal.

    Args:
        path: The results folder.

    Example:
        >>> studies.status("results/quickstart").query("state == 'training'")  # doctest: +SKIP
    """
    return status_of(StoredStudy(Folder(path), unfinished=True))


def status_of(stored: StoredStudy) -> pd.DataFrame:
    runs = {run.spec.id: run for run in (*stored.runs, *stored.unfinished)}
    rows = stored.table(list(runs.values()))
    last = rows[rows.step == rows.groupby(["run", "probe"], observed=True).step.transform("max")]
    reader, steps = _reader(last), last.groupby("run", observed=True).step.max()
    idle = {run.spec.id: max(0.0, time() - run.written_at) for run in stored.unfinished}
    table, entries = [], stored.manifest["runs"]
    for entry in entries:
        row = {"run": (name := entry["id"]), "seed": entry["seed"], "regime": entry["regime"], **entry["point"]}
        row |= {"state": stored.states[name], "step": steps.get(name), "idle_seconds": idle.get(name)}
        if run := runs.get(name):
            series = {each.metric: each for each in BEHAVIOUR}
            series |= {each.name: Series.of(each) for each in run.signals() if each.name not in (*row, *series)}
            row |= {key: curve.values[-1] for key, each in series.items() if (curve := _curve(reader, run, each))}
            row["steps"] = run.planned_steps
        table.append(row)
    swept = dict.fromkeys(key for entry in entries for key in entry["point"])
    first = ["run", "seed", "regime", *swept, "state", "step", "steps", "idle_seconds", *(s.metric for s in BEHAVIOUR)]
    frame = pd.DataFrame(table).assign(**{key: [row.get(key) for row in table] for key in swept})
    frame = frame.reindex(columns=list(dict.fromkeys([*first, *frame.columns])))
    return frame.astype({"step": "Int64", "steps": "Int64", "idle_seconds": float})


def shown_signals(stored: StoredStudy, names: Sequence[str]) -> list[str]:
    """Of these, the primary ones, or else the first few."""
    return [name for name in stored.study["primary"] if name in names] or list(names[:MOST_SIGNALS])


def curves_so_far(stored: StoredStudy) -> dict[str, CurvesSoFar]:
    """By run id. Only these curves reach a report, so that no analysis can take a run's last row for its end."""
    reader, found = _reader(stored.table(stored.unfinished)), {}
    for run in stored.unfinished:
        accuracy, fit = _curve(reader, run, ACCURACY), _curve(reader, run, TRAIN_ACCURACY)
        if accuracy and fit:
            every: dict[Signal, Curve] = {s: c for s in run.signals() if (c := _curve(reader, run, Series.of(s)))}
            shown = shown_signals(stored, [signal.name for signal in every])
            signals = {signal: every[signal] for name in shown for signal in every if signal.name == name}
            found[run.spec.id] = CurvesSoFar(run.planned_steps, run.bar, accuracy, fit, signals)
    return found


def _reader(rows: pd.DataFrame) -> Evidence:
    return Evidence("", rows, [], [], declared_metrics(rows))


def declared_metrics(rows: pd.DataFrame) -> dict[str, Sequence[Metric]]:
    """By probe: every built-in one, and those of the user's own that have rows."""
    own = rows[~rows.probe.isin(DECLARED)].groupby("probe", observed=True).metric.unique()
    return DECLARED | {
        probe: tuple(logged_metric(probe, name) if probe in USES else plugin_metric(name) for name in metrics)
        for probe, metrics in own.items()
    }


def _curve(reader: Evidence, run: MeasuredRun, series: Series) -> Curve | None:
    """A plug-in declares its signal before it has returned any number."""
    return reader.curves(series).get(run.spec.id) if series.metric in reader.by_metric else None
