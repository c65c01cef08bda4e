"""Forgetting is a flip downward. Does an old subtask's margin fall before its accuracy does?"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ....core.phrases import count
from ..behaviour.subtasks import HELDOUT, Scores
from ..evidence import Curve, Evidence, RunEvidence, Signal, Stage
from ..findings import Finding
from ..statistics import LEVEL, bonferroni
from ..words.numbers import percent_for, span, with_interval
from .flips import Race, flip_step, still_climbing
from .precedence import Lead


def within_stage(curve: Curve, stage: Stage) -> Curve:
    """With its steps counted from the stage's start."""
    kept = (curve.steps >= stage.start) & (curve.steps <= stage.start + stage.steps)
    return Curve(curve.steps[kept] - stage.start, curve.values[kept])


@dataclass(frozen=True)
class Fall:
    """A race for each run, later stage and old subtask that starts the stage with both curves above its bar."""

    lead: Lead
    unlearnt: int
    """Cases whose accuracy starts below the bar, so that there is nothing to forget."""
    blind: int
    """Cases whose margin alone starts below it. They would pass for leads."""

    @property
    def verdict(self) -> str:
        return "void" if self.blind > len(self.lead.races) else self.lead.verdict

    def sentence(self) -> str:
        lead, estimate = self.lead, self.lead.estimate
        label, rival = f"old task's {lead.signal.label}", "its accuracy"
        opening = {
            "precedes": f"An {label} falls before {rival}",
            "lags": f"An {label} falls after {rival}",
            "no earlier": f"An {label} falls less than a tenth earlier than {rival}, if at all",
            "inconclusive": f"This study cannot tell whether an {label} falls before {rival}",
            "void": f"An {label} is void as a warning, because it is mostly below the bar before the stage begins",
        }[self.verdict]
        if self.verdict == "void":
            return f"{opening}."
        if not lead.races:
            opening += ", because no old task was learnt before the later stage"
        elif not lead.outcomes["flipped"]:
            opening += ", because accuracy fell in no case"
        elif reason := lead.undecidable_because:
            opening += f", because {reason.replace('flip', 'fall')}"
        if estimate.mean is None:
            return f"{opening}."
        if lead.never_flipped:  # the last step that those cases take would make the mean meaningless here
            return f"{opening}: {self._order}."
        return f"{opening}: {self._size}."

    @property
    def _size(self) -> str:
        estimate = self.lead.estimate
        return f"its lead is {with_interval(estimate, percent_for(estimate), ' of the time to the fall')}"

    @property
    def first(self) -> int:
        """Cases in which the margin fell before the accuracy."""
        return sum((each.lead or 0) > 0 for each in self.lead.timed)

    @property
    def _order(self) -> str:
        cases, never = len(self.lead.timed), self.lead.never_flipped
        return (
            f"of {count(cases, 'case')} in which accuracy fell, the margin fell first in {self.first}, "
            f"no earlier in {cases - self.first - never} and never in {never}"
        )

    def tally(self) -> str:
        lead, outcomes = self.lead, self.lead.outcomes
        text = f"Of {count(len(lead.races) + self.unlearnt + self.blind, 'case')} (a run and an old task), "
        text += f"{len(lead.races)} can be raced"
        text += f"; {self.unlearnt} start with accuracy below the bar" * bool(self.unlearnt)
        text += f"; {self.blind} start with only the margin below the bar" * bool(self.blind) + "."
        if not lead.races:
            return text
        text += (
            f" Accuracy fell in {outcomes['flipped']} of the {len(lead.races)} within "
            f"{span(each.horizon for each in lead.races)} steps. The margin alone fell in "
            f"{outcomes['pending'] + outcomes['false alarm']}: {outcomes['pending']} pending (accuracy still sinking) "
            f"and {count(outcomes['false alarm'], 'false alarm')}."
        )
        if spacings := [each.spacing for each in lead.races if each.spacing]:
            text += f" Checkpoints around the falls are {span(spacings)} steps apart."
        if lead.never_flipped:
            return f"{text} A margin that never falls takes the last step, and so {self._size}."
        return text + lead.caveat()

    def finding(self) -> Finding:
        lead, outcomes = self.lead, self.lead.outcomes
        details = {"cases": len(lead.races), "unlearnt": self.unlearnt, "blind": self.blind}
        details |= {"flipped": outcomes["flipped"], "pending": outcomes["pending"]}
        details |= {"false_alarms": outcomes["false alarm"], "never_flipped": lead.never_flipped, "first": self.first}
        claim = f"An old task's {lead.signal.label} falls before its accuracy does."
        summary = f"{self.sentence()} {self.tally()}"
        return Finding(f"fall/{lead.signal.name}", claim, self.verdict, lead.estimate, summary, lead.primary, details)


def falls(evidence: Evidence, runs: list[RunEvidence], *, exploratory: bool = False) -> list[Fall]:
    """For each falling signal, primary first."""
    found = []
    for name, signal in evidence.signals.items():
        if signal.kind != "falling":
            continue
        cases = [case for run in runs if name in run.signals for case in _cases(evidence, run, run.signals[name])]
        learnt = [case for case in cases if case.accuracy.values[0] > case.bar]
        races = [case.race() for case in learnt if case.margin.values[0] > case.bar]
        primary = name in evidence.primary and not exploratory
        level = bonferroni(len(evidence.primary)) if primary else LEVEL
        if cases:
            lead = Lead(signal, primary, races, [], level)
            found.append(Fall(lead, len(cases) - len(learnt), len(learnt) - len(races)))
    return found


@dataclass(frozen=True)
class _Case:
    run: RunEvidence
    accuracy: Curve
    margin: Curve
    bar: float

    def race(self) -> Race:
        accuracy, margin = (Curve(curve.steps, -curve.values) for curve in (self.accuracy, self.margin))
        steps, fall = accuracy.steps, flip_step(accuracy, -self.bar)
        return Race(
            run=self.run,
            model_flipped=fall is not None,
            model_flip=fall,
            signal_flip=flip_step(margin, -self.bar),
            horizon=int(steps[-1]),
            spacing=int(np.diff(steps)[np.searchsorted(steps, fall) - 1]) if fall else None,
            climbing=still_climbing(accuracy, -self.bar, 0),
            untrained_passes=False,
        )


def _cases(evidence: Evidence, run: RunEvidence, signal: Signal) -> Iterator[_Case]:
    scores = Scores(evidence, [run])
    for stage in run.stages[1:]:
        for name in stage.old:
            accuracy, margin = scores.curve(run, [name], HELDOUT), scores.curve(run, [name], signal.metric, signal.site)
            if accuracy and margin:
                yield _Case(run, within_stage(accuracy, stage), within_stage(margin, stage), scores.bar(name))
