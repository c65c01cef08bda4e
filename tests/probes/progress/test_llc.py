"""The probe `llc`, on losses whose learning coefficient is known."""

from math import isfinite, isnan
from statistics import fmean

import pytest
import torch
from torch import nn

from reachlens import probes, tasks
from reachlens.probes.progress.llc import LLCOptions, rises

CHAINS = 400


def estimate(loss, d, **options):
    """Many chains run as one, on the sum of their losses."""
    options, generator = LLCOptions(**options), torch.Generator().manual_seed(0)
    start = torch.zeros(d, CHAINS)
    found = rises(lambda w, _: loss(w), start, lambda: torch.randn(d, CHAINS, generator=generator), options)
    return options.nbeta * fmean(found) / CHAINS


@pytest.mark.parametrize("rank", [0, 2, 6])
def test_a_quadratic_counts_a_half_for_each_direction_that_is_not_flat(rank):
    curved = (torch.arange(6) < rank)[:, None]
    options = {"burn_in": 200, "draws": 300, "nbeta": 100, "localization": 0.1, "step_size": 5e-4}
    found = estimate(lambda w: (float((w * curved).square().sum()) / 2, w * curved), 6, **options)
    assert found == pytest.approx(rank / 2, rel=0.05)


@pytest.mark.parametrize(("a", "b"), [(0, 1), (1, 2), (1, 3)])
def test_a_product_of_powers_gives_one_over_twice_the_higher(a, b):
    def loss(w):
        value = (w[0] ** a * w[1] ** b).square()
        return float(value.sum()), 2 * torch.tensor([[a], [b]]) * (value / w).nan_to_num()

    def by_quadrature(nbeta):
        """What an endless chain would give. It comes to the coefficient only as nβ grows."""
        x = torch.logspace(-25, 1, 600, dtype=torch.float64)
        energy, prior = nbeta * torch.outer(x**a, x**b).square(), x * (-3 / 2 * x**2).exp()
        weights = (-energy).exp() * torch.outer(prior, prior)
        return float((energy * weights).sum() / weights.sum())

    options = {"burn_in": 2000, "draws": 1500, "nbeta": 1000, "localization": 3, "step_size": 1e-4}
    assert estimate(loss, 2, **options) == pytest.approx(by_quadrature(1000), rel=0.1)
    assert by_quadrature(1e30) == pytest.approx(1 / (2 * max(a, b)), rel=0.01)


def test_a_models_estimate_is_that_of_its_hessian_and_is_null_if_the_chain_runs_away():
    """A linear model at its optimum on labels that are coin flips: 7 directions of curvature ½, and 7 flat ones."""
    x = torch.randn(520, 6, generator=torch.Generator().manual_seed(0))
    train = x[:512].repeat(2, 1), torch.arange(1024) // 512
    task = tasks.from_tensors(train=train, heldout=(x[512:], torch.arange(8) % 2))
    model = nn.Sequential(nn.Identity(), nn.Linear(6, 2))
    for each in model.parameters():
        each.data.zero_()

    def llc(**options):
        return probes.measure("llc", model, task, sites=["0"], **options).value.item()

    found = llc(batch_size=1024, burn_in=20, draws=400, nbeta=200, localization=100, step_size=2e-3)
    assert found == pytest.approx(7 / 2 * 100 / (100 + 100), rel=0.25)
    assert isfinite(llc()) and llc() == llc() and isnan(llc(step_size=1e30))
