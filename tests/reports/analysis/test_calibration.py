"""The verdict on simulated five-seed studies, with slow runs, dead runs and two horizons."""

from collections import Counter

import numpy as np
import pytest
from scipy.stats import binom, norm

from reachlens.models.training.schedule import TrainOptions
from reachlens.reports.analysis.races.precedence import leads

STUDIES = 150
EXAMPLES = 820
# Typical flip steps: fast, slow (past the short horizon, near the long one), and never.
FLIPS = {1.0: 400, 0.7: 1100, 0.4: 3200, 0.1: 10**6}
COPIES = ("rescaled", "noisy", "offset per example", "drifting", "mistimed")


def simulate(rng, steps, typical_flip, seed_pace, seed_mistiming):
    flip = typical_flip * seed_pace * rng.lognormal(0, 0.15)
    steepness, difficulty = rng.uniform(1.5, 4), rng.normal(size=EXAMPLES)

    def margins(at):
        chance = 0.06 + 0.94 / (1 + (flip / np.maximum(at, 1e-3)) ** steepness)
        jitter = rng.standard_normal((len(at), EXAMPLES), dtype=np.float32)
        return norm.ppf(np.minimum(chance, 0.9999))[:, None] + 0.95 * difficulty + 0.31 * jitter

    outputs = margins(steps)
    signals = {
        "rescaled": 7 * outputs,
        "noisy": outputs + rng.standard_normal(outputs.shape, dtype=np.float32),
        "offset per example": outputs + 0.5 * rng.normal(size=EXAMPLES),
        "drifting": outputs + 0.2 * rng.normal() + 0.1 * rng.normal(size=(len(steps), 1)),
        "mistimed": margins(steps / seed_mistiming),  # early in some seeds and late in others, by 0 on average
        "planted": margins(steps / 0.75),
    }
    return {"accuracy": (outputs > 0).mean(1), "signals": {name: (s > 0).mean(1) for name, s in signals.items()}}


@pytest.mark.parametrize("horizon", [1800, 4000])
def test_copies_are_not_called_early_and_a_planted_lead_is_found(horizon, evidence_from):
    rng, steps = np.random.default_rng(horizon), np.array(TrainOptions(steps=horizon).measured_steps())
    called, outcomes = Counter(), Counter()
    for _ in range(STUDIES):
        runs = []
        for seed, (pace, mistiming) in enumerate(zip(rng.lognormal(0, 0.2, 5), rng.uniform(0.6, 1.4, 5), strict=True)):
            runs += [
                simulate(rng, steps, flip, pace, mistiming) | {"seed": seed, "density": d} for d, flip in FLIPS.items()
            ]
        # The copies face the uncorrected interval, and the planted lead the corrected one: the harder side of each.
        for lead in leads(evidence_from(steps, runs, primary=("planted", "another"))):
            called[lead.signal.name] += lead.verdict == "precedes"
            outcomes.update(each.outcome for each in lead.races)
    print(f"horizon {horizon}: called `precedes` in {dict(called)} of {STUDIES} studies")
    assert min(outcomes[outcome] for outcome in ("flipped", "pending", "neither")) > 0
    assert all(called[name] <= binom.ppf(0.95, STUDIES, 0.05) for name in COPIES)
    assert called["planted"] >= 0.9 * STUDIES
