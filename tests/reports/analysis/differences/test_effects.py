from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from reachlens.reports.analysis.differences.cases import Case
from reachlens.reports.analysis.differences.contrasts import mean_contrast
from reachlens.reports.analysis.differences.effects import Effects
from reachlens.reports.analysis.forecasting.censored import fit_censored
from reachlens.reports.page.behaviour.effects import section
from reachlens.reports.page.blocks import Figure
from reachlens.reports.page.drawing.plots import draw

STEPS = np.arange(0, 1001, 20)
PACES = (0.9, 0.95, 1.0, 1.05, 1.1)
NEVER = 10**6


def rising(flip):
    """A straight line that crosses the bar of 0.53 exactly at `flip`."""
    return np.clip(0.06 + 0.47 * STEPS / flip, 0, 1)


def runs_at(density, flip, lead=0.5, paces=PACES):
    curves = [(rising(flip * pace), rising(flip * pace * (1 - lead))) for pace in paces]
    return [
        {"seed": seed, "density": density, "accuracy": accuracy, "signals": {"signal": signal}}
        for seed, (accuracy, signal) in enumerate(curves)
    ]


def findings(evidence):
    return {each.id: each.as_json() for analysis in Effects.of(evidence) for each in analysis.findings}


@pytest.mark.parametrize("censored", [0.3, 0.85])
def test_the_regression_agrees_with_scipy(censored):
    logs = np.random.default_rng(0).normal(6, 0.5, 60)
    end = np.quantile(logs, 1 - censored)
    fit = fit_censored(np.zeros((60, 0)), np.exp(np.minimum(logs, end)), logs < end)
    expected = stats.norm.fit(stats.CensoredData.right_censored(np.minimum(logs, end), logs >= end))
    assert (fit.intercept, fit.scale) == pytest.approx(expected, abs=1e-3)


def test_without_censoring_the_intervals_are_the_paired_one_and_welchs():
    first, second = np.random.default_rng(0).normal([[0], [1]], [[1], [3]], (2, 7))

    def cases(values):
        return [Case(seed, "", (value,), (True,)) for seed, value in enumerate(values)]

    paired = stats.ttest_rel(second, first).confidence_interval()
    welch = stats.ttest_ind(second[:4], first, equal_var=False).confidence_interval()
    assert mean_contrast(cases(first), cases(second)).limits == pytest.approx(paired)
    assert mean_contrast(cases(first), cases(second[:4]), paired=False).limits == pytest.approx(welch)


def test_a_delay_and_a_longer_lead_are_told_apart_against_the_most_data(evidence_from):
    found = findings(evidence_from(STEPS, runs_at(0.2, 600) + runs_at(0.5, 300, lead=0.7) + runs_at(1.0, 300)))
    assert {name: (each["verdict"], round(each["estimate"], 3)) for name, each in found.items()} == {
        "effect/flip/density 0.2": ("supported", 2),
        "effect/flip/density 0.5": ("refuted", 1),
        "effect/lead/signal/density 0.2": ("refuted", 0),
        "effect/lead/signal/density 0.5": ("supported", 0.2),
    }
    assert "flips 2.00 times as late" in found["effect/flip/density 0.2"]["summary"]
    assert not any(each["primary"] for each in found.values())


def test_a_run_that_never_flips_counts_as_later_than_its_last_step(evidence_from):
    (found, _) = findings(
        evidence_from(STEPS, runs_at(0.5, 1, paces=[700, 900, 940, NEVER, NEVER]) + runs_at(1.0, 300))
    ).values()
    at_last_step = stats.gmean([700, 900, 940, 1000, 1000]) / stats.gmean(PACES) / 300
    assert found["estimate"] > at_last_step
    assert (found["flipped"], found["runs"], found["seeds"]) == (3, 5, 5)


@pytest.mark.parametrize(("flips", "side"), [((NEVER, 300), "at_least"), ((300, NEVER), "at_most")])
def test_where_one_side_never_flips_there_is_a_bound_and_no_lead(flips, side, evidence_from):
    evidence = evidence_from(STEPS, runs_at(0.1, flips[0]) + runs_at(1.0, flips[1]))
    flip, lead = findings(evidence).values()
    assert (flip["verdict"], flip["estimate"], flip["interval"]) == ("supported", None, None)
    assert 2.8 < flip[side] ** (1 if side == "at_least" else -1) < 960 / 300
    assert (lead["verdict"], lead["estimate"], lead["reason"]) == ("inconclusive", None, "no flip")
    (figure,) = (each for each in section(evidence).blocks if isinstance(each, Figure))
    assert [b"not measured" in draw(panel)["svg"] for panel in figure.panels] == [False]


def test_a_shorter_run_is_not_taken_for_an_earlier_or_a_later_flip():
    short = [Case(seed, "", (5.0,), (False,)) for seed in range(5)]
    long = [Case(seed, "", (6 + seed / 10,), (True,)) for seed in range(5)]
    assert np.isnan(mean_contrast(long, short).limits).all()


def test_another_key_is_held_equal_where_runs_are_missing(evidence_from):
    """Width does nothing, but most of the wide runs that finished have little data."""
    runs = runs_at(1.0, 200) + runs_at(0.5, 800) + runs_at(1.0, 200)[:2] + runs_at(0.5, 800)[:2]
    evidence = evidence_from(STEPS, runs + runs_at(0.2, 850))
    made = [replace(run, point=run.point | {"model.d_model": 8 if int(run.id) >= 10 else 16}) for run in evidence.runs]
    found = findings(replace(evidence, runs=made))["effect/flip/d_model 8"]
    assert (found["reference"], found["verdict"] != "supported") == (16, True)
    assert found["interval"][0] < 1 < found["interval"][1]
    assert found["estimate"] == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize(
    ("runs", "reason", "remedy"),
    [
        (runs_at(0.5, NEVER) + runs_at(1.0, NEVER), "no flip", "Train for longer"),
        (runs_at(0.5, 600)[:1] + runs_at(1.0, 300)[:1], "too few seeds", "at least 3 seeds"),
        (runs_at(0.5, NEVER)[:2] + runs_at(1.0, 300)[:2], "too few seeds", "at least 3 seeds"),
        (runs_at(0.5, 400, paces=[0.6, 1, 1.8]) + runs_at(1.0, 300)[:3], "interval too wide", "About 10 seeds"),
    ],
)
def test_an_undecided_effect_has_the_right_remedy(runs, reason, remedy, evidence_from):
    found = findings(evidence_from(STEPS, runs))["effect/flip/density 0.5"]
    assert found["reason"] == reason
    assert remedy in found["remedy"]


def test_coarse_checkpoints_and_a_void_signal_give_no_verdict_on_the_lead(evidence_from):
    coarse = findings(evidence_from(STEPS, runs_at(0.5, 60, lead=0.1) + runs_at(1.0, 60)))
    assert coarse["effect/lead/signal/density 0.5"]["reason"] == "checkpoints too far apart"
    runs = [run | {"signals": {"signal": np.ones(len(STEPS))}} for run in runs_at(0.5, 600) + runs_at(1.0, 300)]
    assert findings(evidence_from(STEPS, runs))["effect/lead/signal/density 0.5"]["verdict"] == "void"


def test_one_condition_has_no_section(evidence_from):
    assert section(evidence_from(STEPS, runs_at(1.0, 300))) is None
