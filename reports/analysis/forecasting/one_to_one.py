"""A signal against the logit margin, one to one, at telling which wrong examples the model will get right later."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ....core.records.measures import Signal
from .. import Analysis, Estimate, Evidence, Finding, RunEvidence
from ..races.flips import accuracy_flip
from ..races.precedence import primary_leads
from ..statistics import auroc, over_seeds
from ..verdicts import exceeds
from ..words.numbers import signed, with_interval
from .turns import FEWEST_EXAMPLES, moments


class Skill(NamedTuple):
    """One run's mean AUROC of a signal, and of the logit margin, on the same examples."""

    run: RunEvidence
    flipped: bool
    signal: float
    logits: float


@dataclass(frozen=True)
class Forecast:
    signal: Signal
    skills: list[Skill]

    def mean(self, of: str) -> Estimate:
        return over_seeds((skill.run.seed, getattr(skill, of)) for skill in self.skills)

    @property
    def gain(self) -> Estimate:
        return over_seeds((skill.run.seed, skill.signal - skill.logits) for skill in self.skills)

    @property
    def gain_where_flipped(self) -> Estimate:
        """In a run that learns nothing, an example turns right by chance, and no signal can know which."""
        return Forecast(self.signal, [skill for skill in self.skills if skill.flipped]).gain

    def finding(self) -> Finding:
        own, logits = self.mean("signal").mean, self.mean("logits").mean
        summary = f"No checkpoint had {FEWEST_EXAMPLES} examples that turn right and as many that stay wrong."
        if self.skills:
            summary = (
                f"Its AUROC is {own:.2f} against the logit margin's {logits:.2f}, "
                f"a difference of {with_interval(self.gain, signed)}."
            )
        if 0 < sum(skill.flipped for skill in self.skills) < len(self.skills):
            summary += f" In the runs that flipped, the difference is {with_interval(self.gain_where_flipped, signed)}."
        summary += " One to one, a noisy copy of the outputs can win, and a signal that adds to them can lose."
        claim = f"The {self.signal.label} forecasts which examples turn right better than the logit margin."
        details = {"auroc": own, "logit_margin_auroc": logits, "where_flipped": self.gain_where_flipped.mean}
        return Finding(f"forecast/{self.signal.name}", claim, exceeds(self.gain), self.gain, summary, details)


def _aurocs(run: RunEvidence, array: str) -> list[tuple[float, float]]:
    """The signal's and the logit margin's, at each checkpoint that has enough examples of both fates."""
    values = dict(zip(run.arrays.steps(array), np.nan_to_num(run.arrays[array], nan=-np.inf), strict=True))
    found = moments(run, list(values))
    return [(auroc(values[each.step][each.wrong], each.turns), auroc(each.margins, each.turns)) for each in found]


def forecast(evidence: Evidence, name: str) -> Forecast:
    skills = []
    for run in evidence.main:
        if name in run.signals and (array := run.signals[name].array) and (aurocs := _aurocs(run, array)):
            flipped = accuracy_flip(evidence, run) is not None
            skills.append(Skill(run, flipped, *np.mean(aurocs, axis=0)))
    return Forecast(evidence.signals[name], skills)


class ExampleForecasts(Analysis):
    def __post_init__(self) -> None:
        signals = enumerate(lead.signal for lead in primary_leads(self.evidence))
        self.forecasts = {
            place: forecast(self.evidence, signal.name) for place, signal in signals if signal.kind == "margin"
        }
        """By the signal's place among the primary ones."""
        self.findings += [each.finding() for each in self.forecasts.values()]
