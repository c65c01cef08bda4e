"""Does a signal flip before the model? Leads over seeds, and their verdicts."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ....core.phrases import count
from ..evidence import Evidence, RunEvidence, Signal, by_condition
from ..findings import Finding
from ..statistics import FEWEST_SEEDS, LEVEL, Estimate, bonferroni, over_seeds
from ..words.numbers import percent, percent_for, span, with_interval
from .flips import Race, race

SMALLEST_LEAD = 0.1
COARSEST_SPACING = 0.25  # of the flip step; past it, interpolation alone can make a lead of a tenth


@dataclass(frozen=True)
class Lead:
    signal: Signal
    primary: bool
    races: list[Race]
    control_races: list[Race]
    level: float = LEVEL
    unmeasured: int = 0
    """Finished main runs that lack the signal."""

    def within(self, runs: Iterable[RunEvidence]) -> "Lead":
        """The same analysis on part of the sweep, which makes it exploratory."""
        chosen = set(runs)
        return Lead(self.signal, False, [each for each in self.races if each.run in chosen], self.control_races)

    @cached_property
    def timed(self) -> list[Race]:
        """The races that give a lead."""
        return [each for each in self.races if each.lead is not None]

    @cached_property
    def estimate(self) -> Estimate:
        leads = ((each.run.seed, each.lead) for each in self.races if each.lead is not None)
        return over_seeds(leads, self.level)

    @cached_property
    def like_for_like(self) -> "Lead":
        """Only the conditions that give a lead in every seed.

        Near a threshold, seeds flip in different conditions, and that moves their means apart or together.
        """
        seeds = set(self.estimate.per_seed)
        conditions = by_condition(each.run for each in self.timed).values()
        shared = {run for runs in conditions if {run.seed for run in runs} == seeds for run in runs}
        return replace(self, races=[each for each in self.races if each.run in shared])

    @property
    def outcomes(self) -> Counter[str]:
        return Counter(each.outcome for each in self.races)

    @property
    def never_flipped(self) -> int:
        """Runs in which the model flipped and the signal did not."""
        return sum(each.signal_flip is None for each in self.timed)

    @property
    def void_because(self) -> str | None:
        if any(each.untrained_passes for each in self.races + self.control_races):
            margin = self.signal.kind == "margin"
            return f"an untrained model already {'passes the bar' if margin else 'scores about as well as is possible'}"
        passed = [each.run.regime for each in self.control_races if each.outcome != "neither"]
        return f"a {passed[0]} model passes the bar too" if passed else None

    @property
    def undecidable_because(self) -> str | None:
        gaps = [each.spacing / each.model_flip for each in self.races if each.model_flip and each.spacing]
        if not self.outcomes["flipped"]:
            return "the model flipped in no run"
        if any(each.model_flipped and each.model_flip is None for each in self.races):
            return "it was measured at too few checkpoints to place every flip"
        if self.estimate.seeds < FEWEST_SEEDS:
            return f"a verdict needs flips in at least {FEWEST_SEEDS} seeds"
        if np.median(gaps) > COARSEST_SPACING:
            return f"the checkpoints around the flip are {percent(float(np.median(gaps)))} of its step apart"
        return None

    @property
    def verdict(self) -> str:
        estimate = self.estimate
        if self.void_because:
            return "void"
        if self.undecidable_because or estimate.mean is None:
            return "inconclusive"
        if estimate.mean >= SMALLEST_LEAD and estimate.above(0):
            return "precedes"
        if estimate.mean <= -SMALLEST_LEAD and estimate.below(0):
            return "lags"
        return "no earlier" if estimate.below(SMALLEST_LEAD) else "inconclusive"

    def sentence(self) -> str:
        label, rival, estimate = self.signal.label, self.signal.rival, self.estimate
        opening = {
            "precedes": f"The {label} flips before {rival}",
            "lags": f"The {label} flips after {rival}",
            "no earlier": f"The {label} flips no earlier than {rival}",
            "inconclusive": f"This study cannot tell whether the {label} flips before {rival}",
            "void": f"The {label} is void as an early signal",
        }[self.verdict]
        if self.verdict == "no earlier" and not estimate.below(0):
            opening = f"The {label} flips less than a tenth earlier than {rival}, if at all"
        reason = self.void_because or self.undecidable_because
        if not reason and self.never_flipped == len(self.timed):
            opening = f"The {label} never flips where {rival} does, and so takes the last step"
            if self.verdict == "inconclusive":
                opening += ", which leaves the interval too wide for a verdict"
        if reason:
            opening += f", because {reason}"
        if estimate.mean is None:
            return f"{opening}."
        return f"{opening}: its lead is {with_interval(estimate, percent_for(estimate), ' of the time to the flip')}."

    def caveat(self) -> str:
        """Empty unless the seeds' means cover different conditions."""
        shared = self.like_for_like
        if len(shared.timed) == len(self.timed):
            return ""
        if not shared.races:
            return " No condition flipped in every seed, so the seeds' means cover different conditions."
        where = count(len(by_condition(each.run for each in shared.races)), "condition")
        lead = with_interval(shared.estimate, percent_for(shared.estimate))
        return f" The seeds' means cover different conditions; on the {where} that they share, the lead is {lead}."

    def tally(self) -> str:
        outcomes = self.outcomes
        improving = "accuracy still climbing" if self.signal.loss_step is None else "loss still falling"
        text = (
            f"The model flipped in {outcomes['flipped']} of {count(len(self.races), 'run')} within "
            f"{span(each.horizon for each in self.races)} steps. "
            f"The signal alone flipped in {outcomes['pending'] + outcomes['false alarm']}: {outcomes['pending']} "
            f"pending ({improving}) and {count(outcomes['false alarm'], 'false alarm')}."
        )
        if spacings := [each.spacing for each in self.races if each.spacing]:
            text += f" Checkpoints around the flips are {span(spacings)} steps apart."
        if self.never_flipped:
            text += f" In {count(self.never_flipped, 'run')} the signal never flipped and takes the last step."
        if self.unmeasured:
            text += f" It was not measured in {count(self.unmeasured, 'other run')}."
        if not self.control_races:
            text += " No run of a control regime measured it, so only the untrained model checks this signal."
        return text + self.caveat()

    def finding(self) -> Finding:
        outcomes, shared = self.outcomes, self.like_for_like.estimate
        return Finding(
            id=f"precedence/{self.signal.name}",
            claim=f"The {self.signal.label} flips before {self.signal.rival} does.",
            verdict=self.verdict,
            estimate=self.estimate,
            summary=f"{self.sentence()} {self.tally()}",
            primary=self.primary,
            details={
                "runs": len(self.races),
                "flipped": outcomes["flipped"],
                "pending": outcomes["pending"],
                "false_alarms": outcomes["false alarm"],
                "never_flipped": self.never_flipped,
                "shared_conditions": {"estimate": shared.mean, "interval": shared.interval and list(shared.interval)},
                "horizon": max(each.horizon for each in self.races),
                "races": [
                    {"run": each.run.id}
                    | {key: getattr(each, key) for key in ("outcome", "model_flip", "signal_flip", "lead", "spacing")}
                    for each in self.races
                ],
            },
        )


def leads(evidence: Evidence, *, over_loss_steps: bool = False) -> list[Lead]:
    """The leads over accuracy, or those over loss steps, primary first. All primary ones share one correction."""
    found = []
    for name, signal in evidence.signals.items():
        if (signal.loss_step is not None) != over_loss_steps:
            continue
        races, control_races = (
            [each for run in runs if (each := race(evidence, run, name))] for runs in (evidence.main, evidence.controls)
        )
        primary = name in evidence.primary
        level = bonferroni(len(evidence.primary)) if primary else LEVEL
        if races:
            found.append(Lead(signal, primary, races, control_races, level, len(evidence.main) - len(races)))
    return found
