"""How often a backtest errs on simulated studies, how often its intervals hold, and how long it takes.

python benchmarks/forecasts.py [STUDIES]
"""

import sys
from time import process_time

import numpy as np
from simulated_flips import BAR, LANDMARK, flips_study

from reachlens.reports.analysis import Verdict
from reachlens.reports.analysis.forecasting.backtest import Backtest
from reachlens.reports.analysis.forecasting.curves import InformationSet, curves_of
from reachlens.reports.analysis.forecasting.gains import gain
from reachlens.reports.analysis.forecasting.history import History, RunSoFar

INTERNALS = InformationSet.INTERNALS
CASES = {"noise": ("noise", 0.5), "copies of the outputs": ("copies", 0.8), "a planted cause": ("cause", 0.5)}
"""What the internals are, and the outputs' correlation with the log flip."""
RATES = [(1.0,), (0.6, 0.0)]  # in the second, a quarter of one setting's runs end too soon, and the other never flips


def judge(case, number):
    """Whether the internals are found to help in one study of 40 seeds, and the coverage of their intervals."""
    (inside, outputs), rng = CASES[case], np.random.default_rng([list(CASES).index(case), number])
    options = {"rates": RATES[number % 2], "correlation": 0.95, "outputs": outputs, "steps": np.arange(0, 2001, 100)}
    found = gain(Backtest(flips_study(rng, inside, **options)[0]), INTERNALS, [LANDMARK])
    return found.verdict is Verdict.SUPPORTED, found.details["coverage"]


def timings():
    """Of 200 runs in five settings, with 300 internal curves at 41 checkpoints."""
    rates, rng = (0.6, 0.7, 0.8, 0.9, 1.0), np.random.default_rng(0)
    past, new = (flips_study(rng, "cause", seeds, rates, curves=300)[0] for seeds in (40, [100, 101]))
    past.forecast.pop("landmarks")
    curves = curves_of(new.measurements, new.declared)
    runs = [RunSoFar(run.id, run.seed, run.point, curves[run.id], LANDMARK, BAR) for run in new.main]
    start, history = process_time(), History(past)
    assert not history.forecast(runs[0]).reason
    print(f"the first forecast from 200 runs: {(first := process_time()) - start:.2f} s")
    for run in runs[1:]:
        history.forecast(run)
    print(f"each further one: {((start := process_time()) - first) / len(runs[1:]):.2f} s")
    rows = len(Backtest(past).table())
    print(f"their backtest, of {rows} rows: {process_time() - start:.1f} s")


def main(studies=200):
    timings()
    for case in CASES:
        found, coverage = np.array([judge(case, number) for number in range(studies)]).T
        covered = f"{coverage[::2].mean():.1%}, and {coverage[1::2].mean():.1%} with censored runs"
        print(f"{case}: found to help in {found.sum():.0f} of {studies}; intervals cover {covered}", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
