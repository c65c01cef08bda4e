"""The recorder, which every caller shows its models to."""

import re
from pathlib import Path

import pytest
import torch

from reachlens import tasks
from reachlens.models.own.user_model import UserModel
from reachlens.models.protocols import Execution
from reachlens.models.transformer.transformer import Transformer
from reachlens.probes.behaviour import Behaviour
from reachlens.probes.probe import Measurement
from reachlens.probes.reach.reachability import Reachability
from reachlens.probes.recorder import AtWeights, DivergedError, Recorder

TASK = tasks.create("fixed", n_a=12, n_b=12, modulus=3)
ARCHITECTURE = Transformer(Transformer.Options(d_model=8), TASK)
UNTRAINED = AtWeights(ARCHITECTURE, ARCHITECTURE.initial_weights(0), Execution())


def recorder(*kinds, **options):
    return Recorder(TASK, {kind.name: kind(TASK, ARCHITECTURE.sites) for kind in kinds}, **options)


def test_it_returns_and_keeps_what_the_probes_that_are_due_measured():
    both = recorder(Behaviour, Reachability, steps={"reachability": [0]})
    first, second = both.observe(0, UNTRAINED), both.observe(5, UNTRAINED)
    assert (list(first), list(second)) == (["behaviour", "reachability"], ["behaviour"])
    assert both.rows["reachability"] == [(0, row) for row in first["reachability"].rows]
    assert list(both.arrays["behaviour", "logit_margin"]) == [0, 5]


def test_it_does_not_touch_a_model_when_no_probe_is_due():
    assert recorder(Behaviour, steps={"behaviour": []}).observe(0, None) == {}


def test_bulky_arrays_come_only_at_stored_steps():
    one = recorder(Reachability, stored=[1])
    assert ["neighbours/hook_embed" in one.observe(step, UNTRAINED)["reachability"].arrays for step in (0, 1)] == [0, 1]


def test_a_model_in_training_measures_as_its_weights_do_and_is_left_as_it_was():
    model, one = ARCHITECTURE.build(UNTRAINED.weights).train(), recorder(Behaviour)
    ours, theirs = (one.observe(0, each)["behaviour"].rows for each in (UNTRAINED, UserModel(model, TASK)))
    assert [row.value for row in theirs] == pytest.approx([row.value for row in ours], abs=1e-5)
    assert model.training
    assert all(weight.requires_grad for weight in model.parameters())


def test_a_model_that_has_diverged_leaves_no_rows():
    one, weights = recorder(Behaviour), {name: each * torch.nan for name, each in UNTRAINED.weights.items()}
    with pytest.raises(DivergedError, match="by step 7"):
        one.observe(7, UNTRAINED._replace(weights=weights))
    assert one.rows == {"behaviour": []}


def test_a_repeated_row_is_refused():
    class Stuttering(Behaviour):
        def measure(self, checkpoint):
            return Measurement(super().measure(checkpoint).rows * 2)

    with pytest.raises(ValueError, match="twice"):
        recorder(Stuttering).observe(0, UNTRAINED)


def test_nothing_else_drives_a_probe():
    root = Path(__file__).parents[2]
    sources = [path for folder in ("probes", "studies", "benchmarks") for path in (root / folder).rglob("*.py")]
    driving = re.compile(rb"\bCheckpoint\(|\.checked_measure\(|(?<!self)\.measure\(checkpoint")
    assert [path.name for path in sources if driving.search(path.read_bytes())] == ["recorder.py"]
