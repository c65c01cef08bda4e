"""The probe `weights`, on weights that are set by hand, and in the report of the study `parity`."""

from math import log

import pytest
import torch
from torch import nn

from reachlens import probes, tasks
from reachlens.probes.checkpoint import Checkpoint, Examples
from reachlens.probes.progress.weights import WeightSizes
from reachlens.tasks import InputError

PARITY = tasks.create("parity", bits=8, relevant=2, heldout=16)
RELEVANT = torch.isin(torch.arange(8), torch.from_numpy(PARITY.relevant)).float()
EVEN = torch.ones(8)


def measured(weights, task=PARITY, **options):
    probe = WeightSizes(task, (), options=WeightSizes.Options(**options))
    found = probe.checked_measure(Checkpoint(Examples(task), None, False, None, weights=weights))
    return {row.metric: row.value for row in found.rows}


@pytest.mark.parametrize(
    ("neurons", "neuron_share", "layer_share", "neuron_concentration"),
    [
        ([EVEN, -3 * EVEN], 1 / 4, 1 / 4, 0),
        ([EVEN, -2 * RELEVANT], 1, 10 / 16, 1 - log(2) / log(8)),
        ([1 - RELEVANT, 0 * EVEN], 0, 0, 1 - log(6) / log(8)),
    ],
    ids=["even", "one neuron has found them", "on the others, beside a dead neuron"],
)
def test_shares_are_those_of_the_squared_weights(neurons, neuron_share, layer_share, neuron_concentration):
    first = torch.stack(neurons)
    found = measured({"first": first, "bias": torch.tensor([3.0, 4.0])})
    shares = first.square().sum(0) / first.square().sum()
    expected = {"neuron_relevant_share": neuron_share, "layer_relevant_share": layer_share}
    expected |= {"neuron_concentration": neuron_concentration, "weight_norm": float(first.square().sum() + 25) ** 0.5}
    expected["layer_concentration"] = 1 - float(torch.distributions.Categorical(shares).entropy()) / log(8)
    assert found == pytest.approx(expected, abs=1e-5)


def test_a_layer_of_zeros_has_no_shares():
    found = measured({"first": torch.zeros(2, 8)})
    assert found.pop("weight_norm") == 0 and len(found) == 4 and torch.tensor(list(found.values())).isnan().all()


def test_the_first_layer_is_told_from_a_later_one_of_its_shape():
    weights = {"blocks.0.layer.weight": EVEN[None], "embed.weight": RELEVANT[None]}
    assert measured(weights)["layer_relevant_share"] == 1
    assert measured(weights, first_layer="blocks.0.layer.weight")["layer_relevant_share"] == 1 / 4
    with pytest.raises(InputError, match=r"first_layer: weights cannot use 'embed'.*embed.weight"):
        measured(weights, first_layer="embed")


def test_a_task_of_tokens_has_only_the_norm():
    task, weights = tasks.create("parity", bits=8, as_tokens=True, heldout=16), {"first": torch.tensor([[3j, 4]])}
    assert measured(weights, task) == {"weight_norm": 5}
    assert [signal.name for signal in WeightSizes(task, ()).signals()] == ["weight_norm@all"]
    with pytest.raises(InputError, match="a task of two or more numbers"):
        measured(weights, task, first_layer="first")


def test_a_users_model_on_a_users_floats_has_no_relevant_share():
    x = torch.randn(200, 4, generator=torch.Generator().manual_seed(0))
    task = tasks.from_tensors(train=(x[:150], (x[:150, 0] > 0).long()), heldout=(x[150:], (x[150:, 0] > 0).long()))
    model = nn.Sequential(nn.Linear(4, 4), nn.ReLU(), nn.Linear(4, 2))
    model[0].weight.data[:, 1:] = 0
    found = probes.measure("weights", model, task).set_index("metric").value.to_dict()
    norm = float(nn.utils.parameters_to_vector(model.parameters()).detach().norm())
    assert found == pytest.approx({"weight_norm": norm, "neuron_concentration": 1, "layer_concentration": 1})


def test_the_study_finds_the_relevant_bits_only_with_true_labels_and_speaks_of_its_own_task(small):
    results = small("parity")
    rows = results.measurements.query("metric == 'layer_relevant_share' and step == step.max()")
    shares = rows.groupby("regime", observed=True).value.agg(["min", "max"])
    assert shares.loc["main", "min"] > 0.4 > shares.loc["random-labels", "max"]  # twice the untrained share
    text = (results.path / "report.md").read_text().partition("The resolved study")[0].lower()
    assert "each input's share of the first layer" in text
    assert [word for word in ("context", "retrieval", "density", "embedding") if word in text] == []
