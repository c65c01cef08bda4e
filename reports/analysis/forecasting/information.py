"""Does a signal add to a forecast that already has the outputs? No rescaling of a signal moves the answer."""

from dataclasses import replace
from functools import partial
from math import ceil

import numpy as np

from ....core.phrases import count, listed
from ....core.records.measures import Signal
from .. import Estimate, Evidence, Finding, Reason
from ..estimates import FEWEST_SEEDS
from ..evidence import RunEvidence
from ..races.flips import event, flip_step
from ..races.readings import has_every_reading
from ..statistics import over_seeds
from ..verdicts import bound_to_clear, reaches
from ..words.numbers import percent, signed, with_interval
from .landmarks import Cohort, cohorts, output_curves, settings_of
from .turns import FEWEST_EXAMPLES, TurnForecaster

SMALLEST_AUROC_GAIN = 0.01
SMALLEST_ERROR_CUT = 0.1  # of the error without the signal
FEWEST_RUNS = 24


def _judged(blank: Finding, gain: Estimate, smallest: float, summary: str, **details: object) -> Finding:
    verdict, bounds = reaches(gain, smallest), bound_to_clear(gain, smallest)
    return Finding(blank.id, blank.claim, verdict, gain, summary, details, bounds=bounds)


class _Baseline:
    """What the settings and the outputs say of the runs at one landmark."""

    def __init__(self, cohort: Cohort) -> None:
        self.cohort = cohort
        self._curves = [each for curve in output_curves(cohort.known) if (each := cohort.features([curve])).size]
        self._known = np.column_stack([settings_of(cohort.runs), *self._curves])
        self._errors: dict[int, np.ndarray] = {}

    def errors(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """Without the signal, and with it.

        A ridge penalises a repeated column less, so a mere copy of the best output would seem to help. The forecast
        without the signal therefore repeats the output that is most like it.
        """
        own = self.cohort.features([partial(Evidence.signal_curve, name=name)])
        if not own.size or not self._curves:
            return self.cohort.errors(self._known), self.cohort.errors(np.column_stack([self._known, own]))
        nearest = int(np.argmax([np.abs((own * each).sum(0)).sum() for each in self._curves]))
        if nearest not in self._errors:
            self._errors[nearest] = self.cohort.errors(np.column_stack([self._known, self._curves[nearest]]))
        return self._errors[nearest], self.cohort.errors(np.column_stack([self._known, own]))


class Information:
    """It keeps the forecasts from the outputs alone, which signals share."""

    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence
        self._forecasters: dict[str, TurnForecaster] = {}
        self._baselines: dict[str, list[_Baseline]] = {}

    def finding(self, signal: Signal, blank: Finding) -> Finding:
        """`blank` has the id and the claim, and is inconclusive."""
        measured = [run for run in self._evidence.main if self._evidence.signal_curve(run, signal.name)]
        runs = [run for run in measured if has_every_reading(self._evidence, run)]
        old = f"An earlier release stored too little of the outputs of {count(len(measured) - len(runs), 'run')}."
        if not runs:
            return replace(blank, summary=old, obstacle=Reason.OLD_FOLDER)
        by_example = signal.loss_step is None and all(run.signals[signal.name].array for run in runs)
        found = (self._per_example if by_example else self._per_run)(signal, runs, blank)
        return found if len(runs) == len(measured) else replace(found, summary=f"{found.summary} {old}")

    def _per_example(self, signal: Signal, runs: list[RunEvidence], blank: Finding) -> Finding:
        steps = {run: run.arrays.steps(str(run.signals[signal.name].array)) for run in runs}
        if (key := repr([(run.id, own) for run, own in steps.items()])) not in self._forecasters:
            self._forecasters[key] = TurnForecaster(self._evidence, steps)
        forecaster = self._forecasters[key]
        seeds = [each.run.seed for each in forecaster.moments]
        if not seeds:
            summary = f"No checkpoint had {FEWEST_EXAMPLES} examples that turn right and as many that stay wrong."
            return replace(blank, summary=summary, obstacle=Reason.FEW_EXAMPLES)
        if len(set(seeds)) < FEWEST_SEEDS:
            summary = f"A forecast is fitted on other seeds, and only {count(len(set(seeds)), 'seed')} can be used."
            return replace(blank, summary=summary, obstacle=Reason.FEW_SEEDS)
        alone, both = forecaster.from_outputs, forecaster.aurocs(forecaster.values_of(signal.name))
        gain = over_seeds(zip(seeds, both - alone, strict=True), self._evidence.primary_level)
        auroc = over_seeds(zip(seeds, alone, strict=True)).mean or 0
        summary = f"From the outputs alone, a forecast of which wrong examples turn right has an AUROC of {auroc:.3f}. "
        summary += f"The signal adds {with_interval(gain, signed)}; {SMALLEST_AUROC_GAIN} would count."
        return _judged(blank, gain, SMALLEST_AUROC_GAIN, summary, unit="AUROC, per example", outputs_alone=auroc)

    def _at_landmarks(self, flips: dict[RunEvidence, float | None]) -> list[_Baseline]:
        if (key := repr([(run.id, flip) for run, flip in flips.items()])) not in self._baselines:
            self._baselines[key] = [*map(_Baseline, cohorts(self._evidence, flips, FEWEST_RUNS))]
        return self._baselines[key]

    def _per_run(self, signal: Signal, runs: list[RunEvidence], blank: Finding) -> Finding:
        evidence, rows, steps = self._evidence, list[tuple[int, float, float]](), []
        flips = {run: flip_step(*event(evidence, run, signal.loss_step)) for run in runs}
        if not (flipped := sum(map(bool, flips.values()))):
            return replace(
                blank, summary="The model flipped in no run, so there is nothing to forecast.", obstacle=Reason.NO_FLIP
            )
        for baseline in self._at_landmarks(flips):
            rows += zip((run.seed for run in baseline.cohort.runs), *baseline.errors(signal.name), strict=True)
            steps.append(f"{baseline.cohort.step:,}")
        if not rows:
            summary = (
                "The signal is one number per checkpoint, so it is judged by a forecast of whole runs. That needs "
            )
            summary += f"{FEWEST_RUNS} runs that have not flipped early in training, of which half flip later; "
            summary += f"{flipped} of {count(len(runs), 'run')} flip here."
            seeds = len({run.seed for run in runs})
            needed = max(ceil(seeds * FEWEST_RUNS / min(len(runs), 2 * flipped)), FEWEST_SEEDS)
            # With runs enough, they flip before the first landmark.
            obstacle = Reason.FEW_RUNS if needed > seeds else Reason.EARLY_FLIPS
            return replace(blank, summary=summary, obstacle=obstacle, seeds_needed=needed)
        error = over_seeds((seed, alone) for seed, alone, _ in rows).mean or 0
        cuts = ((seed, (alone - both) / max(error, 1e-9)) for seed, alone, both in rows)
        cut = over_seeds(cuts, evidence.primary_level)
        summary = f"From the settings and the outputs up to step {listed(steps)}, a forecast of a run's flip is off by "
        summary += f"{percent(np.expm1(error))}. The signal removes {with_interval(cut, percent, ' of that error')}; "
        summary += f"{percent(SMALLEST_ERROR_CUT)} would count."
        return _judged(blank, cut, SMALLEST_ERROR_CUT, summary, unit="share of the error, per run", outputs_alone=error)
