"""The body of `reachlens status`."""

from pathlib import Path

import pandas as pd

from ...core.phrases import count, duration
from ...reports.analysis.evidence import key_word
from ..loading.so_far import shown_signals
from ..loading.status import status_of
from ..loading.stored import StoredStudy
from ..store.folder import Folder

STATES = ("training", "stopped", "unfinished", "failed", "done", "waiting")
MOST_AT_REST = 24  # finished and waiting runs, past which they would push the others off the screen


def status_text(directory: Path, *, as_json: bool) -> str:
    stored = StoredStudy(Folder(directory), unfinished=True)
    runs = status_of(stored)
    if as_json:
        return runs.to_json(orient="records", indent=1, double_precision=15)
    tally = ", ".join(f"{n} {state}" for state in STATES if (n := (runs.state == state).sum()))
    lines = [f"{stored.manifest['name']}: {count(len(runs), 'run')}, {tally}"]
    shown = runs.sort_values("state", key=lambda states: states.map(STATES.index), kind="stable")
    at_rest = shown.index[shown.state.isin(["done", "waiting"])]
    lines += ["", *_aligned(_cells(stored, shown.drop(at_rest[MOST_AT_REST:])))]
    if hidden := len(at_rest[MOST_AT_REST:]):
        lines.append(f"and {hidden:,} more that are done or waiting; --json lists all")
    failed = [run for run in stored.failed if stored.states[run["id"]] == "failed"]
    notes = [f"Run {run['id']} failed: {run['error']}" for run in failed]
    if (runs.state == "stopped").any():
        notes.append("No process is training the stopped runs. Repeat the command that started them to go on.")
    return "\n".join([*lines, *[""] * bool(notes), *notes])


def _cells(stored: StoredStudy, runs: pd.DataFrame) -> dict[str, list[str]]:
    """By column heading, of one line or two."""
    names = list(runs.columns)
    cells = {key_word(key) or key: _texts(runs[key], "{}") for key in names[: names.index("state") + 1]}
    cells["step"] = [
        "" if pd.isna(step) else f"{step:,}" + ("" if pd.isna(steps) else f" of {steps:,}")
        for step, steps in zip(runs.step, runs.steps, strict=True)
    ]
    numbers = {"training\naccuracy": "train_accuracy", "held-out\naccuracy": "heldout_accuracy"}
    numbers["held-out\nloss"] = "heldout_loss"
    numbers |= {
        name.replace("@", "\n@", 1): name for name in shown_signals(stored, names[names.index("heldout_loss") + 1 :])
    }
    cells |= {heading: _texts(runs[key], "{:.3f}") for heading, key in numbers.items()}
    cells["measured"] = ["" if pd.isna(seconds) else f"{duration(seconds)} ago" for seconds in runs.idle_seconds]
    return {heading: texts for heading, texts in cells.items() if any(texts)}


def _texts(column: pd.Series, form: str) -> list[str]:
    return ["" if is_absent else form.format(value) for value, is_absent in zip(column, column.isna(), strict=True)]


def _aligned(cells: dict[str, list[str]]) -> list[str]:
    columns = [[*f"\n{heading}".split("\n")[-2:], *texts] for heading, texts in cells.items()]
    padded = [[text.ljust(max(map(len, column))) for text in column] for column in columns]
    return list(filter(None, ("  ".join(row).rstrip() for row in zip(*padded, strict=True))))
