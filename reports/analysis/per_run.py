"""What lies under the findings: each run's flips and curves, and a few points of a condition's mean curves."""

from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from .behaviour.falls import falls
from .behaviour.subtasks import HELDOUT, PROBE, Scores
from .conditions import Condition, main_runs
from .estimates import Band, Curve
from .evidence import ACCURACY, LOSS, TRAIN_ACCURACY, Evidence, RunEvidence, Series
from .races.flips import Race, accuracy_flip, on_steps, race
from .races.precedence import leads
from .statistics import band

FEW_STEPS = 5


class Named(NamedTuple):
    """A curve or a race: its name for a program, and its label for a reader."""

    name: str
    label: str


class Raced(NamedTuple):
    race: Race
    counted: bool
    """Whether its lead enters the estimate over seeds."""


class RunFlips(NamedTuple):
    """A run without a model has no last step."""

    model_flip: float | None
    last_step: int | None
    races: dict[Named, Raced]


def run_flips(evidence: Evidence) -> dict[RunEvidence, RunFlips]:
    """For every run of one experiment, its controls too."""
    every = [*leads(evidence), *leads(evidence, over_loss_steps=True)]
    every += [fall.lead for fall in falls(main_runs(evidence))]
    timed = {lead.signal.name: {each.run for each in lead.timed} for lead in every if not lead.misses}
    found = {}
    for run in evidence.runs:
        if (accuracy := evidence.curve(run, ACCURACY)) is None:
            found[run] = RunFlips(None, None, {})
            continue
        races = {
            named: Raced(each, each.lead is not None and run in timed.get(name, ()))
            for name in evidence.primary
            if name in run.signals
            for named, each in _races(evidence, run, name)
        }
        found[run] = RunFlips(accuracy_flip(evidence, run), int(accuracy.steps[-1]), races)
    return found


def _races(evidence: Evidence, run: RunEvidence, name: str) -> Iterator[tuple[Named, Race]]:
    signal = run.signals[name]
    if signal.kind != "falling":
        if each := race(evidence, run, name):
            against = "" if signal.loss_step is None else f", against step {signal.loss_step} of the loss"
            yield Named(name, signal.label + against), each
        return
    for number, stage in enumerate(run.stages[1:], 2):
        for old in stage.old:
            case = replace(run, signals={name: signal}, stages=[run.stages[0], stage._replace(old=[old])])
            named = Named(
                f"{name}/stage{number}/{old}", f"fall of the {signal.label} for {old}, from stage {number}'s start"
            )
            yield from ((named, each) for fall in falls(Condition("", evidence, [case])) for each in fall.lead.races)


def run_curves(evidence: Evidence) -> dict[RunEvidence, dict[Named, Curve]]:
    """The accuracies and the primary signals, and the loss where runs are judged by it."""
    primary = [signal for name, signal in evidence.signals.items() if name in evidence.primary]
    by_loss = evidence.by_loss or any(signal.loss_step for signal in primary)
    outputs = {
        Named(series.metric, evidence.metric(series.metric).label): series
        for series in (ACCURACY, TRAIN_ACCURACY, *[LOSS] * by_loss)
    }
    subtasks = Scores("", evidence, evidence.runs).names if PROBE in set(evidence.measurements.probe.unique()) else []
    outputs |= {
        Named(f"{HELDOUT}/{each}", f"held-out accuracy for {each}"): Series(HELDOUT, None, each) for each in subtasks
    }
    found = {}
    for run in evidence.runs:
        wanted = dict(outputs)
        for signal in (run.signals[name] for name in evidence.primary if name in run.signals):
            series = Series.of(signal)
            if signal.kind != "falling":
                wanted[Named(signal.name, signal.label)] = series
                continue
            for each in subtasks:
                wanted[Named(f"{signal.name}/{each}", f"{signal.label} for {each}")] = series._replace(variable=each)
        found[run] = {named: curve for named, series in wanted.items() if (curve := evidence.curve(run, series))}
    return found


def at_few_steps(curves: dict[RunEvidence, dict[Named, Curve]]) -> tuple[np.ndarray, dict[Named, Band]]:
    """Some steps, spread over the checkpoints, and each curve's mean over seeds at those of them that it has.

    A mean is only at a step that all its runs reached, or it would drift towards the runs that stopped last.
    """
    by_name: dict[Named, list[tuple[int, Curve]]] = {}
    for run, own in curves.items():
        for named, curve in own.items():
            by_name.setdefault(named, []).append((run.seed, curve))
    reached = {named: reduce(np.intersect1d, (curve.steps for _, curve in own)) for named, own in by_name.items()}
    steps = reduce(np.intersect1d, reached.values())
    if len(steps) < 2:
        steps = next(iter(reached.values()))
    steps = steps[np.linspace(0, len(steps) - 1, min(FEW_STEPS, len(steps))).round().astype(int)]
    return steps, {
        named: band([(seed, on_steps(curve, np.intersect1d(steps, reached[named]))) for seed, curve in own])
        for named, own in by_name.items()
    }
