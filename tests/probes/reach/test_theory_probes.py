"""The proof check, rounds of retrieval, support and the Fourier spectrum, on models whose answer is known."""

import numpy as np
import pytest
import torch

from reachlens import models, probes, tasks
from reachlens.probes.checkpoint import Checkpoint, Examples
from reachlens.probes.directions.fourier import Fourier
from reachlens.probes.reach.proof import Proof
from reachlens.probes.reach.rounds import Rounds
from reachlens.probes.reach.support import Support
from reachlens.reports.papers.retrieval_theory.references import PROOF
from reachlens.tasks import random_labels
from reachlens.tasks.task import Split

SITES = ("hook_embed", "blocks.0.hook_resid_post")


def measured(kind, task, embedding, answer=lambda split: split.labels, later=None):
    """Rows by (metric, site, control, coordinates' values), of a model with this embedding and these answers."""

    def read(split):
        stream = embedding[split.tokens]
        logits = torch.nn.functional.one_hot(answer(split), task.n_classes).float()
        return logits, dict(zip(SITES, (stream, later(split) if later else stream), strict=True))

    found = kind(task, SITES).measure(Checkpoint(Examples(task), read, True, None))
    values = {(r.metric, r.site, r.control, *(r.coordinates or {}).values()): r.value for r in found.rows}
    return values, found.arrays


def noise(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


def answering(task, heldout_answers):
    """Gives these answers on the held-out examples, and class 0 on any other."""
    table = torch.zeros((task.n_tokens,) * 3, dtype=torch.long)
    table[tuple(task.heldout.tokens.T)] = heldout_answers
    return lambda split: table[tuple(split.tokens.T)]


@pytest.mark.parametrize("grid", PROOF["solved"])
def test_the_proof_check_matches_an_integral_and_the_reference_and_keeps_its_bound(grid):
    task = tasks.create("proof", grid=grid, queries=40_000)
    found = {(row.metric, row.control): row.value for row in Proof(task, ()).measure(None).rows}
    values, points = (np.arange(499) + 0.5) / 499, np.linspace(0, 1, grid)
    nearest = points[np.abs(values[:, None] - points).argmin(1)]
    (a, b), (near_a, near_b) = np.meshgrid(values, values), np.meshgrid(nearest, nearest)
    moves = (near_a + near_b - a - b, near_a * near_b - a * b)
    errors = np.sqrt([(near_a - a) ** 2 + (near_b - b) ** 2 + move**2 for move in moves])
    assert found["mean_error", "none"] == pytest.approx(errors.mean(), abs=4 * errors.std() / 200)
    assert found["solved", "none"] == pytest.approx((errors <= 0.12).mean(), abs=4 * 0.5 / 200)
    assert found["mean_error", "none"] == pytest.approx(PROOF["mean_error"][grid], abs=0.005)
    assert found["solved", "none"] == pytest.approx(PROOF["solved"][grid], abs=0.02)
    assert 0.8 * found["bound", "none"] < found["max_error", "none"] <= found["bound", "none"]
    assert max(found["solved", control] for control in ("wrong-context", "random")) < 0.04


def test_rounds_recover_synonyms_that_the_first_half_sees_and_find_nothing_in_random_labels():
    task = tasks.create("fixed", density=0.25)
    embedding = noise(task.n_tokens, 32)
    rows, _ = measured(Rounds, task, embedding)
    first, last = (rows["round_accuracy", "hook_embed", "none", number] for number in (1, 4))
    assert first < 0.25 < 0.6 < last
    rows, _ = measured(Rounds, random_labels(task), embedding)
    assert rows["round_accuracy", "hook_embed", "none", 4] < 0.15


def test_round_one_is_retrieval_at_the_embedding():
    task = tasks.create("fixed", n_a=25, n_b=25, modulus=5)
    model = models.create("mlp", task, d_model=8, d_hidden=8)
    rounds, reach = (
        probes.measure(name, model, task).query("control == 'none'") for name in ("rounds", "reachability")
    )
    retrieval = reach.query("metric == 'retrieval_accuracy' and site == 'hook_embed'").value.item()
    assert rounds.query("metric == 'round_accuracy' and round == 1").value.item() == retrieval


def test_a_model_that_is_one_round_shares_that_rounds_mistakes_and_no_others():
    task = tasks.create("fixed", density=0.1)
    probe = Rounds(task, SITES)
    own = probe._symbols.voters.data_only().answers(probe._symbols.queries(task.heldout))
    rows, _ = measured(Rounds, task, noise(task.n_tokens, 32), answering(task, own))
    assert rows["shared_errors", "hook_embed", "data-only", 1] == 1
    assert rows["shared_errors", "hook_embed", "none", 1] < 0.5
    rows, _ = measured(Rounds, task, noise(task.n_tokens, 32), answering(task, task.heldout.labels))
    assert np.isnan(rows["shared_errors", "hook_embed", "none", 1])


@pytest.mark.parametrize("follows", [True, False])
def test_support_finds_a_model_that_is_right_where_support_is_high(follows):
    task = tasks.create("fixed", density=0.3, skew=1)
    train, held = task.train.latents, task.heldout.latents
    same = [(train[n] == held[n][:, None]) & (train["context"] == held["context"][:, None]) for n in "ab"]
    support = (same[0].sum(1) * same[1].sum(1)).sqrt()
    right = support > support.median() if follows else noise(len(support)) > 0
    answer = answering(task, (task.heldout.labels + ~right) % task.n_classes)
    rows, arrays = measured(Support, task, noise(task.n_tokens, 4), answer)
    assert torch.allclose(arrays["support"], support)
    real, control = (
        rows["group_accuracy", None, c, 5] - rows["group_accuracy", None, c, 1] for c in ("none", "permuted")
    )
    assert real == 1 if follows else abs(real) < 0.15
    assert abs(control) < 0.4


@pytest.mark.parametrize("operation", ["add", "multiply"])
def test_the_spectrum_finds_planted_waves_and_none_in_noise(operation):
    task = tasks.create("modular", operation=operation)
    angles = torch.zeros(task.n_tokens, 3)
    angles[task.cycle] = (
        2 * torch.pi * torch.arange(len(task.cycle))[:, None] * torch.tensor([3, 14, 40]) / len(task.cycle)
    )
    waves = torch.cat([angles.cos(), angles.sin()], 1)
    every = Split.join([task.train, task.heldout])
    labels = torch.zeros(113, 113, dtype=torch.long).index_put_(tuple(every.tokens.T[:2]), every.labels)

    def of_answer(split):
        return waves[labels[tuple(split.tokens.T[:2])]][:, None].expand(-1, 3, -1)

    rows, arrays = measured(Fourier, task, waves, later=of_answer)
    for site in SITES:
        assert (rows["top_share", site, "none"], rows["frequencies", site, "none"]) == (pytest.approx(1), 3)
        assert (arrays[f"spectrum/{site}"].topk(3).indices + 1).sort().values.tolist() == [3, 14, 40]
    rows, _ = measured(Fourier, task, noise(task.n_tokens, 128))
    assert rows["top_share", "hook_embed", "none"] < 0.12
    assert rows["frequencies", "hook_embed", "none"] > 45
