"""One group of runs set against another, within the conditions that both have. A missing flip is censored."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..estimates import Estimate
from ..forecasting.censored import fit_censored
from ..statistics import over_seeds
from .cases import Case
from .jackknife import jackknife

FEWEST_FLIPS = 2  # seeds on each side, so that the estimate survives leaving one out
NO_LEVELS = np.full(2, np.nan)


@dataclass(frozen=True)
class Contrast:
    """The second group against the first. Each pair has the first's and then the second's."""

    difference: Estimate
    levels: tuple[float, float]
    """NaN where a group has none."""
    seen: tuple[int, int]
    runs: tuple[int, int]
    capped: Estimate | None = None
    """Where too few runs flip for a difference: one that lies between the true one and zero."""
    left_out: int = 0
    """Conditions that both groups have, and that say nothing."""
    coarse: bool = False

    @property
    def limits(self) -> tuple[float, float]:
        """The interval, or else a bound with an infinite end. NaN where nothing is known."""
        if self.capped is None:
            return self.difference.interval or (np.nan, np.nan)
        low, high = self.capped.interval or (0, 0)
        return (low, np.inf) if low > 0 else (-np.inf, high) if high < 0 else (np.nan, np.nan)


@dataclass(frozen=True)
class _Table:
    """The cases of both groups, as columns."""

    seeds: np.ndarray
    conditions: np.ndarray
    second: np.ndarray
    values: np.ndarray
    seen: np.ndarray

    @classmethod
    def of(cls, groups: Sequence[Sequence[Case]]) -> "_Table":
        rows = [(c.seed, c.condition, bool(side), c.values, c.seen) for side, own in enumerate(groups) for c in own]
        seeds, conditions, *rest = map(np.array, zip(*rows, strict=True))
        return cls(seeds, np.unique(conditions, return_inverse=True)[1], *rest)

    def levels(self, kept: np.ndarray, column: int = 0) -> np.ndarray:
        """Each group's mean over the conditions, from a censored regression on the group and the condition."""
        seen = kept & self.seen[:, column]
        if not set(self.conditions[seen & self.second]) & set(self.conditions[seen & ~self.second]):
            return NO_LEVELS
        # A condition without a flip has its maximum likelihood at infinity, where it says nothing of the groups.
        kept = kept & np.isin(self.conditions, self.conditions[seen])
        others = self.conditions[kept, None] == np.unique(self.conditions[kept])[1:]
        features = np.column_stack([self.second[kept], others]).astype(float)
        fit = fit_censored(features, np.exp(self.values[kept, column]), seen[kept])
        return fit.intercept + fit.weights[1:].sum() / len(fit.weights) + np.array([0, fit.weights[0]])

    def leads(self, kept: np.ndarray) -> np.ndarray:
        """The mean log of a ratio is the difference of two mean logs, so each flip can be censored on its own.

        Conditions are fitted apart. Together, the two fits would weigh them differently, and that passes for a lead.
        """
        each = (kept & (self.conditions == condition) for condition in np.unique(self.conditions))
        return -np.expm1(np.mean([self.levels(own, 0) - self.levels(own, 1) for own in each], axis=0))

    def capped(self) -> "_Table":
        """No flip counts as later than the earliest end of a run without one, in either group."""
        ends = np.full(self.conditions.max() + 1, np.inf)
        np.minimum.at(ends, self.conditions, np.where(self.seen[:, 0], np.inf, self.values[:, 0]))
        return replace(self, values=np.minimum(self.values, ends[self.conditions, None]), seen=np.ones_like(self.seen))

    def difference(self, levels: Callable[[np.ndarray], np.ndarray], paired: bool) -> Estimate:
        # Rounded, so that equal groups differ by exactly nothing.
        return jackknife(
            lambda kept: round(float(np.diff(levels(kept))[0]), 12), self.seeds, self.second, paired=paired
        )


Groups = list[list[Case]]


def _within(groups: Sequence[Sequence[Case]], conditions: set[str]) -> Groups:
    return [[case for case in own if case.condition in conditions] for own in groups]


def _conditions(groups: Sequence[Sequence[Case]]) -> set[str]:
    """Those that both have."""
    return set.intersection(*({case.condition for case in own} for own in groups))


def _measured(groups: Groups, used: set[str], paired: bool, levels: Callable[..., np.ndarray]) -> Contrast:
    """The counts cover every run, and the estimate those in the `used` conditions."""
    first, second = (sum(all(case.seen) for case in own) for own in groups)
    counts = (first, second), (len(groups[0]), len(groups[1]))
    blank = Contrast(over_seeds([]), (np.nan, np.nan), *counts, left_out=len(_conditions(groups) - used))
    if not used:
        return blank
    table = _Table.of(_within(groups, used))
    if (difference := table.difference(lambda kept: levels(table, kept), paired)).mean is None:
        return blank
    return replace(blank, difference=difference, levels=tuple(levels(table, np.ones_like(table.second)).tolist()))


def mean_contrast(first: Sequence[Case], second: Sequence[Case], *, paired: bool = True) -> Contrast:
    """In the mean value, which for flips is the log of how many times as late."""
    groups = _within([first, second], _conditions([first, second]))
    used = {case.condition for own in groups for case in own if case.seen[0]}
    found = _measured(groups, used, paired, _Table.levels)
    if found.difference.mean is not None or not used:
        return found
    groups = _within(groups, used)
    capped = _Table.of(groups).capped()
    own, other = (np.mean([case.values[0] if case.seen[0] else np.nan for case in each]) for each in groups)
    return replace(found, levels=(float(own), float(other)), capped=capped.difference(capped.levels, paired))


def _timed_conditions(cases: Sequence[Case]) -> set[str]:
    seeds = defaultdict(set)
    for case in (case for case in cases if all(case.seen)):
        seeds[case.condition].add(case.seed)
    fewest = min(FEWEST_FLIPS, len({case.seed for case in cases}))
    return {condition for condition, own in seeds.items() if len(own) >= fewest}


def lead_contrast(first: Sequence[Case], second: Sequence[Case], *, paired: bool = True) -> Contrast:
    """In the lead, as a share of the time to the flip. Coarse conditions count only where there are no others."""
    groups = _within([first, second], _conditions([first, second]))
    timed = _timed_conditions(groups[0]) & _timed_conditions(groups[1])
    fine = timed - {case.condition for own in groups for case in own if case.coarse}
    return replace(_measured(groups, fine or timed, paired, _Table.leads), coarse=bool(timed and not fine))
