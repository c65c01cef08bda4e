"""What each swept setting does to the flip step, and to each primary signal's lead."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import isfinite, log
from typing import Any

from ....core.phrases import count
from .. import Analysis, Estimate, Finding, Reason, Verdict
from ..estimates import FEWEST_SEEDS
from ..evidence import describe
from ..races.precedence import SMALLEST_LEAD, Lead
from ..statistics import seeds_to_clear
from ..verdicts import bound_to_clear, reaches
from ..words.numbers import Cell, TableRow, percent, with_interval
from .cases import Conditions, every_lead, flip_cases, lead_cases
from .contrasts import FEWEST_FLIPS, Contrast, lead_contrast, mean_contrast
from .units import bound_words, from_log, points, ratio, times

SMALLEST_SHIFT = log(1.1)  # of the flip step


@dataclass(frozen=True)
class Change:
    """A swept key's value, in place of its reference value."""

    key: str
    value: Any
    reference: Any
    runs: tuple[Conditions, Conditions]
    """At the reference, and at the value."""

    @property
    def label(self) -> str:
        return describe({self.key: self.value})

    def __str__(self) -> str:
        return f"{self.label} in place of {self.reference}"


@dataclass(frozen=True)
class Effect:
    change: Change
    finding: Finding
    bound: tuple[str, float] | None = None
    """Where there is no estimate: "at least" or "at most", and how many times as late."""


def _size(estimate: Estimate) -> Estimate:
    """Turned so that its mean is positive. Its interval is symmetric, so one test then covers both directions."""
    if (estimate.mean or 0) >= 0:
        return estimate
    interval = estimate.interval and (-estimate.interval[1], -estimate.interval[0])
    return replace(estimate, mean=-(estimate.mean or 0), interval=interval)


def _judged(name: str, claim: str, change: Change, found: Contrast, smallest: float) -> Finding:
    """All but its summary."""
    size = _size(found.capped or found.difference)
    verdict, bounds = reaches(size, smallest), bound_to_clear(size, smallest)
    obstacle = None
    if found.coarse:
        verdict, obstacle = Verdict.INCONCLUSIVE, Reason.COARSE_CHECKPOINTS
    elif not all(found.runs):
        obstacle = Reason.NOT_MEASURED
    elif found.difference.mean is None and verdict is not Verdict.SUPPORTED:
        # A small bound refutes nothing. More seeds help a large one.
        is_large = size.seeds < FEWEST_SEEDS and (size.mean or 0) >= smallest
        verdict, obstacle = Verdict.INCONCLUSIVE, Reason.FEW_SEEDS if is_large else Reason.NO_FLIP
    details = {"key": change.key, "value": change.value, "reference": change.reference}
    details |= {"flipped": found.seen[1], "runs": found.runs[1]}
    details |= {"reference_flipped": found.seen[0], "reference_runs": found.runs[0]}
    needed = seeds_to_clear(size, bounds)
    named = f"effect/{name}/{change.label}", f"With {change}, {claim} by a tenth or more."
    return Finding(*named, verdict, found.difference, "", details, obstacle=obstacle, seeds_needed=needed)


def _tally(what: str, change: Change, found: Contrast, why: str) -> str:
    text = f" {what} flipped in {found.seen[1]} of {count(found.runs[1], 'run')}, "
    text += f"against {found.seen[0]} of {found.runs[0]}."
    if found.seen != found.runs and found.difference.mean is not None:
        text += " The others count as censored."
    if found.left_out and (found.capped or found.difference).mean is not None:
        text += f" It leaves out {count(found.left_out, 'condition')} {why}."
    if unusable := sum(map(len, change.runs)) - sum(found.runs):
        text += f" {count(unusable, 'run')} could not be timed, or had no counterpart."
    return text


def _slight(finding: Finding, found: Contrast) -> str:
    is_slight = finding.verdict is Verdict.REFUTED and _size(found.difference).above(0)
    return " That is a difference, but of less than a tenth." * is_slight


class Effects(Analysis):
    """Each value against a reference value, with the other swept keys held equal."""

    def __post_init__(self) -> None:
        self.changes = list(self._changes())
        self.leads = [lead for lead in every_lead(self.evidence).values() if lead.primary] if self.changes else []
        self.on_flip = [self._on_flip(change) for change in self.changes]
        self.on_lead = {lead.signal.name: [self._on_lead(each, lead) for each in self.changes] for lead in self.leads}

    def _changes(self) -> Iterator[Change]:
        """The reference is the most training data, or else the first value of the sweep."""
        for key in self.first.point:
            groups = self.split(*(other for other in self.first.point if other != key))
            values = [each.first.point[key] for each in groups]
            runs = [{run: describe(run.point, key) for run in each.runs} for each in groups]
            base = values.index(max(values)) if key == self.evidence.amount else 0
            for place in (place for place in range(len(values)) if place != base):
                yield Change(key, values[place], values[base], (runs[base], runs[place]))

    def _on_flip(self, change: Change) -> Effect:
        found = mean_contrast(*(flip_cases(self.evidence, runs) for runs in change.runs))
        finding = _judged("flip", "the flip step moves", change, found, SMALLEST_SHIFT)
        estimate, bound = ratio(found.capped or found.difference), bound_words(found)
        if found.difference.mean is not None:
            text = f"the model flips {with_interval(estimate, times, ' times as late')}: "
            text += "at step {1:,.0f} against {0:,.0f}.".format(*map(from_log, found.levels)) + _slight(finding, found)
        else:
            estimate, text = replace(estimate, mean=None, interval=None), "too few runs flip for an estimate."
        if bound:
            text += f" The flip is {bound[0]} {times(bound[1])} times as late, with 95% confidence."
        summary = f"With {change}, {text}{_tally('The model', change, found, 'in which no run flipped')}"
        details = (
            finding.details | {"unit": "times as late"} | ({bound[0].replace(" ", "_"): bound[1]} if bound else {})
        )
        finding = self.add(replace(finding, estimate=estimate, summary=summary, details=details, bounds=(1.0,)))
        side = bound[0] if bound else None
        row: TableRow = {"times as late": Cell(estimate, times)}
        row |= {name: Cell(bound[1] if bound and name == side else None, times) for name in ("at least", "at most")}
        self._tabulate("flip", change, found, row | {"verdict": finding.verdict})
        return Effect(change, finding, bound)

    def _on_lead(self, change: Change, lead: Lead) -> Effect:
        found = lead_contrast(*(lead_cases(self.evidence, lead, runs) for runs in change.runs))
        name, label = f"lead/{lead.signal.name}", lead.signal.label
        if lead.void_because:
            found = replace(found, difference=replace(found.difference, per_seed={}, mean=None, interval=None))
        finding = _judged(name, f"the lead of the {label} changes", change, found, SMALLEST_LEAD)
        if lead.void_because:
            finding = replace(finding, verdict=Verdict.VOID)
            text = f"there is no lead to compare, because {lead.void_because}."
        elif found.difference.mean is None:
            text = f"there is no lead to compare: that needs both flips in {FEWEST_FLIPS} seeds on each side."
        else:
            text = f"the lead of the {label} changes by {with_interval(found.difference, points, ' points')}: "
            text += "{1} against {0}.".format(*map(percent, found.levels)) + _slight(finding, found)
            text += " The checkpoints around the flip are too far apart for a verdict." * found.coarse
        why = "with too few flips, or with checkpoints too far apart"
        summary = f"With {change}, {text}{_tally('Both the signal and the model', change, found, why)}"
        details = finding.details | {"unit": "share of the time to the flip"}
        finding = self.add(replace(finding, summary=summary, details=details))
        shown = [level if isfinite(level) and not lead.void_because else None for level in found.levels]
        row: TableRow = {"lead": Cell(shown[1], percent), "reference's lead": Cell(shown[0], percent)}
        row |= {"change, in points": Cell(found.difference, points), "verdict": finding.verdict}
        self._tabulate(name, change, found, row)
        return Effect(change, finding)

    def _tabulate(self, table: str, change: Change, found: Contrast, row: TableRow) -> None:
        flipped = f"{found.seen[1]} of {found.runs[1]}, against {found.seen[0]} of {found.runs[0]}"
        self.tabulate(table, {"setting": change.label, "reference": str(change.reference), "flipped": flipped} | row)
