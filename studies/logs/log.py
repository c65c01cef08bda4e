"""A log as runs, each with its settings and its curves."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zlib import crc32

import numpy as np
import pandas as pd

from ...core.errors import InputError
from ...core.flips import HOLD
from ...core.phrases import count
from ...core.records.audit import SMALLEST_ROOM
from ...core.records.logs import HELDOUT, TRAINING, USES
from ...tasks.table.sheet import quoted
from .cells import Cells, read_cells
from .columns import (
    ACCURACY,
    IGNORED,
    LOSS,
    SETTING,
    Reading,
    comparable,
    follows,
    given_roles,
    reading_of,
    says,
    side_by_side,
)
from .layouts import tidied

MAX_RUNS = 2000
MAX_CURVES = 64
LONGEST_ID = 80
FALLING = f"{LOSS}|err|error|perplexity|ppl"


@dataclass(frozen=True)
class LoggedRun:
    id: str
    seed: int
    settings: dict[str, Any]
    curves: pd.DataFrame
    """By step, with NaN where a column was not logged."""


@dataclass(frozen=True)
class Log:
    accuracy: str
    floor: float
    ceiling: float
    readings: dict[str, Reading]
    """Of the columns other than the run, the seed, the step and the accuracy."""
    runs: list[LoggedRun]
    notes: list[str]


def read_log(
    path: Path, step: str, accuracy: str, floor: object, ceiling: object, given: Mapping[str, Sequence[str] | str]
) -> Log:
    cells = read_cells(path, ["run", "seed", str(step), str(accuracy)])
    step = cells.required("step", step)
    cells = tidied(cells, step, str(accuracy))
    naming = [name for name in map(cells.named, ("run", "seed")) if name]
    cells = side_by_side(cells, step, naming)
    if (accuracy := cells.required("accuracy", accuracy)) in (step, *naming) or says(accuracy, FALLING):
        raise InputError(f"accuracy: column {quoted(accuracy)} is no accuracy; name one that rises as a run learns")
    taken = [*naming, step, accuracy]
    roles, steps = given_roles(cells, given, taken), cells.whole(step)
    runs, seeds, ids = _runs(cells)
    others = [name for name in cells.text if name not in taken]
    _check_one_run_each(cells, [name for name in others if roles.get(name) != IGNORED], runs, steps, accuracy)
    readings = {name: reading_of(cells, name, runs, roles.get(name)) for name in others}
    if len(measured := [name for name in others if readings[name].role in USES]) > MAX_CURVES:
        raise InputError(f"{path}: its {len(measured)} curves are over the limit of {MAX_CURVES}; ignore some columns")

    curves, notes = pd.DataFrame({name: cells.measured(name) for name in (accuracy, *measured)}), list[str]()
    if in_percent := _is_in_percent(cells, accuracy, curves[accuracy], runs, floor):
        notes.append(f"{accuracy} is read as a percentage.")
        outputs = [name for name in measured if readings[name].role in (HELDOUT, TRAINING) and says(name, ACCURACY)]
        curves[[accuracy, *(name for name in outputs if curves[name].max() > 1)]] /= 100
    least, most = _share("floor", floor, in_percent), _share("ceiling", "100%" if ceiling is None else ceiling, False)
    if least > most - SMALLEST_ROOM:
        raise InputError(f"floor: {floor} leaves no room to rise; give the accuracy of a guess, such as 0.1")

    settings = {name: comparable(cells, name).groupby(runs).first() for name in others if readings[name][0] == SETTING}
    ends, bar = steps.groupby(runs).max(), (least + most) / 2
    crossings = steps.where(curves[accuracy] > bar).groupby(runs).min().fillna(ends)
    for name in [name for name, own in settings.items() if name not in roles and follows(own, crossings, ends)]:
        readings[name] = Reading(
            IGNORED, "it follows the runs' flips or lengths; if it was set beforehand, use --settings"
        )
        del settings[name]
    values = {name: _plain(own) for name, own in settings.items()}
    found, replaced = [], []
    for run, rows in curves.set_index(steps).groupby(runs.to_numpy()):
        kept = _latest(rows, accuracy)
        replaced += [int(rows[accuracy].count() - kept[accuracy].count())]
        if kept[accuracy].count():
            found.append(LoggedRun(ids[run], seeds[run], {name: own[run] for name, own in values.items()}, kept))
    if any(replaced):
        repeating = count(sum(map(bool, replaced)), "run")
        notes.append(f"Steps repeat in {repeating}, so later rows replace {count(sum(replaced), 'earlier row')}.")
    if early := sum(run.curves[accuracy].dropna().iloc[0] > bar for run in found):
        notes.append(f"Above the bar from the first row, with no flip to time: {count(early, 'run')}. Check --floor.")
    if lacking := len(ids) - len(found):
        notes.append(f"Left out, for want of any {accuracy}: {count(lacking, 'run')}.")
    return Log(accuracy, least, most, readings, found, notes)


def _runs(cells: Cells) -> tuple[pd.Series, list[int], list[str]]:
    """Each row's run as a number, and by that number the runs' seeds and ids. The order of the rows changes none."""
    run, seed = cells.named("run"), cells.named("seed")
    if run and (unnamed := cells.text[run].isna()).any():
        raise cells.refusal(run, unnamed, "give every row its run")
    keys = pd.DataFrame({"name": cells.text[run] if run else "", "seed": 0}, index=cells.text.index)
    if seed and run:  # a logger may write it once for each run
        cells.text[seed] = cells.text[seed].groupby(keys.name).ffill().groupby(keys.name).bfill()
    groups = keys.assign(seed=cells.whole(seed) if seed else 0).groupby(["name", "seed"])
    if groups.ngroups > MAX_RUNS:
        raise InputError(f"{cells.path}: its {groups.ngroups:,} runs are over the limit of {MAX_RUNS:,}; give fewer")
    pairs = [(name, int(own)) for name, own in groups.size().index]
    uses = Counter(name for name, _ in pairs)
    names = [name if name and uses[name] == 1 else f"{name}-seed{own}" for name, own in pairs]
    # An id names a folder, and some file systems ignore case.
    ids = [re.sub(r"[^A-Za-z0-9_.-]+", "-", name)[:LONGEST_ID].strip(".-") for name in names]
    uses = Counter(each.lower() for each in ids)
    ids = [
        each if each and uses[each.lower()] == 1 else f"{each}_{crc32(repr(pair).encode()):08x}"
        for each, pair in zip(ids, pairs, strict=True)
    ]
    return groups.ngroup(), [own if seed else place for place, (_, own) in enumerate(pairs)], ids


def _check_one_run_each(cells: Cells, names: Sequence[str], runs: pd.Series, steps: pd.Series, accuracy: str) -> None:
    """Two runs of one seed look like a restart, but for a column whose every value has a whole curve."""
    rows = pd.DataFrame({"run": runs, "step": steps})[cells.text[accuracy].notna()]
    first = rows.groupby("run").step.transform("min")
    rows = rows[(rows.step == first).groupby(rows.run).transform("sum") > 1]
    for name in names if len(rows) else ():
        parts = rows.groupby(["run", cells.text[name]]).step.agg(["min", "nunique"])
        by_run = parts.groupby("run")
        several = (by_run.size() > 1) & (by_run["min"].nunique() == 1) & (by_run["nunique"].min() > 1)
        if several.any():
            own = cells.text[name][runs == several.idxmax()].dropna()
            mend = "the run began with another value; name each run in a column 'run', or ignore a count of restarts"
            raise cells.refusal(name, own != own.iloc[0], mend)


def _is_in_percent(cells: Cells, name: str, values: pd.Series, runs: pd.Series, floor: object) -> bool:
    if not values.count():
        raise InputError(f"accuracy: column {quoted(name)} of {cells.path} holds no number; name another")
    if (faulty := (values < 0) | (values > 100.001)).any():
        raise cells.refusal(name, faulty, "an accuracy lies from 0 to 1, or from 0 to 100")
    if cells.text[name].str.endswith("%").any():
        return True
    above = values > 1.00001
    if 0 < above.sum() < min(HOLD, values.count() / 2) and not str(floor).endswith("%"):
        mend = "the rest lie from 0 to 1, so mend it; if all are percentages, give the floor as one, such as 1%"
        raise cells.refusal(name, above, mend)
    if above.any() or not str(floor).endswith("%"):
        return bool(above.any())
    # No value shows which it is, so the column is read in the way that starts it nearer to the floor.
    return bool(values.dropna().groupby(runs).first().median() > 10 * _share("floor", floor, True))


def _share(key: str, given: object, in_percent: bool) -> float:
    """A number below 1 is a share, unless it has a percent sign."""
    try:
        number = float(str(given).removesuffix("%"))
    except ValueError:
        number = np.nan
    is_percent = str(given).endswith("%") or (number >= 1 and in_percent) or (number > 1 and key == "ceiling")
    if not 0 <= (share := number / 100 if is_percent else number) <= 1:
        raise InputError(f"{key}: got {given!r}; give an accuracy from 0 to 1, such as 0.1")
    return share


def _plain(values: pd.Series) -> list[Any]:
    """Each run's value of a setting. Numbers stay numbers."""
    if values.dtype != float:
        return list(values.fillna("none"))
    is_whole = (values.dropna() % 1 == 0).all()
    plain = int if is_whole else float
    return [plain(each) if np.isfinite(each) else str(each).replace("nan", "none") for each in values]


def _latest(rows: pd.DataFrame, accuracy: str) -> pd.DataFrame:
    """A row per step, with the last value that each column was given there.

    A run that goes back and then takes another course has given up all that it logged after that step.
    """
    steps, values, kept = rows.index.to_numpy(), rows[accuracy].to_numpy(), np.ones(len(rows), dtype=bool)
    starts = np.flatnonzero(np.diff(steps) < 0) + 1
    is_in_order = 5 * len(starts) < len(rows)  # as it was logged, and neither shuffled nor reversed
    if is_in_order and len(starts) and rows.index[~np.isnan(values)].has_duplicates:
        seen: dict[int, float] = {}
        for start, end in zip([0, *starts], [*starts, len(rows)], strict=True):
            own = {at: value for at, value in zip(steps[start:end], values[start:end], strict=True) if value >= 0}
            if any(seen.get(at, value) != value for at, value in own.items()):
                kept[:start] &= steps[:start] <= steps[start]
            seen |= own
    return rows[kept].groupby(level=0).last()
