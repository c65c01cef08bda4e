"""`reachlens forecast` and `reachlens backtest`, as text."""

from collections.abc import Sequence
from math import isinf, isnan
from pathlib import Path
from typing import Any

import pandas as pd

from ... import studies
from ...core.phrases import count
from ...reports.analysis.evidence import describe
from ...reports.analysis.forecasting.curves import InformationSet
from ...reports.analysis.words.numbers import NOTHING, percent
from ..source.reading import PART
from .compare import aligned

MOST_NOTES = 3  # for each reason
KNOWS = {
    InformationSet.TIME: "only when other runs flipped",
    InformationSet.SETTINGS: "also the run's settings",
    InformationSet.TRAINING: "also its curves on the training examples",
    InformationSet.OUTPUTS: "also its curves on held-out examples",
    InformationSet.UNLABELLED: "the training curves and the internals, but no held-out label",
    InformationSet.INTERNALS: "everything that was measured",
}


def chance(row: Any) -> str:
    """No forecast from some dozens of runs is certain."""
    if row["horizon"] <= row["step"]:
        return "none"
    probability = row["probability"]
    return "under 1%" if probability < 0.01 else "over 99%" if probability > 0.99 else f"{probability:.0%}"


def flip_words(row: Any) -> str:
    low, median, high = (row[name] for name in ("low", "median", "high"))
    if isinf(median):
        return f"after {low:,.0f}, if ever"
    return f"{median:,.0f} ({low:,.0f} " + ("or later)" if isinf(high) else f"to {high:,.0f})")


def reasons(rows: Sequence[Any]) -> list[str]:
    """Why some runs have no forecast. Those with the same particulars share a line."""
    lines = []
    for reason in dict.fromkeys(row["reason"] for row in rows if pd.notna(row["reason"])):
        runs: dict[str, list[str]] = {}
        for row in (row for row in rows if row["reason"] == reason):
            runs.setdefault(row["note"], []).append(row["run"])
        for note, own in list(runs.items())[:MOST_NOTES]:
            lines.append(f"No forecast for {own[0]}{f' and {len(own) - 1:,} more' * (len(own) > 1)}. {note}")
        if rest := sum(map(len, list(runs.values())[MOST_NOTES:])):
            lines.append(f"Likewise for {count(rest, 'more run')} ({reason}); --json has each.")
    return lines


def as_json(table: pd.DataFrame) -> str:
    return table.to_json(orient="records", indent=1, double_precision=15)


def forecast_text(directory: Path, history: Path, horizon: int | None, *, json: bool) -> str:
    table = studies.forecast(directory, history, horizon=horizon)
    if json:
        return as_json(table)
    if table.empty:
        return f"There is nothing to forecast: every run of {directory} that has been measured has flipped."
    rows, swept = table.to_dict("records"), table.columns[2 : table.columns.get_loc("step")]
    lines = [["run", "seed", "settings" * bool(len(swept)), "at step", "flips by step", "chance", "step of the flip"]]
    for row in rows:
        settings = describe({key.replace(PART, f".{PART}"): row[key] for key in swept if pd.notna(row[key])})
        lines.append([row["run"], str(row["seed"]), settings, f"{row['step']:,}"])
        if pd.isna(row["reason"]):
            lines[-1] += [f"{row['horizon']:,}", chance(row), flip_words(row)]
        else:
            lines[-1] += [NOTHING, NOTHING, f"no forecast: {row['reason']}"]
    notes = reasons(rows)
    if len(made := table[table.reason.isna()]):
        notes.insert(0, "The step of a flip is the median, with a 90% interval in brackets.")
        if (made.horizon <= made.step).any():
            notes.insert(1, "A run cannot flip by a step that it has reached. Name a later one with --horizon.")
    heading = f"{count(len(rows), 'run')} of {directory} {'has' if len(rows) == 1 else 'have'} not flipped."
    return "\n\n".join([heading, aligned(lines), "\n".join(notes)])


def backtest_text(directory: Path, *, json: bool, **options: Any) -> str:
    table = studies.backtest(directory, **options)
    if json:
        return as_json(table)
    parts = []
    for part, rows in table.groupby(table[PART].fillna("") if PART in table else [""] * len(table), sort=False):
        lines = [["from step", "runs", "knowing", "mean error", "median error", "in interval", "its width", "Brier"]]
        for step, own in rows.groupby("landmark"):
            for place, row in enumerate(own.to_dict("records")):
                lines.append([f"{step:,}" * (not place), f"{row['runs']:,}" * (not place), row["information"]])
                shares = (row[name] for name in ("error", "median_error", "coverage", "width"))
                lines[-1] += [NOTHING if isnan(each) else percent(each) for each in shares]
                lines[-1].append(NOTHING if isnan(row["brier"]) else f"{row['brier']:.3f}")
        parts.append(f"Part {part}\n" * bool(part) + aligned(lines))
    if parts:
        key = [
            f"Each run that had not flipped was forecast from runs with other {options['left_out']}, knowing:",
            *(f"  {name}: {words}" for name, words in KNOWS.items() if name in set(table.information)),
            "Errors and widths are shares of the true flip step. A 90% interval should hold it in 90% of the runs.",
            "Brier is the squared error of the chance of a flip by the horizon; 0 is perfect.",
        ]
        parts.append("\n".join(key))
    found = []  # over all landmarks together; an id that ends in a step is of that one alone
    for each in (each for each in table.attrs["findings"] if not each["id"].rpartition("/")[2].isdecimal()):
        found.append(f"{each['verdict']}: {each['claim']} {each['summary']}")
        found += [f"  To decide it ({each['reason']}): {each['remedy']}"] if "reason" in each else []
    return "\n\n".join(filter(None, [*parts, "\n".join(table.attrs["notes"]), "\n".join(found)]))
