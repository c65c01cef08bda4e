"""The training loss at any weights, against autograd on the hooked model."""

from math import log

import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy

from reachlens import models, probes, tasks
from reachlens.core.options import parse_options
from reachlens.core.plugins.finder import Finder
from reachlens.models import MODELS
from reachlens.models.own.user_model import UserModel
from reachlens.models.training.schedule import TrainOptions
from reachlens.probes.probe import Measurement, Probe
from reachlens.probes.recorder import AtWeights, Recorder

RECALL = tasks.create("recall", pairs=3, vocabulary=8, heldout=16)
PARITY = tasks.create("parity", bits=8, relevant=2, heldout=16)
FIXED = tasks.create("fixed")


@models.define
def with_dropout(task):
    return nn.Sequential(nn.Linear(8, 6), nn.Sequential(nn.Tanh(), nn.Dropout(0.5)), nn.Linear(6, 2))


def shown(task, model, look, step=0, **train):
    """What `look` makes of the checkpoint."""
    found = []

    class Look(Probe):
        name = "look"

        def measure(self, checkpoint):
            found.append(look(checkpoint))
            return Measurement()

    training = parse_options(TrainOptions, train, "train")
    if not isinstance(model, nn.Module):
        kind = MODELS.load(Finder()(MODELS, model))
        architecture = kind(kind.Options(), task)
        model = AtWeights(architecture, architecture.initial_weights(0), training.execution)
    model = UserModel(model, task) if isinstance(model, nn.Module) else model
    Recorder(task, {"look": Look(task, ())}, training=training).observe(step, model)
    return found[0]


def elsewhere(checkpoint):
    landscape = checkpoint.landscape
    batch, point = landscape.batch(1, 24), landscape.point * 1.5 + 0.01
    loss, gradient = landscape.at(point, batch)
    return batch, landscape.named(point), loss, landscape.named(gradient)


@pytest.mark.parametrize(
    ("task", "name", "handed_over"),
    [
        (RECALL, "attention-only", False),
        (RECALL, "attention-only", True),
        (FIXED, "transformer", False),
        (PARITY, "mlp", False),
        (PARITY, with_dropout, False),
    ],
)
def test_the_loss_and_gradient_at_other_weights_are_those_of_autograd(task, name, handed_over):
    model = models.create(name, task).eval()
    batch, weights, loss, gradient = shown(task, model if handed_over else name, elsewhere)
    own = dict(model.named_parameters()) if handed_over else model.state_dict()
    by_place = {each.data_ptr(): each for each in model.parameters()}
    for key, weight in weights.items():
        own[key].data.copy_(weight)
    logits = model(batch.tokens)
    if batch.targets is None:
        expected = cross_entropy(logits if logits.ndim == 2 else logits[:, -1], batch.labels)
    else:
        expected = cross_entropy(logits.flatten(0, 1), batch.targets.flatten())
    expected.backward()
    assert loss == pytest.approx(expected.item(), rel=1e-5)
    for key, part in gradient.items():
        torch.testing.assert_close(part, by_place[own[key].data_ptr()].grad, atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize(("task", "name"), [(RECALL, "transformer"), (FIXED, "transformer"), (PARITY, "mlp")])
def test_the_tuned_hessian_is_that_of_autograd_despite_the_relus(task, name):
    def product(checkpoint):
        landscape = checkpoint.landscape
        direction = landscape.point.sin()
        return landscape.named(landscape.hessian(landscape.point, landscape.batch(0, 32))(direction / direction.norm()))

    tuned, plain = (shown(task, name, product, tuned=each) for each in (True, False))
    torch.testing.assert_close(tuned, plain, atol=1e-5, rtol=1e-3)
    assert max(each.abs().max() for each in plain.values()) > 0.01


def test_a_function_is_given_the_checkpoint_unless_that_is_its_own_option():
    @probes.define
    def at_zero(checkpoint):
        landscape = checkpoint.landscape
        return {"loss": landscape.at(0 * landscape.point, landscape.batch(0, 8))[0], "first": bool(checkpoint.first)}

    @probes.define
    def with_option(checkpoint=3):
        return checkpoint

    model = nn.Sequential(nn.Linear(8, 6), nn.ReLU(), nn.Linear(6, 2))
    assert probes.measure(at_zero, model, PARITY, first=model).value.tolist() == pytest.approx([log(2), 1])
    assert probes.measure(with_option, model, PARITY, checkpoint=5).value.tolist() == [5]


def test_the_loss_and_the_frozen_weights_are_those_of_the_stage_that_led_there():
    train = {"loss": "hinge", "steps": 5, "lr": 0.1, "stage2.lr": 0.2, "stage2.frozen": ["blocks"]}

    def look(checkpoint):
        landscape = checkpoint.landscape
        loss, gradient = landscape.at(0 * landscape.point, landscape.batch(0, 16))
        gradient = landscape.named(landscape.at(landscape.point, landscape.batch(0, 16))[1])
        return checkpoint.recipe.lr, loss, bool(next(iter(gradient.values())).any())

    assert [shown(PARITY, "mlp", look, step, **train) for step in (5, 6)] == [(0.1, 1, True), (0.2, 1, False)]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_users_model_is_not_touched(dtype):
    model = nn.Sequential(nn.Linear(8, 6), nn.BatchNorm1d(6), nn.Dropout(), nn.Linear(6, 2)).to(dtype)
    model[0].bias.requires_grad_(False)
    model[3].weight.register_hook(lambda gradient: 1 / 0)
    before = [(each, each.clone(), each._version) for each in model.parameters()]
    state = torch.get_rng_state()
    *_, gradient = shown(PARITY, model, elsewhere)
    assert "0.bias" not in gradient and gradient["3.weight"].any()
    assert shown(PARITY, model, lambda checkpoint: checkpoint.recipe) is None
    for now, (then, values, version) in zip(model.parameters(), before, strict=True):
        assert now is then and now.equal(values) and now._version == version and now.grad is None
    assert torch.get_rng_state().equal(state) and model.training
