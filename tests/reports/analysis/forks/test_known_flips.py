"""The limit and the test of cause, on made-up runs and forks whose flips are known."""

from dataclasses import replace

import numpy as np
import pytest
from simulated_studies import BAR, Run, evidence_of

from reachlens.reports.analysis import Curve
from reachlens.reports.analysis.evidence import ForkEvidence
from reachlens.reports.analysis.forks.cause import Cause
from reachlens.reports.analysis.forks.limit import Limit, limit, scatter

STEPS, AT, NEVER = np.arange(0, 4001, 20), 200, 1e9


def rising(flip):
    return np.clip(BAR + (STEPS - flip) / 400, 0.1, 1)


def study(flips, forks, **table):
    """`forks` has, for each run, the flip and the other fields of each of its forks."""
    late = STEPS >= AT
    made = {
        str(place): [
            ForkEvidence(AT, {"heldout_accuracy": Curve(STEPS[late], rising(flip)[late])}, *rest) for flip, *rest in own
        ]
        for place, own in enumerate(forks)
    }
    runs = [Run(seed, 1, {"heldout_accuracy": rising(flip)}, steps=STEPS) for seed, flip in enumerate(flips)]
    return evidence_of(runs, primary=(), forks=made, fork=table)


def copies(flips):
    return study(flips[:, 0], flips[:, 1:, None], step=[AT], copies=flips.shape[1] - 1)


def cause(unedited, edited, matched, action="reset"):
    forks = [
        [(own, "a", False, ["L0H0"]), (other, "a", True, ["L0H1"])] for own, other in zip(edited, matched, strict=True)
    ]
    edit = {"action": action, "part": ["L0H0"], "matched": ["L0H1"], "step": AT}
    return Cause.of(study(unedited, forks, edit={"a": edit}))[0].findings[0]


@pytest.mark.parametrize("siblings", [2, 4])
def test_the_scatter_of_few_siblings_is_the_error_of_the_true_median(siblings):
    logs = np.random.default_rng(0).normal(0, 0.1, (3000, siblings))
    assert np.mean([scatter(np.exp(each)) for each in logs]) == pytest.approx(np.abs(logs).mean(), rel=0.03)


@pytest.mark.parametrize(("between", "within", "verdict"), [(0.3, 0.02, "supported"), (0.0, 0.2, "refuted")])
def test_the_limit_is_the_noise_within_a_run_whatever_lies_between_runs(between, within, verdict):
    rng = np.random.default_rng(0)
    evidence = copies(1000 * rng.lognormal(0, between, (40, 1)) * rng.lognormal(0, within, (40, 4)))
    low, high = limit(evidence, AT).interval
    assert low < np.expm1(within * np.sqrt(2 / np.pi)) < high < 1.4 * low
    assert Limit.of(evidence)[0].findings[0].verdict == verdict


def test_the_limit_leaves_out_runs_with_nothing_to_time_and_censors_forks():
    evidence = copies(np.array([[150, 900], [NEVER, NEVER], [1000, NEVER], [1000, 1000]]))
    assert limit(evidence, AT).per_seed == pytest.approx({2: np.expm1(np.log(4) / np.sqrt(2)), 3: 0})
    assert "1 of the runs and forks never flipped" in Limit.of(evidence)[0].findings[0].summary


def test_the_limit_can_time_a_step_of_the_loss():
    def losses(flip):
        return 2 - np.clip(0.5 + (STEPS - flip) / 400, 0, 1)

    evidence = evidence_of([Run(0, 1, {"heldout_accuracy": 0 * STEPS, "heldout_loss": losses(1000)}, steps=STEPS)])
    run = replace(evidence.runs[0], audit=evidence.runs[0].audit | {"plateaus": [{"loss": 2}, {"loss": 1}]})
    fork = ForkEvidence(AT, {"heldout_loss": Curve(STEPS[10:], losses(2000)[10:])})
    evidence = replace(evidence, runs=[run], forks={run.id: [fork]})
    assert limit(evidence, AT, loss_step=1).mean == pytest.approx(np.expm1(np.log(2) / np.sqrt(2)))
    assert limit(evidence, AT).mean is None


FLIPS = np.array([600.0, 800, 1000, 1200, 1400])


@pytest.mark.parametrize(
    ("edited", "matched", "action", "verdict"),
    [
        (1.5, 1.0, "reset", "supported"),
        (1.5, 1.5, "reset", "refuted"),
        (1.0, 0.6, "reset", "refuted"),
        (1.02, 1.0, "reset", "refuted"),
        (0.6, 1.0, "reset", "refuted"),
        (0.6, 1.0, "supply", "supported"),
        (NEVER, 1.0, "ablate", "supported"),
        (NEVER, NEVER, "ablate", "inconclusive"),
    ],
)
def test_a_cause_must_beat_both_the_unedited_run_and_the_matched_part(edited, matched, action, verdict):
    finding = cause(FLIPS, edited * FLIPS, matched * FLIPS, action)
    assert (finding.id, finding.verdict) == ("cause/a", verdict)
    assert finding.reason == ("no flip" if verdict == "inconclusive" else None)
    assert edited == NEVER or finding.estimate.mean == pytest.approx(edited - 1)


def test_where_nothing_flips_there_is_no_estimate():
    finding = cause(*[NEVER * FLIPS] * 3)
    assert (finding.reason, finding.estimate.mean) == ("no flip", None)


def test_edits_that_only_add_noise_are_seldom_called_causes():
    rng = np.random.default_rng(0)
    found = [cause(*(FLIPS * rng.lognormal(0, 0.2, (3, 5)))).verdict for _ in range(60)]
    assert found.count("supported") <= 3
