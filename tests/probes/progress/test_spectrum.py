"""The probe `spectrum`, on activations whose spectrum is known, and against CKA's definition by kernels."""

from copy import deepcopy
from math import exp, isnan, log

import pytest
import torch
from torch import nn

from reachlens import probes, tasks
from reachlens.probes.progress.spectrum import centred, cka, spectrum

PARITY = tasks.create("parity", bits=8, relevant=2, heldout=16)


def normal(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)


@pytest.mark.parametrize(("n", "d"), [(40, 8), (8, 40)])
def test_the_spectrum_is_that_of_the_planted_singular_values(n, d):
    left, right = torch.linalg.qr(centred(normal(n, 3)))[0], torch.linalg.qr(normal(d, 3))[0]
    found = spectrum(centred(left * torch.tensor([2.0, 1, 1]) @ right.T + 5))
    entropy = -(4 / 6 * log(4 / 6) + 2 / 6 * log(1 / 6))
    assert found == pytest.approx({"effective_rank": exp(1.5 * log(2)), "spectral_entropy": entropy / log(8)}, rel=1e-4)
    assert all(map(isnan, spectrum(centred(torch.full((n, d), 0.1))).values()))


@pytest.mark.parametrize(("n", "d"), [(400, 4), (8, 40)])
def test_cka_is_the_alignment_of_the_centred_kernels(n, d):
    x, y, centring = normal(n, d) + 1, normal(n, d, seed=1) - 2, torch.eye(n).double() - 1 / n
    k, other = (centring @ each @ each.T @ centring for each in (x, y))
    expected = (k @ other).trace() / ((k @ k).trace() * (other @ other).trace()).sqrt()
    assert cka(centred(x), centred(y)) == pytest.approx(expected.item())
    assert cka(centred(x), centred(3 * x @ torch.linalg.qr(normal(d, d))[0])) == pytest.approx(1)
    assert n < d or expected < 0.05


def test_only_the_layer_that_collapsed_loses_its_rank_and_its_likeness():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 8), nn.Linear(8, 2))
    first = deepcopy(model)
    model[1].weight.data[:] = model[1].weight[0].clone()
    rows = probes.measure("spectrum", model, PARITY, first=first, sites=["0", "1"])
    found = rows.pivot(index="site", columns="metric", values="value")
    assert found.cka["0"] == pytest.approx(1) and found.cka["1"] < 0.9
    assert found.effective_rank["0"] > 5 and found.effective_rank["1"] == pytest.approx(1, abs=1e-3)
    assert "cka" not in set(probes.measure("spectrum", model, PARITY).metric)
