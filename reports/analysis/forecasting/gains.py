"""What the internals add to the best forecaster that lacks them, and the backtest's tables."""

from collections.abc import Sequence
from dataclasses import replace
from math import ceil
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ....core.phrases import listed
from .. import Band, Estimate, Evidence, Finding, Reason, Verdict
from ..forks.limit import limit
from ..statistics import over_seeds
from ..verdicts import bound_to_clear, reaches
from ..words.numbers import Cell, TableRow, percent, plain, with_interval
from .backtest import Backtest, LeftOut, Trial, only_the_quick
from .cohort import FEWEST_FLIPS, FEWEST_RUNS, FEWEST_SEEDS, enough, past_runs
from .curves import InformationSet
from .information import SMALLEST_ERROR_CUT

LEAST_INCLUSION, MOST_MEASURES = 0.2, 3  # of those that are named at a landmark
SOURCES = {
    InformationSet.TIME: "the other runs' flips",
    InformationSet.SETTINGS: "the settings",
    InformationSet.TRAINING: "the training curves",
    InformationSet.OUTPUTS: "the outputs",
}


class Question(NamedTuple):
    name: str
    claim: str
    subject: str


QUESTIONS = {
    InformationSet.INTERNALS: Question(
        "internals", "The internals improve the best forecast of a run's flip that lacks them", "The internals"
    ),
    InformationSet.UNLABELLED: Question(
        "unlabelled",
        "Without held-out labels or hidden variables, the internals improve the best forecast of a run's flip",
        "The unlabelled internals",
    ),
}


def best_without(backtest: Backtest, step: int, information: InformationSet) -> Trial:
    """Chosen with hindsight, which can only count against the internals. A tie goes to the smaller set."""
    rivals = (backtest.trial(step, each) for each in SOURCES if information.includes(each))
    return min(rivals, key=lambda trial: trial.error)


def error_removed(without: Sequence[Trial], with_: Sequence[Trial]) -> Estimate:
    """One minus the ratio of their summed errors. A seed's value is its pull on that ratio, by the delta method."""
    seeds = np.concatenate([trial.cohort.seeds[trial.scored] for trial in without])
    before, after = (
        pd.Series(np.concatenate([t.errors for t in each])).groupby(seeds).sum() for each in (without, with_)
    )
    scale = max(before.mean(), 1e-9)
    ratio = after.mean() / scale if before.any() else 1.0
    return over_seeds(1 - ratio - (after - ratio * before) / scale)


def _pooled(trials: Sequence[Trial], score: str) -> float:
    """Over landmarks, each weighted by its runs."""
    known = [(value, int(trial.scored.sum())) for trial in trials if not np.isnan(value := getattr(trial, score))]
    return sum(value * size for value, size in known) / sum(size for _, size in known) if known else np.nan


def gain(backtest: Backtest, information: InformationSet, steps: Sequence[int]) -> Finding:
    """The finding on these landmarks together."""
    question, pooled = QUESTIONS[information], len(steps) == len(backtest.cohorts)
    name, claim = f"backtest/{question.name}", f"{question.claim}."
    without = [best_without(backtest, step, information) for step in steps]
    sources, before = listed(dict.fromkeys(SOURCES[trial.information] for trial in without)), _pooled(without, "error")
    summary = f"At step{'s' * (len(steps) > 1)} {listed(f'{step:,}' for step in steps)}, the best forecast without "
    summary += f"internals, from {sources}, is off by {percent(before)} of a run's flip step. "
    details: dict[str, Any] = {"landmarks": list(steps), "error_without": before}
    details["best_without"] = [trial.information.value for trial in without]
    if not pooled:
        name, claim = f"{name}/{steps[0]}", f"{question.claim}, at step {steps[0]:,}."
    if information not in backtest.sets:
        summary += "No curve of the internals was measured by then."
        return Finding(name, claim, Verdict.INCONCLUSIVE, over_seeds([]), summary, details)
    own = [backtest.trial(step, information) for step in steps]
    cut, after, coverage = error_removed(without, own), _pooled(own, "error"), _pooled(own, "coverage")
    summary += f"{question.subject} make that {percent(after)}: they remove "
    summary += f"{with_interval(cut, percent, ' of the error')}, and {percent(SMALLEST_ERROR_CUT)} would count. "
    summary += f"Their 90% intervals held {percent(coverage)} of the flips."
    details |= {"error_with": after, "coverage": coverage}
    verdict, bounds = reaches(cut, SMALLEST_ERROR_CUT), bound_to_clear(cut, SMALLEST_ERROR_CUT)
    return Finding(name, claim, verdict, cut, summary, details, bounds=bounds)


def _undecided(backtest: Backtest) -> Finding:
    past, question = past_runs(backtest.evidence, 0), QUESTIONS[InformationSet.INTERNALS]
    # More seeds help only by the share of their runs that are waiting at the first landmark, and that flip after it.
    waiting = [run for run in past if run.waiting(min(backtest.landmarks, default=0))]
    flips, seeds = [run.seed for run in waiting if run.flipped], len({run.seed for run in past})
    shares = len(waiting) / FEWEST_RUNS, len(flips) / FEWEST_FLIPS, len(set(flips)) / FEWEST_SEEDS
    needed = ceil(round(seeds / min(shares), 6)) if flips else FEWEST_RUNS
    obstacle = Reason.FEW_RUNS if not past or (flips and not enough(past)) else Reason.LATE_LANDMARKS
    if only_the_quick(backtest.evidence):
        obstacle = Reason.UNDER_WAY
    elif past and not any(run.flipped for run in past):
        obstacle = Reason.NO_FLIP
    blank = Finding("backtest/internals", f"{question.claim}.", Verdict.INCONCLUSIVE, over_seeds([]), "")
    return replace(blank, summary=str(backtest.shortfall), obstacle=obstacle, seeds_needed=needed)


class Outcomes(NamedTuple):
    """One trial's forecasts beside what happened. Steps past the end of training are drawn at its end."""

    information: str
    step: int
    times: np.ndarray
    flipped: np.ndarray
    median: np.ndarray
    low: np.ndarray
    high: np.ndarray


class Gains:
    """Of one experiment: a study's main one, or the `part` of that name."""

    def __init__(self, evidence: Evidence, part: str | None = None) -> None:
        self.evidence, self.part, self.backtest = evidence, part, Backtest(evidence)
        backtest, self.steps = self.backtest, list(self.backtest.cohorts)
        self.limits = {step: limit(evidence, step, evidence.forecast.get("loss_step")) for step in self.steps}
        asked = [each for each in QUESTIONS if each in backtest.sets or each is InformationSet.INTERNALS]
        pooled = [gain(backtest, each, self.steps) for each in asked] if self.steps else [_undecided(backtest)]
        apart = {step: gain(backtest, InformationSet.INTERNALS, [step]) for step in self.steps}
        self._apart = {step: self._placed(each, self._facts(step)) for step, each in apart.items()}
        self.shown = [self._placed(each, {}) for each in pooled]
        if len(self.steps) == 1:
            self.shown[0] = self._apart[self.steps[0]]
        self.findings = [*self.shown, *(self._apart.values() if len(self.steps) > 1 else ())]

    def _placed(self, finding: Finding, details: dict[str, Any]) -> Finding:
        name = f"{self.part}/{finding.id}" if self.part else finding.id
        claim = f"In {self.part}, {finding.claim[0].lower()}{finding.claim[1:]}" if self.part else finding.claim
        headline = bool(self.evidence.forecast) and finding.id == "backtest/internals"
        return replace(finding, id=name, claim=claim, headline=headline, details=finding.details | details)

    def _facts(self, step: int) -> dict[str, Any]:
        errors = {each.value: self.backtest.trial(step, each).error for each in self.backtest.sets}
        return {"errors": errors, "limit": self.limits[step].mean, "measures": self._measures(step)}

    def _measures(self, step: int) -> dict[str, float]:
        used = self.backtest.trial(step, self.backtest.sets[-1]).inclusion
        surest = sorted(used, key=used.__getitem__, reverse=True)[:MOST_MEASURES]
        return {str(measure): used[measure] for measure in surest if used[measure] >= LEAST_INCLUSION}

    def errors(self) -> list[TableRow]:
        """A row for each landmark."""
        rows = []
        for step, finding in self._apart.items():
            row: TableRow = {"landmark": step, "runs": len(self.backtest.cohorts[step].past)}
            row |= {name: Cell(error, percent) for name, error in finding.details["errors"].items()}
            row |= {"limit": Cell(self.limits[step].mean, percent)} if self.limits[step].seeds else {}
            if finding.estimate.seeds:
                row |= {"error removed": Cell(finding.estimate, percent), "verdict": finding.verdict.value}
            rows.append(row)
        return rows

    def measures(self) -> list[TableRow]:
        found = ((step, *each) for step in self.steps for each in self._measures(step).items())
        return [{"landmark": step, "measure": name, "weight": Cell(weight)} for step, name, weight in found]

    def scores(self, pooled: bool) -> list[TableRow]:
        """A row for each way of leaving runs out and each information set, at each landmark or over them all."""
        rows = []
        for way in LeftOut:
            steps = self.backtest.steps(way)
            for group in [steps] * bool(steps) if pooled else [[step] for step in steps]:
                for information in self.backtest.sets:
                    trials = [self.backtest.trial(step, information, way) for step in group]
                    row: TableRow = {} if pooled else {"landmark": group[0]}
                    row |= {"left out": way.value, "information": information.value}
                    row["error"] = Cell(_pooled(trials, "error"), percent)
                    row["Brier score"] = Cell(_pooled(trials, "brier"), lambda value: plain(value, 3))
                    rows.append(row | {name: Cell(_pooled(trials, name), percent) for name in ("coverage", "width")})
        return rows

    def course(self, information: InformationSet | None) -> Band:
        """The error in percent against the landmark, of an information set or else of the limit."""
        if information is None:
            known = {step: each.mean for step, each in self.limits.items() if each.mean is not None}
            return Band(np.array([*known]), 100 * np.array([*known.values()]))
        trials = [self.backtest.trial(step, information) for step in self.steps]
        return Band(np.array(self.steps), 100 * np.array([trial.error for trial in trials]))

    def outcomes(self) -> list[Outcomes]:
        """Without the internals and with them, at the landmark nearest to half the median flip."""
        first = self.backtest.cohorts[self.steps[0]]
        half = np.median(first.times[first.flipped]) / 2
        step = min(self.steps, key=lambda each: abs(each - half))
        trials = [best_without(self.backtest, step, InformationSet.INTERNALS)]
        trials += [self.backtest.trial(step, each) for each in self.backtest.sets if each is InformationSet.INTERNALS]
        cohort = trials[0].cohort
        steps = ([each.clip(max=trial.end) for each in trial.predictions[1:4]] for trial in trials)
        return [
            Outcomes(trial.information.value, step, cohort.times, cohort.flipped, *own)
            for trial, own in zip(trials, steps, strict=True)
        ]


def gains_of(evidence: Evidence) -> list[Gains]:
    """Of each experiment that has a table `[forecast]`, and of any other that has the runs for it.

    In a study without any such table, the parts are no further transitions, and are left out.
    """
    asked, found = any(each.forecast for each in evidence.experiments), []
    for part, own in [(None, evidence), *(evidence.parts.items() if asked else ())]:
        may_have_one = len(own.main) >= FEWEST_RUNS and not own.by_loss and not any(run.stages for run in own.main)
        if own.main and (own.forecast or may_have_one) and ((gains := Gains(own, part)).steps or own.forecast):
            found.append(gains)
    return found
