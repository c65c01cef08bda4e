"""The three tables as booktabs LaTeX, rounded, and as wide as the text."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from math import isnan
from pathlib import Path
from typing import Any, NamedTuple

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from ...core.phrases import count
from ...core.records.runs import MAIN
from ..analysis import Band, Curve, Evidence, RunEvidence
from ..analysis.per_run import FEW_STEPS, Named, Raced, RunFlips, at_few_steps, run_curves, run_flips
from ..analysis.words.numbers import NOTHING, percent, plain, whole
from .escaping import UNSET, escape

KEPT_TOGETHER = 8  # a group of up to this many rows stays on one page


class Column(NamedTuple):
    title: str
    share: float
    """Of the text's width. Fixed widths wrap any name, and need no second pass of LaTeX."""
    numeric: bool = True


class Table(NamedTuple):
    """All of it is plain text. A group is some rows under a heading, which may be empty."""

    caption: str
    columns: Sequence[Column]
    groups: Sequence[tuple[str, Sequence[Sequence[str]]]]


def tex_file(table: Table, label: str) -> bytes:
    templates = Environment(
        *("<%", "%>", "<<", ">>", "<#", "#>"),  # the usual braces are LaTeX's
        loader=FileSystemLoader(Path(__file__).parent),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters["tex"] = escape
    context = {"label": re.sub(r"[^A-Za-z0-9]+", "-", label), "unset": UNSET, "kept_together": KEPT_TOGETHER}
    return templates.get_template("table.tex.jinja").render(context, table=table).encode("ascii")


def files(evidence: Evidence, findings: Sequence[Mapping[str, Any]]) -> Iterator[tuple[str, bytes]]:
    missing = count(len(evidence.missing), "run")
    left_out = f" Left out: {missing} that failed or did not finish." * bool(evidence.missing)
    for name, table in {
        "findings": _findings(findings),
        "flips": _flips(evidence),
        "curves": _curves(evidence),
    }.items():
        caption = f"{name.capitalize()} of the study {evidence.name}. {table.caption}{left_out}"
        yield f"{name}.tex", tex_file(table._replace(caption=caption), f"{evidence.name}-{name}")


def _significant(value: float | None, digits: int = 3) -> str:
    if value is None:
        return NOTHING
    return (whole(value) if 10**digits - 0.5 <= abs(value) < 1e6 else f"{value:z.{digits}g}").replace("-", "−")


def _findings(findings: Sequence[Mapping[str, Any]]) -> Table:
    def heading(finding: Mapping[str, Any]) -> str:
        why = f" (Undecided: {finding['reason']}. {finding['remedy']})" if "reason" in finding else ""
        return "Primary: " * finding["primary"] + finding["claim"] + why

    def row(finding: Mapping[str, Any]) -> list[str]:
        interval, level = NOTHING, NOTHING
        if finding["interval"]:
            interval = "[{}, {}]".format(*map(_significant, finding["interval"]))
            level = f"{100 * finding['level']:.4g}%"
        estimate = _significant(finding["estimate"])
        return [finding["id"], finding["verdict"], estimate, interval, level, str(finding["seeds"])]

    columns = [Column("Finding", 0.335, False), Column("Verdict", 0.155, False), Column("Estimate", 0.135)]
    columns += [Column("Interval", 0.195), Column("Level", 0.1), Column("Seeds", 0.08)]
    groups = [(heading(each), [row(each)]) for each in findings]
    return Table("Intervals are over seeds. A lead is a share of the step at which the model flips.", columns, groups)


def _experiments(evidence: Evidence) -> list[tuple[str, Evidence]]:
    return [("", evidence), *((f"part {name}: ", part) for name, part in evidence.parts.items())]


def _condition(run: RunEvidence) -> str:
    return run.title() + f", {run.regime}" * (run.regime != MAIN)


def _step(flip: float | None, last: int | None) -> str:
    return whole(flip) if flip is not None else NOTHING if last is None else f">{whole(last)}"


def _race_cells(raced: Raced) -> list[str]:
    race = raced.race
    model = _step(race.model_flip, None if race.model_flipped else race.horizon)
    lead = NOTHING if race.lead is None else percent(race.lead) if raced.counted else f"({percent(race.lead)})"
    return [model, _step(race.signal_flip, race.horizon), lead, race.outcome.value]


def _shows_accuracy(run: RunEvidence, flips: RunFlips, named: Named) -> bool:
    """Whether a race is against the accuracy's own flip, and not a fall, a step of the loss or a coarser reading."""
    signal = run.signals.get(named.name)
    return bool(signal and signal.loss_step is None and flips.races[named].race.model_flip == flips.model_flip)


def _flips(evidence: Evidence) -> Table:
    """A group for each condition and signal, since a page has no room for several signals side by side."""
    groups: dict[str, dict[str, list[list[str]]]] = defaultdict(lambda: defaultdict(list))
    for part, experiment in _experiments(evidence):
        for run, flips in run_flips(experiment).items():
            own, start = groups[part + _condition(run)], [run.id, str(run.seed)]
            for named, raced in flips.races.items():
                own[f": {named.label}"].append([*start, *_race_cells(raced)])
            if not any(_shows_accuracy(run, flips, named) for named in flips.races):
                own[""].append([*start, _step(flips.model_flip, flips.last_step), NOTHING, NOTHING, NOTHING])
    columns = [Column("Run", 0.2, False), Column("Seed", 0.1), Column("Model's flip", 0.18)]
    columns += [Column("Signal's flip", 0.18), Column("Lead", 0.16), Column("Outcome", 0.18)]
    caption = (
        "A flip is the step at which a curve crosses its bar to stay, and >N means none by step N. The lead is how "
        "much earlier the signal flipped; one in parentheses does not enter an estimate. Where only the signal "
        "flipped, the outcome is pending if the model was still improving, and else a false alarm."
    )
    listed = [(where + label, own[label]) for where, own in groups.items() for label in sorted(own, key=bool)]
    return Table(caption, columns, listed)


def _band_cells(band: Band, steps: Sequence[int]) -> list[str]:
    usual = 0.05 <= max((abs(mean) for mean in band.mean if not isnan(mean)), default=1) < 100
    form = plain if usual else lambda value: _significant(value, 2)
    halves = [band.half_width] * len(band.steps) if isinstance(band.half_width, float) else band.half_width
    cells = {
        step: form(mean) + ("" if isnan(half) else f" ±{form(half)}")
        for step, mean, half in zip(band.steps, band.mean, halves, strict=True)
        if not isnan(mean)
    }
    return [cells.get(step, NOTHING) for step in steps]


def _curves(evidence: Evidence) -> Table:
    conditions: dict[str, dict[RunEvidence, dict[Named, Curve]]] = defaultdict(dict)
    for part, experiment in _experiments(evidence):
        for run, curves in run_curves(experiment).items():
            if curves:
                conditions[part + _condition(run)][run] = curves
    groups = []
    for where, runs in conditions.items():
        steps, bands = at_few_steps(runs)
        rows = [["step", *map(whole, steps)]]
        rows += [[named.label, *_band_cells(band, list(steps))] for named, band in bands.items()]
        seeds = count(len({run.seed for run in runs}), "seed")
        groups.append((f"{where} ({seeds})", [row + [""] * (FEW_STEPS - len(steps)) for row in rows]))
    columns = [Column("Measure", 0.25, False), *(Column("", 0.75 / FEW_STEPS) for _ in range(FEW_STEPS))]
    columns[1], columns[-1] = columns[1]._replace(title="First"), columns[-1]._replace(title="Last")
    caption = (
        "Means over seeds ± the half-width of their 95% intervals, at steps that all of a condition's runs reached. "
        "A margin is given as the share of held-out examples on which it is positive."
    )
    return Table(caption, columns, groups)
