"""The shapes in which loggers save a log, each turned into one: a column for the run, and one for each measure."""

import re
from dataclasses import replace

import pandas as pd

from ...core.errors import InputError
from ...tasks.table.sheet import name_key, quoted
from .cells import Cells

RUN_NAMES = ("run_name", "run name", "run_id", "run id", "run_uuid", "name", "trial_id", "trial", "version")
TAG_NAMES = ("tag", "key", "metric", "name", "variable")
CHART_COLUMN = re.compile(r"(.+) - (.+?)(__MIN|__MAX)?")  # as Weights & Biases exports a chart
MOST_CELLS = 2**24


def tidied(cells: Cells, step: str, accuracy: str) -> Cells:
    """It has a column `run` or `seed`, or both."""
    if not cells.named(accuracy):
        cells = _from_tags(_from_chart(cells, step, accuracy), accuracy)
    if cells.named("run"):
        return cells
    if name := next(filter(None, map(cells.named, RUN_NAMES)), None):
        return replace(cells, text=cells.text.rename(columns={name: "run"}))
    if cells.named("seed"):
        return cells
    steps = cells.whole(step)[cells.text[cells.named(accuracy) or step].notna()]
    if (again := (steps.diff() < 0) & (steps <= steps.cummin().shift())).any():
        raise InputError(
            f"{cells.path}: its steps begin again on line {again.idxmax()}, and it has no column 'run' or 'seed'; "
            "add one that says which run each row is of"
        )
    return replace(cells, text=cells.text.assign(run=cells.path.stem))


def _from_chart(cells: Cells, step: str, accuracy: str) -> Cells:
    """From columns such as `calm-sun-7 - val_acc`."""
    by_run: dict[str, dict[str, str]] = {}
    for found in filter(None, map(CHART_COLUMN.fullmatch, cells.text)):
        if not found[3]:
            by_run.setdefault(found[1], {})[found[0]] = found[2]
    measures = {measure for names in by_run.values() for measure in names.values()}
    if name_key(accuracy) not in map(name_key, measures):
        return cells
    _check_size(cells, len(by_run) * len(measures), "runs and measures")
    text = pd.concat(cells.text[[step, *names]].rename(columns=names).assign(run=run) for run, names in by_run.items())
    return replace(cells, text=text.reset_index(drop=True), lines=list(text.index))


def _from_tags(cells: Cells, accuracy: str) -> Cells:
    """From a row for each number, as TensorBoard and MLflow keep them."""
    text, value = cells.text, cells.named("value")
    for marker in filter(None, map(cells.named, TAG_NAMES if value else ())):
        tags = text[marker].dropna().unique()
        if name_key(accuracy) in map(name_key, tags):
            _check_size(cells, len(tags), f"names in column {quoted(marker)}")
            rest = text.drop(columns=[marker, value])
            apart = {tag: text[value].where(text[marker] == tag) for tag in tags if tag not in rest}
            return replace(cells, text=pd.concat([rest, pd.DataFrame(apart)], axis=1))
    return cells


def _check_size(cells: Cells, width: int, what: str) -> None:
    if width * len(cells.text) > MOST_CELLS:
        raise InputError(f"{cells.path}: its rows times its {what} are over the limit of {MOST_CELLS:,}; give fewer")
