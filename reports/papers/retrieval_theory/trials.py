"""A claim made of several trials, all of which must hold, and the settings in which they are made."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from math import isclose, isnan
from typing import Any

from .evidence import Evidence, RunEvidence, describe
from .statistics import WORST_FIRST, Estimate, bonferroni, exceeds, over_seeds, stays_under
from .words.numbers import with_interval

CAPACITY = ("model.d_model", "model.n_layers", "model.d_mlp", "model.d_hidden", "model.channels")


@dataclass(frozen=True)
class Setting:
    """The runs of one experiment that differ only in seed, capacity and the amount of data."""

    label: str
    evidence: Evidence
    runs: Sequence[RunEvidence]

    @property
    def capacities(self) -> list[str]:
        return _capacities(self.evidence)

    def largest(self) -> Setting:
        """The largest model with the most data: chosen by its place in the sweep, never by its result."""
        runs = self.runs
        for key in filter(None, (self.evidence.amount, *self.capacities)):
            most = max(run.point[key] for run in runs)
            runs = [run for run in runs if run.point[key] == most]
        return replace(self, runs=runs)

    def per_run(self, value: Callable[[RunEvidence], float]) -> Estimate:
        return over_seeds((run.seed, found) for run in self.runs if not isnan(found := value(run)))

    def per_seed(self, value: Callable[[list[RunEvidence]], float]) -> Estimate:
        by_seed = defaultdict(list)
        for run in self.runs:
            by_seed[run.seed].append(run)
        return over_seeds((seed, found) for seed, runs in by_seed.items() if not isnan(found := value(runs)))


def _capacities(evidence: Evidence) -> list[str]:
    """The swept keys that set the model's size. One that is ever "auto" has no order."""
    return [key for key in CAPACITY if all(isinstance(run.point.get(key), int) for run in evidence.main)]


def settings(evidence: Evidence) -> list[Setting]:
    """Of the main experiment and of every part."""
    found = []
    for experiment in evidence.experiments:
        groups, within = defaultdict(list), (experiment.amount, *_capacities(experiment))
        for run in experiment.main:
            kind = describe({key: value for key, value in run.point.items() if key not in within})
            part = "" if experiment is evidence else experiment.name
            groups[": ".join(filter(None, (part, kind))) or run.task["name"]].append(run)
        found += [Setting(label, experiment, runs) for label, runs in groups.items()]
    return found


@dataclass(frozen=True)
class Trial:
    """One measure in one setting, which must end above `bound`, or else at most there."""

    measure: str
    where: str
    estimate: Estimate
    bound: float
    at_most: bool = False
    exact: bool = False
    """A count and no sample, so that one case decides."""
    decided: str | None = None
    """The verdict, where another analysis has the say."""
    untried: Sequence[str] = ()
    """The other settings, in which this measure could not be taken."""

    def at_level(self, level: float) -> Trial:
        own = self.exact or self.decided
        return self if own else replace(self, estimate=over_seeds(self.estimate.per_seed.items(), level))

    @property
    def verdict(self) -> str:
        if self.decided or not self.estimate.seeds:
            return self.decided or "inconclusive"
        if self.exact:
            holds = all((value <= self.bound) == self.at_most for value in self.estimate.per_seed.values())
            return "supported" if holds else "refuted"
        if all(isclose(value, self.bound) for value in self.estimate.per_seed.values()):
            return "inconclusive"  # seeds that tie on a coarse measure have no spread, and that is no certainty
        return (stays_under if self.at_most else exceeds)(self.estimate, self.bound)

    @property
    def room(self) -> float:
        """How far its mean is on the right side of the bound."""
        return (self.bound - (self.estimate.mean or 0)) * (1 if self.at_most else -1)

    @property
    def words(self) -> str:
        where, needs = f" ({self.where})" * bool(self.where), "at most" if self.at_most else "over"
        counted = self.exact and self.estimate.mean is not None
        found = f"{self.estimate.mean:.3g}, exactly" if counted else with_interval(self.estimate)
        return f"{self.measure}{where}: {found}; it needs {needs} {self.bound:g}."


def trials(measure: str, estimates: Mapping[str, Estimate], bound: float, **kind: bool) -> list[Trial]:
    """One for each setting that could be measured. If none could, an empty one keeps the claim undecided."""
    measured = {where: each for where, each in estimates.items() if each.seeds} or {"": over_seeds([])}
    rest: dict[str, Any] = {"untried": [where for where in estimates if where not in measured], **kind}
    return [Trial(measure, where, each, bound, **rest) for where, each in measured.items()]


def all_of(made: Iterable[Trial]) -> tuple[str, Trial, list[Trial]]:
    """The verdict on "every one holds", the trial that decides it, and all of them as they were judged.

    Finding one failure among many costs a Bonferroni correction. Support needs none, since every trial must pass.
    """
    judged = list(made)
    level = bonferroni(len(judged))
    judged = [trial if trial.verdict == "supported" else trial.at_level(level) for trial in judged]
    deciding = min(judged, key=lambda trial: (WORST_FIRST.index(trial.verdict), trial.exact, trial.room))
    return deciding.verdict, deciding, judged
