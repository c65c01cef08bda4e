import numpy as np
import pytest
import torch
from sklearn.metrics import top_k_accuracy_score

from reachlens import models, probes, tasks
from reachlens.probes.behaviour import last_tokens, outputs_by_example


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


def padded(length, padding):
    def running_sums(rng, n):
        digits = rng.integers(5, size=(n, 6))
        rows = list(zip(digits.tolist(), (digits.cumsum(1) % 5).tolist(), rng.integers(3, 7, n), strict=True))
        return tasks.Examples([row[:end] for row, _, end in rows], [sums[:end] for _, sums, end in rows])

    return tasks.create(tasks.define_sequences(vocabulary=5, length=length, padding=padding)(running_sums), heldout=128)


def test_padding_changes_no_logit_or_loss_and_each_answer_is_scored_apart():
    tight, loose = padded(6, 0), padded(9, 4)
    model, held = models.create("transformer", loose), tight.heldout
    rows = [
        (row[: at + 1], targets[: at + 1])
        for row, targets, at in zip(held.tokens, held.targets, held.readouts, strict=True)
    ]
    alone = [(model(row[None])[0].detach(), targets) for row, targets in rows]
    loss = torch.nn.functional.cross_entropy(*map(torch.cat, zip(*alone, strict=True)))
    right = [
        [float(logits[k].argmax() == targets[k]) for logits, targets in alone if k < len(targets)] for k in range(6)
    ]
    for task in (tight, loose):
        assert torch.equal(task.heldout.readouts, held.readouts)
        read = task.at_readout(task.heldout, model(task.heldout.tokens))
        assert torch.allclose(read, torch.stack([logits[-1] for logits, _ in alone]), atol=1e-5)
        found = probes.measure("behaviour", model, task).set_index("metric").value
        assert found["heldout_sequence_loss"] == pytest.approx(float(loss), abs=1e-5)
        assert found["answer_accuracy"].tolist() == pytest.approx([np.mean(each) for each in right])


def test_outputs_are_pooled_over_the_tokens_that_end_at_each_examples_read_out():
    rows = [[1, 2, 3, 4, 5], [6, 7], [1, 2, 3]]
    task = tasks.from_tensors((rows, [0, 1, 0]), (rows, [0, 1, 0]))
    assert last_tokens(task, task.heldout).tolist() == [[2, 3, 4, 5], [8, 8, 6, 7], [8, 1, 2, 3]]
