import numpy as np
import pandas as pd
import pytest

from reachlens.probes.catalogue import DECLARED
from reachlens.reports.analysis.behaviour.bridge import Bridge
from reachlens.reports.analysis.evidence import Evidence, RunEvidence


def bridge_findings(flips):
    """From each body's flip step in each seed. Every curve ends at 1."""
    steps, runs, frames = np.arange(0, 1001, 20), [], []
    for body, by_seed in flips.items():
        for seed, flip in enumerate(by_seed):
            point, audit = {"model.weights": body}, {"floor": 0.0, "ceiling": 1.0}
            named = {"words": {}, "task": {"name": "fixed"}, "model": {"name": "pretrained"}}
            runs.append(RunEvidence(f"{body}{seed}", seed, "main", point, audit, {}, {}, **named))
            values = np.clip((steps - flip) / 200 + 0.5, 0, 1)
            frames.append(pd.DataFrame({"run": runs[-1].id, "step": steps, "value": values}))
    rows = pd.concat(frames).assign(
        metric="heldout_accuracy", site=None, variable=None, control="none", probe="behaviour"
    )
    return [finding for each in Bridge.of(Evidence("simulated", rows, runs, [], DECLARED)) for finding in each.findings]


def test_the_finding_fires_on_a_gain_that_only_pairing_shows():
    (finding,) = bridge_findings({"pretrained": [200, 400, 600], "random": [300, 520, 680]})
    assert (finding.verdict, finding.estimate.seeds) == ("supported", 3)
    assert finding.estimate.mean == pytest.approx(0.1)


@pytest.mark.parametrize(
    ("rivals", "verdicts"),
    [
        ({"random": [240, 340, 620]}, ["inconclusive"]),
        ({"random": [300, 500]}, ["inconclusive"]),
        ({"random": [120, 300, 500], "library-init": [500, 700, 880]}, ["refuted"]),
        ({}, []),
    ],
)
def test_the_finding_does_not_fire_on_noise_two_seeds_or_a_weak_rival_alone(rivals, verdicts):
    assert [each.verdict for each in bridge_findings({"pretrained": [200, 400, 600]} | rivals)] == verdicts
