"""The limit: how far the flips of a run's forks scatter, which no forecast from their common past can remove."""

from collections.abc import Iterable
from itertools import combinations

import numpy as np

from .. import Analysis, Condition, Estimate, Evidence, Finding, Reason, RunEvidence, Verdict
from ..conditions import main_runs
from ..statistics import from_logs, over_seeds, seeds_to_clear
from ..verdicts import exceeds
from ..words.numbers import Cell, TableRow, percent, with_interval
from .timing import Timing, timing


def futures(evidence: Evidence, run: RunEvidence, step: int, loss_step: int | None) -> list[Timing]:
    """Of its forks with other batches, after its own, which is one more draw. Empty if it had flipped by the step."""
    forks = [fork for fork in evidence.forks.get(run.id, ()) if fork.step == step and not fork.edit]
    if not forks or (own := timing(evidence, run, loss_step)).step <= step:
        return []
    return [own, *(timing(evidence, run, loss_step, fork) for fork in forks)]


def scatter(steps: Iterable[float]) -> float:
    """The mean |log(step / guess)| of a guess that knew the median of all such steps.

    Two draws differ by √2 times that where their logs are normal, so this has no bias however few there are. Guessing
    each from its siblings overstates it, and from the mean of them all understates it.
    """
    return float(np.mean([abs(one - other) for one, other in combinations(np.log([*steps]), 2)]) / np.sqrt(2))


def limit(
    evidence: Evidence, step: int, loss_step: int | None = None, runs: Iterable[RunEvidence] | None = None
) -> Estimate:
    """The relative error of the best forecast that could be made at a step, over the seeds that were forked there.

    It has no seeds where there are no such forks. A fork that never flips takes its last step, which understates the
    limit. A run that flips in none of its forks, nor itself, has no flip to time, and is left out.

    Args:
        evidence: A whole experiment, not cut by `until`.
        step: The step of the forks. Runs that had flipped by then are left out.
        loss_step: The step of the loss that stands for the flip, if any.
        runs: Those to take; by default all main runs.
    """
    found = _timed(evidence, evidence.main if runs is None else runs, step, loss_step)
    return from_logs(over_seeds((run.seed, scatter(each.step for each in own)) for run, own in found.items()), least=0)


def _timed(
    evidence: Evidence, runs: Iterable[RunEvidence], step: int, loss_step: int | None
) -> dict[RunEvidence, list[Timing]]:
    found = {run: futures(evidence, run, step, loss_step) for run in runs}
    return {run: own for run, own in found.items() if any(each.flipped for each in own)}


class Limit(Analysis):
    @classmethod
    def conditions(cls, evidence: Evidence) -> list[Condition]:
        return main_runs(evidence).titled() if evidence.fork.get("copies") else []

    def __post_init__(self) -> None:
        self.loss_step, self.by_step = self.evidence.forecast.get("loss_step"), dict[int, Estimate]()
        if self.first.full_batch:
            summary = "With full batches there are no other batches: the weights settle the flip, and the limit is 0."
            self.add(Finding(f"limit/{self.label}", self._claim("any step"), Verdict.VOID, over_seeds([]), summary))
            return
        for step in self.evidence.fork["step"]:
            self._ask(step)

    def _claim(self, when: str) -> str:
        return f"In {self.label}, the limit at {when} is under half the error of a guess from other runs' flips."

    def _ask(self, step: int) -> None:
        timed = _timed(self.evidence, self.runs, step, self.loss_step)
        self.by_step[step] = found = limit(self.evidence, step, self.loss_step, self.runs)
        name, claim = f"limit/{step}/{self.label}", self._claim(f"step {step:,}")
        if not timed:
            summary = "No run was forked there before its flip, and went on to flip."
            summary += " Set forecast.loss_step to time a step of the loss." * (
                self.evidence.by_loss and not self.loss_step
            )
            self.add(Finding(name, claim, Verdict.INCONCLUSIVE, found, summary, obstacle=Reason.NO_FLIP))
            return
        # Each run's futures against the median of the other runs', which is what a forecast from time alone has.
        logs = {run: np.log([each.step for each in own]) for run, own in timed.items()}
        others = {run: [each for other in logs if other is not run for each in logs[other]] for run in logs}
        missed = {run: float(np.abs(logs[run] - np.median(others[run])).mean()) for run in logs if others[run]}
        blind = from_logs(over_seeds((run.seed, each) for run, each in missed.items()), least=0)
        gain = over_seeds((run.seed, each / 2 - scatter(np.exp(logs[run]))) for run, each in missed.items())
        n_forks = sum(len(own) - 1 for own in timed.values())
        n_never = sum(not each.flipped for own in timed.values() for each in own)
        summary = f"No forecast from there can be off by less than {with_interval(found, percent)} on average."
        if blind.mean is not None:
            summary += f" A guess from the other runs' flips is off by {percent(blind.mean)}."
        if n_never:
            summary += (
                f" {n_never:,} of the runs and forks never flipped and took the last step, so the limit may be higher."
            )
        verdict = exceeds(gain)
        self.add(Finding(name, claim, verdict, found, summary, {"step": step}, seeds_needed=seeds_to_clear(gain, [0])))
        row: TableRow = {
            "condition": self.label,
            "step": step,
            "runs": len(timed),
            "forks": n_forks,
            "never flipped": n_never,
        }
        self.tabulate("limits", row | {"limit": Cell(found, percent), "from time alone": Cell(blind, percent)})
