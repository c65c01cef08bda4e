"""The three tables as CSV files, with every number in full."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ..analysis import Evidence, RunEvidence
from ..analysis.per_run import RunFlips, run_curves, run_flips

# A spreadsheet may trim a cell first, and in East Asia it takes the wide forms too.
FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@＝＋－＠]")
FINDING_COLUMNS = ["id", "claim", "verdict", "estimate", "interval_low", "interval_high", "level", "seeds"]
FINDING_COLUMNS += ["primary", "headline", "reason", "remedy", "summary"]
RUN_COLUMNS = ["run", "seed", "regime", "part"]
Row = dict[str, Any]


def as_text(cell: object) -> object:
    """A spreadsheet takes a cell that starts with an apostrophe for text."""
    return f"'{cell}" if isinstance(cell, str) and FORMULA.match(cell) else cell


def csv_file(table: pd.DataFrame) -> bytes:
    """With a byte-order mark, without which Excel reads it in the system's own encoding."""
    safe = table.rename(columns=as_text)
    for name in safe.select_dtypes(exclude=["number", "bool"]):
        safe[name] = pd.Series(list(map(as_text, safe[name])), index=safe.index, dtype=object)
    return safe.to_csv(index=False, lineterminator="\r\n").encode("utf-8-sig", "backslashreplace")


def files(evidence: Evidence, findings: Sequence[Mapping[str, Any]]) -> Iterator[tuple[str, bytes]]:
    runs = _described(evidence)
    flips = {run: own for each in evidence.experiments for run, own in run_flips(each).items()}
    curves = {run: own for each in evidence.experiments for run, own in run_curves(each).items()}
    yield "findings.csv", csv_file(pd.DataFrame(list(map(_finding_row, findings)), columns=FINDING_COLUMNS))

    rows = [row | _flip_row(flips[run]) for run, row in runs.items()]
    yield "flips.csv", csv_file(_table(rows, [*RUN_COLUMNS, *_flip_row(RunFlips(None, None, {}))]))

    held = [(place, named.name, curve) for place, run in enumerate(runs) for named, curve in curves[run].items()]
    places, names, points = zip(*held, strict=True) if held else ((), (), ())
    lengths = np.array([len(curve.steps) for curve in points], dtype=int)
    table = _table(list(runs.values()), RUN_COLUMNS).take(np.array(places, dtype=int).repeat(lengths))
    steps, values = map(np.concatenate, zip(*points, strict=True)) if held else ([], [])
    table = table.assign(step=steps, measure=np.array(names, dtype=object).repeat(lengths), value=values)
    yield "curves.csv", csv_file(table.reset_index(drop=True))


def _table(rows: list[Row], columns_if_empty: list[str]) -> pd.DataFrame:
    """Of objects, so that a whole number stays whole beside a gap, and a number stays one beside a word."""
    return pd.DataFrame(rows, columns=None if rows else columns_if_empty, dtype=object)


def _described(evidence: Evidence) -> dict[RunEvidence, Row]:
    """As in the measurements: a run that parts share is there once, and has a value for every key that any sweeps."""
    swept = list(dict.fromkeys(key for each in evidence.experiments for run in each.runs for key in run.point))
    described: dict[str, tuple[RunEvidence, Row]] = {}
    for part, experiment in [(None, evidence), *evidence.parts.items()]:
        stored = experiment.measurements.drop_duplicates("run").set_index("run").filter(swept).to_dict("index")
        for run in experiment.runs:
            settings = dict.fromkeys(swept) | stored.get(run.id, {}) | dict(run.point)
            row = {"run": run.id, "seed": run.seed, "regime": run.regime, "part": part} | settings
            described.setdefault(run.id, (run, row))
    return dict(described.values())


def _finding_row(finding: Mapping[str, Any]) -> Row:
    low, high = finding["interval"] or (None, None)
    return {**finding, "interval_low": low, "interval_high": high}


def _flip_row(flips: RunFlips) -> Row:
    row: Row = {"model_flip": flips.model_flip, "censored_at": flips.last_step if flips.model_flip is None else None}
    for named, (race, counted) in flips.races.items():
        own = {"flip": race.signal_flip, "against": race.model_flip, "lead": race.lead, "outcome": race.outcome.value}
        row |= {f"{named.name}/{key}": value for key, value in (own | {"counted": counted}).items()}
    return row
