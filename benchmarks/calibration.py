"""How often each test passes a signal that it should reject, and how often it finds a planted effect.

python benchmarks/calibration.py [--studies 1000] [--seed 0] [--only timing spacing looks examples runs]
"""

import argparse
from collections import Counter
from dataclasses import replace
from functools import reduce

import numpy as np
from simulated_studies import BAR, CLASSES, NEVER, STEPS, Run, evidence_of, learning, retimed

from reachlens.reports.analysis import Finding, Verdict
from reachlens.reports.analysis.forecasting.information import Information
from reachlens.reports.analysis.races.onset import onset_finding
from reachlens.reports.analysis.races.precedence import leads
from reachlens.reports.analysis.races.rival import rival_finding
from reachlens.reports.analysis.statistics import over_seeds
from reachlens.studies.planning.looks import planned_seeds, with_look

SEEDS = 5
BLANK = Finding("", "", Verdict.INCONCLUSIVE, over_seeds([]), "")
PASSED = (Verdict.PRECEDES, Verdict.SUPPORTED)
COPIES = ("rescaled copy", "noisy copy", "non-margin copy", "count of steps", "blip")
SOFT = ("log accuracy", "top-3 margin")
SKEWED = ("skewed timing", "limit: earlier in 63% of seeds, far later in a few")
ASKED = {
    "order": (*COPIES, "always fires", *SKEWED, "planted: 25% earlier", "planted: 25% earlier, non-margin"),
    "rival": (*COPIES, *SOFT, "always fires", "skewed timing of log accuracy", "planted: 30% before log accuracy"),
    "onset": (*COPIES, *SOFT, "norm that drifts alike in controls", "noise", "planted: 40% of its rise is early"),
}
KINDS = dict.fromkeys(("non-margin copy", "count of steps", "log accuracy", ASKED["order"][-1]), "scale")
KINDS |= dict.fromkeys(ASKED["onset"][-3:], "free")


def timing_signals(rng, run, flip, mistimed, skewed):
    accuracy, margins, steps, is_main = run.accuracy, run.margins, run.steps, run.regime == "main"
    logs = 1 + np.log(accuracy.clip(0.01)) / np.log(CLASSES)
    like_logs = 1 / CLASSES + (1 - 1 / CLASSES) * logs.clip(0)  # it passes the bar where log accuracy is halfway
    slow = 0.4 * np.minimum(steps / (0.6 * flip), 1) + 0.6 * (accuracy - 1 / CLASSES) / (BAR - 1 / CLASSES)
    return {
        "rescaled copy": (7 * margins > 0).mean(1),
        "noisy copy": (margins + rng.normal(size=margins.shape) > 0).mean(1),
        "non-margin copy": 0.3 + 0.7 * accuracy + 0.01 * rng.normal(size=len(steps)),
        "count of steps": np.minimum(steps / 400, 1),
        "blip": np.where((steps >= 5) & (steps <= 19) & is_main, 0.9, accuracy),
        "always fires": np.where((steps > 100) & is_main, 0.9, accuracy),
        "log accuracy": logs,
        "top-3 margin": run.curves["top3_accuracy"],
        "skewed timing": retimed(rng, run, accuracy, mistimed),
        "limit: earlier in 63% of seeds, far later in a few": retimed(rng, run, accuracy, skewed),
        "skewed timing of log accuracy": retimed(rng, run, like_logs, mistimed),
        "norm that drifts alike in controls": 10 + rng.lognormal(0, 0.2) * np.sqrt(steps) + rng.normal(size=len(steps)),
        "noise": rng.normal(size=len(steps)),
        "planted: 25% earlier": retimed(rng, run, accuracy, 0.75 * rng.lognormal(0, 0.1)),
        "planted: 25% earlier, non-margin": 0.3 + 0.7 * retimed(rng, run, accuracy, 0.75 * rng.lognormal(0, 0.1)),
        "planted: 30% before log accuracy": retimed(rng, run, like_logs, 0.7 * rng.lognormal(0, 0.1)),
        "planted: 40% of its rise is early": slow + 0.03 * rng.normal(size=len(steps)),
    }


def timing(rng):
    """Runs that flip early, flip late, and never do, with random-label controls. A mistiming is a seed's own."""
    runs = []
    for seed in range(SEEDS):
        pace, mistimed, skewed = rng.lognormal(0, 0.2), rng.lognormal(0, 0.4), np.exp(0.3 * (rng.exponential() - 1))
        for typical, regime in ((400, "main"), (900, "main"), (NEVER, "main"), (400, "random-labels")):
            flip = typical * pace * rng.lognormal(0, 0.15) if regime == "main" else NEVER
            runs.append(run := learning(rng, seed, typical, flip, regime))
            run.signals = timing_signals(rng, run, flip, mistimed, skewed)
    evidence = evidence_of(runs, KINDS)
    by_name = {lead.signal.name: lead for lead in leads(evidence)}
    tests = {
        "order": by_name.__getitem__,
        "rival": lambda name: rival_finding(evidence, by_name[name], BLANK),
        "onset": lambda name: onset_finding(evidence, evidence.signals[name], BLANK),
    }
    return {(test, name): tests[test](name).verdict for test, names in ASKED.items() for name in names}


def rising(flip, steps=STEPS):
    return 1 / CLASSES + (1 - 1 / CLASSES) / (1 + (flip / np.maximum(steps, 1e-3)) ** 4)


def spacing(rng):
    """In two conditions of five, both curves cross between the same two checkpoints, and the signal jumps higher."""
    runs, steps = [], np.arange(0, 1801, 50)
    for seed in range(SEEDS):
        for typical in (30, 40, 600, 800, 1000):
            accuracy = rising(typical * rng.lognormal(0, 0.1), steps)
            runs.append(run := Run(seed, typical, {"heldout_accuracy": accuracy}, steps=steps))
            steep = np.where(accuracy > BAR, 1, accuracy) if typical < 100 else accuracy
            run.signals = {"mixed spacing": retimed(rng, run, steep, 1)}
            run.signals["planted: 25% earlier, mixed spacing"] = retimed(rng, run, steep, 0.75 * rng.lognormal(0, 0.1))
    return {("order", lead.signal.name): lead.verdict for lead in leads(evidence_of(runs))}


def looks(rng):
    """Seeds are added until there is a verdict, at planned looks or by hand."""
    runs, verdicts = [], {}
    for seed in range(40):
        runs.append(run := Run(seed, 0, {"heldout_accuracy": rising(500 * rng.lognormal(0, 0.2))}))
        mistimed = rng.lognormal(0, 0.4)
        run.signals = {"": retimed(rng, run, run.accuracy, mistimed)}
        run.signals["planted: 25% earlier, "] = retimed(rng, run, run.accuracy, 0.75 * mistimed)
    whole = evidence_of(runs, primary=())
    plans = {"planned looks": (planned_seeds(5, 40), 40), "looks by hand": (range(5, 41, 5), None)}
    for how, (counts, budget) in plans.items():
        taken = reduce(lambda before, seeds, budget=budget: with_look(before, seeds, seeds, budget), counts, [])
        rates = {look["seeds"]: look["error_rate"] for look in taken}
        for lead in leads(whole):
            if lead.signal.name and how == "looks by hand":
                continue
            seen = (replace(lead, races=lead.races[:seeds], level=1 - rate).verdict for seeds, rate in rates.items())
            verdicts["order", lead.signal.name + how] = next((v for v in seen if v is not Verdict.INCONCLUSIVE), None)
    return verdicts


def information(test, runs):
    evidence = evidence_of(runs, dict.fromkeys(runs[0].signals, "free"))
    judge = Information(evidence)
    return {(test, name): judge.finding(signal, BLANK).verdict for name, signal in evidence.signals.items()}


def examples(rng):
    runs = [learning(rng, seed, 0, 600 * rng.lognormal(0, 0.2), examples=200) for seed in range(SEEDS)]
    for run in runs:
        margins = run.margins
        run.signals = {
            "rescaled copy": np.exp(margins),
            "noisy copy": margins + 0.5 * rng.normal(size=margins.shape),
            "planted: correlates 0.6 with an example's pace": 0.6 * run.pace + 0.8 * rng.normal(size=margins.shape),
        }
    return information("information, per example", runs)


def whole_runs(rng):
    """Eight conditions, the slowest of which often do not flip."""
    runs = []
    for seed in range(SEEDS):
        for typical in np.geomspace(500, 1500, 8).round():
            pace = rng.normal()
            runs.append(run := learning(rng, seed, typical, typical * np.exp(0.3 * pace), examples=200))
            run.signals = {
                "rescaled copy": np.exp(run.curves["heldout_loss"]),
                "noisy copy": run.curves["heldout_loss"] + 0.02 * rng.normal(size=len(run.steps)),
                "count of steps": 1.0 * run.steps,
                "planted: correlates 0.95 with a run's pace": np.sqrt(run.steps)
                * (10 - 0.95 * pace + 0.31 * rng.normal()),
            }
    return information("information, per run", runs)


LAYOUTS = {"timing": timing, "spacing": spacing, "looks": looks, "examples": examples, "runs": whole_runs}


def passes(layout, studies, seed=0):
    """By test and signal, the number of studies in which the signal passed."""
    counts = Counter()
    for study in range(studies):
        found = LAYOUTS[layout](np.random.default_rng([seed, study]))
        counts.update({case: verdict in PASSED for case, verdict in found.items()})
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", nargs="+", choices=LAYOUTS, default=list(LAYOUTS))
    arguments = parser.parse_args()
    print(f"| test | signal | passed, of {arguments.studies:,} |\n|---|---|---|")
    for layout in arguments.only:
        for (test, name), number in passes(layout, arguments.studies, arguments.seed).items():
            print(f"| {test} | {name} | {number:d} |", flush=True)


if __name__ == "__main__":
    main()
