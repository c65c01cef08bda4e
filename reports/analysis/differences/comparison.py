"""Two studies set against each other: overall, and in each condition that both have."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ....core.phrases import count, listed
from .. import Evidence, RunEvidence
from ..words.numbers import span
from .cases import Case, Conditions, accuracy_cases, every_lead, flip_cases, lead_cases
from .contrasts import Contrast, lead_contrast, mean_contrast
from .units import from_log

OVERALL, FLIP, ACCURACY, LEAD = "overall", "flip step", "final accuracy", "lead/"


@dataclass(frozen=True)
class Side:
    """A study, with its runs in the conditions that the other has too."""

    evidence: Evidence
    runs: Conditions

    def curve_of(self, run: RunEvidence) -> tuple[str, bytes]:
        return run.id, self.evidence.accuracy(run).values.tobytes()


class Comparison:
    """`rows` are of b against a. `warnings` say why they may not be what was wanted, and `notes` how to read them."""

    def __init__(self, a: Side, b: Side) -> None:
        self._sides = a, b
        self.warnings: list[str] = []
        self.notes: list[str] = []
        self._check_runs()
        self.rows = [*self._rows(FLIP, mean_contrast, [flip_cases(each.evidence, each.runs) for each in (a, b)])]
        self.rows += self._rows(ACCURACY, mean_contrast, [accuracy_cases(each.evidence, each.runs) for each in (a, b)])
        for name, cases in self._leads():
            self.rows += self._rows(LEAD + name, lead_contrast, cases)

    def _check_runs(self) -> None:
        # The curves too, since runs of one id can differ: by their machine, or by having been trained elsewhere.
        first, second = ({each.curve_of(run) for run in each.runs} for each in self._sides)
        if first == second:
            self.warnings.append("The runs compared are the same runs in both folders, so they cannot differ.")
        elif shared := len(first & second):
            self.warnings.append(f"The folders have {count(shared, 'run')} in common, which makes them look alike.")
        ends = [span(int(each.evidence.accuracy(run).steps[-1]) for run in each.runs) for each in self._sides]
        if ends[0] != ends[1]:
            self.notes.append(f"The final accuracy is at step {ends[0]} in a, and at step {ends[1]} in b.")

    def _leads(self) -> Iterator[tuple[str, list[list[Case]]]]:
        """Of the signals that either study named as primary."""
        raced = [every_lead(each.evidence) for each in self._sides]
        named = dict.fromkeys(name for each in self._sides for name in each.evidence.primary)
        lacking = [name for name in named if not all(name in own for own in raced)]
        if len(lacking) == len(named):
            self.warnings.append("The two share no primary signal that has a lead, so no lead is compared.")
        elif lacking:
            self.notes.append(f"Left out, for want of a lead in both: {listed(lacking)}.")
        for name in (name for name in named if name not in lacking):
            pairs = [(side, own[name]) for side, own in zip(self._sides, raced, strict=True)]
            if why := next((lead.void_because for _, lead in pairs if lead.void_because), None):
                self.notes.append(f"The lead of {name} is left out, because {why}.")
            else:
                yield name, [lead_cases(side.evidence, lead, side.runs) for side, lead in pairs]

    def _rows(
        self, measure: str, contrast: Callable[..., Contrast], cases: Sequence[list[Case]]
    ) -> Iterator[dict[str, Any]]:
        groups: dict[str, Sequence[list[Case]]] = {label: ([], []) for label in self._sides[0].runs.values() if label}
        for side, own in enumerate(cases):
            for case in (case for case in own if case.condition):
                groups[case.condition][side].append(case)
        for label, (first, second) in {OVERALL: cases, **groups}.items():
            seeds = [{case.seed for case in own} for own in (first, second)]
            paired = seeds[0] == seeds[1]
            found = contrast(first, second, paired=paired)
            row = {"measure": measure, "condition": label, **_numbers(found, logs=measure == FLIP), "paired": paired}
            row |= {
                "seeds_a": len(seeds[0]),
                "seeds_b": len(seeds[1]),
                "runs_a": found.runs[0],
                "runs_b": found.runs[1],
            }
            censored = np.subtract(found.runs, found.seen)
            yield row | {"censored_a": censored[0], "censored_b": censored[1], "note": _note(found)}


def _numbers(found: Contrast, *, logs: bool) -> dict[str, float]:
    """A flip's difference is relative, so that zero means no difference in every row."""
    levels, change = found.levels, (np.nan if found.difference.mean is None else found.difference.mean, *found.limits)
    numbers = [*map(from_log, levels), *(from_log(each) - 1 for each in change)] if logs else [*levels, *change]
    return dict(zip(("a", "b", "difference", "low", "high"), numbers, strict=True))


def _note(found: Contrast) -> str:
    if not all(found.runs):
        return "could not be timed"
    estimated, bounded = found.difference.mean is not None, np.isinf(found.limits).any()
    notes = {
        "only a bound" if bounded else "too few flips": not estimated,
        "one seed gives no interval": estimated and found.difference.interval is None,
        "checkpoints too far apart": found.coarse,
        f"leaves out {count(found.left_out, 'condition')}": found.left_out and np.isfinite(found.levels).any(),
    }
    return "; ".join(note for note, applies in notes.items() if applies)
