"""When a run flips, or a fork of it does."""

from typing import NamedTuple

import numpy as np

from .. import Curve, Evidence, RunEvidence, Series
from ..evidence import ACCURACY, LOSS, ForkEvidence
from ..races.flips import event, flip_step, loss_progress


class Timing(NamedTuple):
    """Where it has not `flipped`, the step is its last, and all that is known is that a flip would be later."""

    step: float
    flipped: bool


def whole_curve(evidence: Evidence, run: RunEvidence, fork: ForkEvidence, name: str) -> Curve | None:
    """Of a metric or a signal: the run's up to the fork, and then the fork's own."""
    before = evidence.signal_curve(run, name) if name in run.signals else evidence.curve(run, Series(name))
    if before is None or name not in fork.curves:
        return None
    shared = before.steps < fork.step
    return Curve(*(np.append(own[shared], more) for own, more in zip(before, fork.curves[name], strict=True)))


def timing(
    evidence: Evidence, run: RunEvidence, loss_step: int | None = None, fork: ForkEvidence | None = None
) -> Timing:
    """Of the run, or of this fork of it. A fork that diverged counts as one that did not flip in all of training."""
    curve, bar = event(evidence, run, loss_step)
    last = run.planned_steps or curve.steps[-1]
    if fork and (own := whole_curve(evidence, run, fork, (ACCURACY if loss_step is None else LOSS).metric)):
        curve = own if loss_step is None else Curve(own.steps, loss_progress(run, own.values, loss_step))
    flip = flip_step(curve, bar)
    # Between two checkpoints, interpolation could place a fork's flip before the fork.
    return Timing(float(last), False) if flip is None else Timing(max(flip, fork.step if fork else 0), True)
