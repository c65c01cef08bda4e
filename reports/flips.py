"""When a curve flips, and how one signal's flip compares with the model's in one run."""

from dataclasses import dataclass

import numpy as np

from .evidence import Curve, Evidence, RunEvidence

HOLD = 3  # checkpoints that a curve must stay above the bar
CLIMB_WINDOW = 1 / 3  # of training
LONGEST_COOLDOWN = 1 / 2  # of training; a longer decay is the schedule itself, and not a last polish
CLIMB_GAIN = 0.02  # about one standard error of an accuracy on 820 examples


def flip_step(curve: Curve, bar: float) -> float | None:
    """The interpolated step at which the curve first crosses the bar to stay, or None if it never does."""
    above = curve.values > bar
    for first in range(len(above) - HOLD + 1):
        if above[first : first + HOLD].all():
            gap = slice(max(first - 1, 0), first + 1)
            return float(np.interp(bar, curve.values[gap], curve.steps[gap]))
    return None


def still_climbing(accuracy: Curve, bar: float, cooldown: float) -> bool:
    """Whether its late trend gains more than noise, or it has only just passed the bar.

    The trend ends where the cooldown starts, because a falling learning rate lifts even a stalled run.
    """
    window = CLIMB_WINDOW * accuracy.steps[-1]
    end = (1 - cooldown if cooldown <= LONGEST_COOLDOWN else 1) * accuracy.steps[-1]
    steps, values = (each[: max(2, np.searchsorted(accuracy.steps, end, "right"))] for each in accuracy)
    late = steps >= min(end - window, steps[-2])
    slope = np.polyfit(steps[late], values[late], 1)[0]
    return bool(slope * window > CLIMB_GAIN or accuracy.values[-1] > bar)


@dataclass(frozen=True)
class Race:
    run: RunEvidence
    model_flipped: bool
    model_flip: float | None
    """Placed on the signal's checkpoints, so it is None too where they are too few to show it."""
    signal_flip: float | None
    horizon: int
    spacing: int | None
    """The steps between the two checkpoints around the model's flip."""
    climbing: bool
    untrained_passes: bool

    @property
    def lead(self) -> float | None:
        """How much earlier the signal flipped, as a share of the model's flip step."""
        if not self.model_flip:
            return None
        signal_flip = self.horizon if self.signal_flip is None else self.signal_flip
        return (self.model_flip - signal_flip) / self.model_flip

    @property
    def outcome(self) -> str:
        if self.model_flipped:
            return "flipped"
        if self.signal_flip is None:
            return "neither"
        return "pending" if self.climbing else "false alarm"


def signal_bar(run: RunEvidence, name: str, curve: Curve) -> float:
    signal = run.signals[name]
    return run.bar if signal.kind == "margin" else float(curve.values[0] + signal.ideal) / 2


def race(evidence: Evidence, run: RunEvidence, name: str) -> Race | None:
    curve = evidence.signal_curve(run, name)
    if curve is None:
        return None
    accuracy, bar = evidence.accuracy(run), signal_bar(run, name, curve)
    # A probe added later has only the stored checkpoints; the model's flip is then placed on the same ones.
    shared = np.isin(accuracy.steps, curve.steps)
    model_flip = flip_step(Curve(accuracy.steps[shared], accuracy.values[shared]), run.bar)
    spacing = int(np.diff(curve.steps)[np.searchsorted(curve.steps, model_flip) - 1]) if model_flip else None
    return Race(
        run=run,
        model_flipped=model_flip is not None or flip_step(accuracy, run.bar) is not None,
        model_flip=model_flip,
        signal_flip=flip_step(curve, bar),
        horizon=int(curve.steps[-1]),
        spacing=spacing,
        climbing=still_climbing(accuracy, run.bar, run.cooldown),
        untrained_passes=bool(curve.values[0] > bar or accuracy.values[0] > run.bar),
    )
