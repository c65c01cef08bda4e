"""Does a signal move while the outputs are flat? This needs no ideal value and no bar of the signal's own."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ....core.phrases import count
from ....core.records.audit import accuracy_base
from ....core.records.measures import Signal
from .. import Curve, Estimate, Evidence, Finding, Reason, RunEvidence, Verdict
from ..conditions import control_runs, main_runs
from ..estimates import FEWEST_SEEDS
from ..statistics import over_seeds, seeds_to_clear
from ..verdicts import WORST_FIRST, bound_to_clear, reaches
from ..words.numbers import percent, with_interval
from .flips import HOLD, SMALLEST_RANGE, event, flip_step, on_steps
from .readings import soft_readings

FLAT = 0.05  # of the way from the floor to the ceiling
NOISE = 4  # standard errors of an accuracy, if that is more
SHORTEST = 0.2  # of the time to the flip
SMALLEST_SHARE = 0.1


class Plateau(NamedTuple):
    run: RunEvidence
    start: float
    end: float
    flip: float

    def changes(self, curve: Curve) -> tuple[float, float]:
        """On the plateau, and from the untrained model to the flip."""
        untrained, start, end, flip = np.interp([0, self.start, self.end, self.flip], *curve)
        return float(end - start), float(flip - untrained)


def longest_flat(curve: Curve, width: float) -> tuple[float, float]:
    """The first and last step of the longest stretch of `HOLD` or more checkpoints within a band of this width."""
    best = (0.0, 0.0)
    for first, rest in ((first, curve.values[first:]) for first in range(len(curve.values))):
        length = int((np.maximum.accumulate(rest) - np.minimum.accumulate(rest) <= width).sum())
        start, end = curve.steps[first], curve.steps[first + length - 1]
        best = (float(start), float(end)) if length >= HOLD and end - start > best[1] - best[0] else best
    return best


def plateaus(evidence: Evidence, signal: Signal) -> Iterator[Plateau]:
    """One for each main run that flips, on the signal's checkpoints. Where the outputs never rest, it is empty."""
    for run in evidence.main:
        (outputs, bar), own = event(evidence, run, signal.loss_step), evidence.signal_curve(run, signal.name)
        if own is None or not (flip := flip_step(outputs, bar)):
            continue
        base, width = accuracy_base(run.audit), FLAT
        if signal.loss_step is None:
            width = max(2 * FLAT * (bar - base), NOISE * (base * (1 - base) / run.audit["heldout"]) ** 0.5)
        start, end = longest_flat(on_steps(outputs, own.steps[own.steps < flip]), width)
        yield Plateau(run, start, end if end - start >= SHORTEST * flip else start, flip)


def _controls(evidence: Evidence, name: str) -> dict[RunEvidence, list[Curve]]:
    """A main run's own control in each regime: that of its seed, or else one that no other run has.

    If runs shared one, its chance drift would count in every seed, and pass for a certainty.
    """
    paired: dict[RunEvidence, list[Curve]] = {}
    for runs in main_runs(evidence).split():
        for controls in map(runs.beside, control_runs(evidence).values()):
            curves = {run.seed: curve for run in controls.runs if (curve := evidence.signal_curve(run, name))}
            spare = [curves.pop(seed) for seed in sorted(curves.keys() - {run.seed for run in runs.runs})]
            for run in (run for run in runs.runs if run.seed in curves or spare):
                paired.setdefault(run, []).append(curves.get(run.seed) or spare.pop(0))
    return paired


def _outputs_shares(evidence: Evidence, flat: list[Plateau]) -> list[float]:
    """In each run, the share on the plateau of the soft reading that moves most there on average."""
    changes = [{name: each.changes(c) for name, c in soft_readings(evidence, each.run).items()} for each in flat]
    shares = [np.zeros(len(flat))]
    for name in sorted(set.intersection(*map(set, changes))):
        on_plateau, to_flip = np.array([each[name] for each in changes]).T
        shares += [on_plateau / to_flip.mean()] if to_flip.mean() > SMALLEST_RANGE else []
    return list(max(shares, key=lambda each: float(each.mean())))


def onset_finding(evidence: Evidence, signal: Signal, blank: Finding) -> Finding:
    """`blank` has the id and the claim, and is inconclusive."""
    flipped, controls, level = (
        list(plateaus(evidence, signal)),
        _controls(evidence, signal.name),
        evidence.primary_level,
    )
    if not flipped:
        return replace(blank, summary="The model flipped in no run, so no plateau ended.", obstacle=Reason.NO_FLIP)
    rested = [each for each in flipped if each.end > each.start]
    # The control's curve must reach the plateau's end.
    flat = [each for each in rested if any(curve.steps[-1] >= each.end for curve in controls.get(each.run, ()))]
    if not flat and (not rested or any(each.run in controls for each in flipped)):
        summary = f"The outputs have no plateau of {percent(SHORTEST)} of the time to the flip, on this signal's "
        return replace(
            blank, verdict=Verdict.VOID, summary=f"{summary}checkpoints{', in a run with a control' * bool(rested)}."
        )
    judged = flat or rested
    # Seeds without a control do not count, and more of them would not help.
    short = Reason.NO_CONTROL if {each.run.seed for each in flat} < {each.run.seed for each in rested} else None
    own = [each.changes(evidence.signal_curve(each.run, signal.name) or Curve(*np.zeros((2, 1)))) for each in judged]

    def pooled(values: object) -> Estimate:
        return over_seeds(zip((each.run.seed for each in judged), np.asarray(values), strict=True), level)

    # One scale for all runs: a ratio taken within each would be wild wherever the signal is mostly noise.
    on_plateau, total = np.array(own)[:, 0], pooled(np.array(own)[:, 1])
    where = (f"{pooled([getattr(each, end) for each in judged]).mean:,.0f}" for end in ("start", "end", "flip"))
    summary = "The outputs are flat from step {} to step {}, and flip at step {}, ".format(*where)
    summary += f"on average over {count(len(judged), 'run')}."
    if not np.any(own):
        return replace(blank, verdict=Verdict.REFUTED, summary=f"{summary} The signal does not change.")
    if not total.mean or (total.seeds >= FEWEST_SEEDS and not (total.above(0) or total.below(0))):
        summary += " The signal's change up to the flip has no clear direction."
        needed = seeds_to_clear(total, [0])
        return replace(blank, summary=summary, obstacle=short or Reason.WIDE_INTERVAL, seeds_needed=needed)
    if signal.kind != "free" and signal.rises * total.mean < 0:
        return replace(blank, verdict=Verdict.REFUTED, summary=f"{summary} The signal moves away from its ideal.")
    shares = on_plateau / total.mean
    summary += f" Of the signal's change up to the flip, {percent(pooled(shares).mean or 0)} happens there"
    details = {"share": pooled(shares).mean}
    if not flat:
        summary += ", but no control run shows how much of that is mere drift."
        return replace(blank, summary=summary, details=details, obstacle=Reason.NO_CONTROL)
    drift = [max(0, *(each.changes(curve)[0] / total.mean for curve in controls[each.run])) for each in flat]
    net, over_outputs = pooled(shares - drift), pooled(shares - _outputs_shares(evidence, flat))
    summary += f". Beyond the same steps of the control runs, that is {with_interval(net, percent)}; beyond the soft "
    summary += f"reading of the outputs that moves most there, {with_interval(over_outputs, percent)}."
    deciding = min(net, over_outputs, key=lambda each: WORST_FIRST.index(reaches(each, SMALLEST_SHARE)))
    needed = seeds_to_clear(deciding, bound_to_clear(deciding, SMALLEST_SHARE))
    details |= {"beyond_outputs": over_outputs.mean}
    verdict = reaches(deciding, SMALLEST_SHARE)
    return Finding(blank.id, blank.claim, verdict, net, summary, details, obstacle=short, seeds_needed=needed)
