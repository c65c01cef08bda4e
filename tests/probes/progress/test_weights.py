"""The probe `weights`, on weights that are set by hand, and in the report of the study `parity`."""

from copy import deepcopy
from math import log

import pytest
import torch
from torch import nn

from reachlens import probes, tasks
from reachlens.probes.checkpoint import Checkpoint, Examples
from reachlens.probes.progress.weights import WeightSizes, stable_rank
from reachlens.tasks import InputError

PARITY = tasks.create("parity", bits=8, relevant=2, heldout=16)
RELEVANT = torch.isin(torch.arange(8), torch.from_numpy(PARITY.relevant)).float()
EVEN = torch.ones(8)


def measured(weights, task=PARITY, **options):
    probe = WeightSizes(task, (), options=WeightSizes.Options(**options))
    found = probe.checked_measure(Checkpoint(Examples(task), None, False, None, weights=weights))
    return {row.metric: row.value for row in found.rows if row.site is None and row.metric != "mean_stable_rank"}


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
    found.pop("relevant_product")
    assert found == pytest.approx(expected, abs=1e-5)


def test_the_relevant_product_needs_every_relevant_input():
    lopsided = RELEVANT * (RELEVANT.cumsum(0) == 1)
    assert measured({"first": torch.stack([RELEVANT, -RELEVANT, EVEN])})["relevant_product"] == pytest.approx(1)
    assert measured({"first": torch.stack([EVEN, EVEN])})["relevant_product"] == pytest.approx(1 / 4)
    found = measured({"first": torch.stack([lopsided, lopsided])})
    assert (found["neuron_relevant_share"], found["relevant_product"]) == (1, 0)


def test_a_layer_of_zeros_has_no_shares():
    found = measured({"first": torch.zeros(2, 8)})
    assert found.pop("weight_norm") == 0 and len(found) == 5 and torch.tensor(list(found.values())).isnan().all()


def test_the_first_layer_is_told_from_a_later_one_of_its_shape():
    weights = {"blocks.0.layer.weight": EVEN[None], "embed.weight": RELEVANT[None]}
    assert measured(weights)["layer_relevant_share"] == 1
    assert measured(weights, first_layer="blocks.0.layer.weight")["layer_relevant_share"] == 1 / 4
    with pytest.raises(InputError, match=r"first_layer: weights cannot use 'embed'.*embed.weight"):
        measured(weights, first_layer="embed")


def test_a_task_of_tokens_has_only_the_norm():
    task, weights = tasks.create("parity", bits=8, as_tokens=True, heldout=16), {"first": torch.tensor([[3j, 4]])}
    assert measured(weights, task) == {"weight_norm": 5}
    assert [signal.name for signal in WeightSizes(task, ()).signals()] == [
        "weight_norm@all",
        "weight_distance@all",
        "stable_rank@all",
    ]
    with pytest.raises(InputError, match="a task of two or more numbers"):
        measured(weights, task, first_layer="first")


def test_a_users_model_on_a_users_floats_has_no_relevant_share():
    x = torch.randn(200, 4, generator=torch.Generator().manual_seed(0))
    task = tasks.from_tensors(train=(x[:150], (x[:150, 0] > 0).long()), heldout=(x[150:], (x[150:, 0] > 0).long()))
    model = nn.Sequential(nn.Linear(4, 4), nn.ReLU(), nn.Linear(4, 2))
    model[0].weight.data[:, 1:] = 0
    rows = probes.measure("weights", model, task).query("site.isna() and metric != 'mean_stable_rank'")
    found = rows.set_index("metric").value.to_dict()
    norm = float(nn.utils.parameters_to_vector(model.parameters()).detach().norm())
    assert found == pytest.approx({"weight_norm": norm, "neuron_concentration": 1, "layer_concentration": 1})


@pytest.mark.parametrize("side", [6, 600], ids=["exact", "by iteration"])
def test_stable_rank_is_that_of_the_singular_values(side):
    generator = torch.Generator().manual_seed(0)
    left, right = (torch.linalg.qr(torch.randn(size, 3, generator=generator))[0] for size in (side, side + 2))
    assert stable_rank(left * torch.tensor([2.0, 1, 1]) @ right.T) == pytest.approx(6 / 4, rel=1e-3)
    assert stable_rank(torch.eye(side)) == pytest.approx(side, rel=1e-3)


def test_only_a_tensor_that_changed_has_moved():
    model = nn.Sequential(nn.Linear(8, 4), nn.ReLU(), nn.Linear(4, 2))
    first = deepcopy(model)
    model[0].weight.data[0, :2] += torch.tensor([3.0, 4])
    model[2].weight.data[:] = torch.tensor([[0.0, 2, 0, 0], [0, 1, 0, 0]])
    first[2].load_state_dict(model[2].state_dict())
    rows = probes.measure("weights", model, PARITY, first=first)
    by_tensor = rows.pivot(index="site", columns="metric", values="value")
    assert by_tensor.tensor_distance.dropna().tolist() == pytest.approx([0, 5, 0, 0])
    assert by_tensor.loc["2.weight", ["tensor_norm", "stable_rank", "column_concentration"]].tolist() == pytest.approx(
        [5**0.5, 1, 1]
    )
    assert rows.query("metric == 'weight_distance'").value.item() == pytest.approx(5)
    assert not probes.measure("weights", model, PARITY).metric.str.contains("distance").any()
    with pytest.raises(InputError, match="first: its weights have other names or shapes"):
        probes.measure("weights", model, PARITY, first=nn.Sequential(nn.Linear(8, 3), nn.ReLU(), nn.Linear(3, 2)))


def test_the_study_finds_the_relevant_bits_only_with_true_labels_and_speaks_of_its_own_task(small):
    results = small("parity")
    rows = results.measurements.query("metric == 'layer_relevant_share' and step == step.max()")
    shares = rows.groupby("regime", observed=True).value.agg(["min", "max"])
    assert shares.loc["main", "min"] > 0.4 > shares.loc["random-labels", "max"]  # twice the untrained share
    text = (results.path / "report.md").read_text().partition("The resolved study")[0].lower()
    assert "each input's share of the first layer" in text
    assert [word for word in ("context", "retrieval", "density", "embedding") if word in text] == []
