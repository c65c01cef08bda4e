import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression

from reachlens.probes.directions import linear
from reachlens.probes.directions.linear import fit_linear


def problems(n_classes):
    """Three places (separable, noisy and badly scaled, and pure noise) and two targets."""
    generator = torch.Generator().manual_seed(0)
    labels = torch.randint(n_classes, (2, 400), generator=generator)
    signal = torch.randn(n_classes, 12, generator=generator)[labels[0]]
    noise = torch.randn(3, 400, 12, generator=generator)
    return torch.stack(
        [signal + noise[0] / 20, (signal + 2 * noise[1]) * torch.logspace(-1, 2, 12) + 50, noise[2]]
    ), labels


@pytest.mark.parametrize("n_classes", [3, 17])
def test_it_finds_scikit_learns_solution(n_classes, monkeypatch):
    monkeypatch.setattr(linear, "CHUNK_CELLS", 2 * 17 * 400)
    features, labels = problems(n_classes)
    fit = fit_linear(features, labels, n_classes)
    assert fit.converged.all()
    for place, points in enumerate(features):
        centred = (points - points.mean(0)).double().numpy()
        scaled = centred / np.sqrt(np.square(centred).mean())
        for target, values in enumerate(labels):
            expected = LogisticRegression(C=1, tol=1e-9, max_iter=10_000).fit(scaled, values).predict_proba(scaled)
            ours = (points @ fit.weights[place, target].T + fit.biases[place, target]).softmax(1).numpy()
            assert np.abs(ours - expected).sum(1).mean() < 0.03
            assert (ours.argmax(1) == expected.argmax(1)).mean() > 0.94


def test_a_fit_that_is_stopped_early_says_so(monkeypatch):
    monkeypatch.setattr(linear, "MOST_ITERATIONS", 1)
    assert not fit_linear(*problems(17), 17).converged.any()


def test_constant_features_give_the_commonest_label():
    features, labels = torch.full((1, 100, 4), 0.3), (torch.arange(100)[None] % 4).clamp(max=2)
    fit = fit_linear(features, labels, 5)
    assert fit.hits(features, labels).float().mean() == 0.5
    assert not fit.weights.any()
