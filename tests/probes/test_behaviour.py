import numpy as np
import pytest
import torch
from sklearn.metrics import top_k_accuracy_score

from reachlens import models, probes, tasks
from reachlens.probes.behaviour import outputs_by_example


def test_the_soft_readings_agree_with_scikit_learn():
    task = tasks.create("fixed")
    model = models.create("mlp", task)
    logits, labels = model(task.heldout.tokens)[:, -1].detach().numpy(), task.heldout.labels.numpy()
    found = probes.measure("behaviour", model, task).query("control == 'none'").set_index("metric").value
    shares = [top_k_accuracy_score(labels, logits, k=k, labels=range(17)) for k in range(1, 17)]
    assert [found[f"top{k}_accuracy"] for k in (2, 3, 5)] == pytest.approx([shares[1], shares[2], shares[4]])
    assert found["answer_rank"] == pytest.approx(1 + sum(1 - share for share in shares))


def test_an_examples_outputs_hold_its_sorted_gaps_and_stay_small_for_a_large_task():
    logits, labels = torch.tensor([[3.0, 1.0, 5.0], [0.0, 2.0, 1.0], [1.0, 0.0, 0.0]]), torch.tensor([0, 1, 0])
    found = outputs_by_example(logits, labels, torch.tensor([[7], [7], [8]])).float().numpy()
    true, _, rank, by_label, _, by_token, _, *gaps = found.T.tolist()
    assert (true, rank, gaps) == ([3, 2, 1], [1, 0, 0], [[-2, 1, 1], [2, 2, 1]])
    assert (by_label, by_token) == ([-0.5, 1, -0.5], [-0.5, -0.5, 1])
    assert found[0, 1] == pytest.approx(3 - np.log(np.exp([3, 1, 5]).sum()), abs=1e-2)
    large = outputs_by_example(torch.randn(9000, 113), torch.arange(9000) % 113, torch.randint(9, (9000, 64)))
    assert large.shape == (1000, 49)
