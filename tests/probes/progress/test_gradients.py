"""The probe `gradients`, on gradients that are set by hand, and against a Hessian that is written out."""

import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy

from reachlens import probes, tasks
from reachlens.probes.checkpoint import Examples
from reachlens.probes.progress.gradients import agreement, top_eigenvalue
from reachlens.tasks import InputError

X = torch.randn(2100, 16, generator=torch.Generator().manual_seed(0))
TASK = tasks.from_tensors(train=(X[:2048], (X[:2048, 0] > 0).long()), heldout=(X[2048:], (X[2048:, 0] > 0).long()))


def measured(model, task=TASK, **options):
    return probes.measure("gradients", model, task, **options).set_index("metric").value.to_dict()


def test_the_statistics_of_two_batches():
    found = {name: value.item() for name, value in agreement(torch.tensor([[4.0, 3], [4, -3]])).items()}
    expected = {"gradient_norm": 4, "gradient_noise": 3, "gradient_ratio": 4 / 3, "gradient_agreement": 7 / 25}
    assert found == pytest.approx(expected)


def test_the_halves_agree_only_where_there_is_something_to_learn():
    model = nn.Sequential(nn.Linear(16, 16), nn.Linear(16, 2))
    model[0].weight.data[:] = torch.eye(16)
    for each in (model[0].bias, *model[1].parameters()):
        each.data.zero_()
    true, shuffled = (measured(model, each, batch_size=128, batches=16) for each in (TASK, tasks.random_labels(TASK)))
    assert true["gradient_agreement"] > 0.9 and true["gradient_ratio"] > 5
    assert abs(shuffled["gradient_agreement"]) < 0.6 and 0.5 < shuffled["gradient_ratio"] < 1.5


def test_the_top_eigenvalue_is_the_highest_and_not_the_largest_in_size():
    eigenvalues = torch.tensor([-9.0, 1, 2, 4])
    assert top_eigenvalue(lambda v: eigenvalues * v, torch.ones(4), 20) == pytest.approx(4)
    assert top_eigenvalue(lambda v: 0 * v, torch.ones(4), 20) == 0


def test_the_gradient_and_the_sharpness_are_those_of_the_whole_hessian():
    torch.manual_seed(0)
    model, examples = nn.Sequential(nn.Linear(16, 4), nn.ReLU(), nn.Linear(4, 2)), Examples(TASK).shuffled()

    def loss(w, n):
        hidden = (examples.tokens[:n] @ w[:64].view(4, 16).T + w[64:68]).relu()
        return cross_entropy(hidden @ w[68:76].view(2, 4).T + w[76:], examples.labels[:n])

    w = nn.utils.parameters_to_vector(model.parameters()).detach()
    top = torch.linalg.eigvalsh(torch.autograd.functional.hessian(lambda w: loss(w, 24), w))[-1].item()
    found = measured(model, iterations=30)
    assert found["sharpness"] == pytest.approx(top, rel=1e-4)
    assert found["gradient_norm"] == pytest.approx(torch.func.grad(loss)(w, 96).norm().item(), rel=1e-4)
    assert 0.8 * top < measured(model)["sharpness"] <= top * 1.0001


def test_a_model_without_a_second_derivative_is_told_what_to_set():
    model = nn.Sequential(nn.Linear(16, 4), nn.Hardsigmoid(), nn.Linear(4, 2))
    with pytest.raises(InputError, match=r"iterations: sharpness needs a second derivative.*use 0"):
        measured(model)
    assert "sharpness" not in measured(model, iterations=0)
