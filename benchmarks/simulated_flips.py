"""Studies whose flips have a known cause: each run's pace, which its outputs show dimly and its internals may show."""

import numpy as np
import pandas as pd

from reachlens.core.records.measures import Metric, Uses
from reachlens.probes.catalogue import DECLARED
from reachlens.reports.analysis import Evidence, RunEvidence

STEPS = np.arange(0, 2001, 50)
LANDMARK, HORIZON = 400, 1200
AUDIT = {"floor": 0.1, "ceiling": 1.0, "heldout": 400, "train": 1000, "leaked": 0}
BAR = 0.55
SPREAD = 0.3  # of the log flip within a setting


def flips_study(rng, inside, seeds=40, rates=(1.0,), curves=100, correlation=0.9, steps=STEPS, outputs=0.5):
    """Runs flip near step 1,000 / rate, and never at a rate of 0. Returns the evidence, and each run's true flip.

    `inside` says what the internal curves are: "noise"; "copies" of the outputs, rescaled, half of them with noise; or
    noise but for one "cause", a bent function of a value with this `correlation` with the run's log flip. The
    outputs have the correlation `outputs` with it.
    """
    seed, rate = (each.ravel() for each in np.meshgrid(np.arange(seeds) if np.isscalar(seeds) else seeds, rates))
    n, time = len(seed), steps / 1000
    slowness = rng.normal(size=n)
    flips = np.where(rate > 0, 1000 * np.exp(SPREAD * slowness) / rate.clip(1e-9), np.inf)

    def hint(strength):
        return (strength * slowness + np.sqrt(1 - strength**2) * rng.normal(size=n))[:, None]

    def noise(size):
        return size * rng.normal(size=(n, len(steps)))

    accuracy = 0.1 + 0.9 / (1 + np.exp((flips[:, None] - steps).clip(max=2000) / 40)) + noise(0.005)
    loss = 2.3 - 2 * (accuracy - 0.1) - 0.2 * time * np.exp(-0.3 * hint(outputs))
    shown = {"heldout_accuracy": accuracy, "heldout_loss": loss + noise(0.005), "train_loss": loss + noise(0.02)}
    hidden, copied = {}, list(shown.values())
    for k in range(curves):
        if inside == "copies":
            hidden[f"inner{k}"] = np.exp(rng.normal() * (copied[k % 3] + noise(0.005 * (k % 2))))
        else:
            hidden[f"inner{k}"] = noise(1).cumsum(1) if k % 2 else noise(1)
    if inside == "cause":
        hidden["inner0"] = np.exp(-hint(correlation)) * time * (1 + rate[:, None]) + 1
    every, ids = shown | hidden, [f"s{own}-r{each:g}" for own, each in zip(seed, rate, strict=True)]
    size = n * len(steps)
    rows = {
        "run": pd.Categorical.from_codes(np.tile(np.arange(n).repeat(len(steps)), len(every)), ids),
        "step": np.tile(steps, n * len(every)),
        "probe": pd.Categorical(["behaviour" if name in shown else "own" for name in every]).repeat(size),
        "metric": pd.Categorical(list(every)).repeat(size),
        "value": np.ravel(list(every.values())),
    }
    alike = {"site": None, "variable": None, "control": "none"}
    rows |= {key: pd.Categorical([value]).repeat(size * len(every)) for key, value in alike.items()}
    rows["seed"] = seed[rows["run"].codes]
    task, words = {"name": "simulated"}, {"description": "the curves are made up", "positions": ["A"]}
    runs = [
        RunEvidence(name, int(own), "main", {"train.lr": float(each)}, AUDIT, {}, {}, task, words)
        for name, own, each in zip(ids, seed, rate, strict=True)
    ]
    declared = DECLARED | {"own": [Metric(name, name, "", None, Uses.INTERNALS) for name in hidden]}
    asked = {"landmarks": [LANDMARK], "horizon": HORIZON}
    evidence = Evidence("simulated", pd.DataFrame(rows), runs, [], declared, forecast=asked)
    return evidence, dict(zip(ids, flips, strict=True))
