"""`recall` and `parity`: their answers, their floors, and that training never sees a held-out question."""

import numpy as np
import pytest
import torch

from reachlens import tasks
from reachlens.tasks.task import IGNORED, Split


def recalled(split, pairs):
    """Each repeated key's value, looked up in the context."""
    rows = split.tokens.tolist()
    tables = [dict(zip(row[: 2 * pairs : 2], row[1 : 2 * pairs : 2], strict=True)) for row in rows]
    return torch.tensor([[table[key] for key in row[2 * pairs :: 2]] for table, row in zip(tables, rows, strict=True)])


def test_recall_scores_each_repeated_value_and_answers_with_the_first():
    task = tasks.create("recall", seed=0, pairs=6, vocabulary=32)
    for split in (task.train, task.heldout, task.batch(0, 70, 64)):
        assert torch.equal(split.targets[:, 12::2], recalled(split, 6))
        assert torch.equal(split.labels, split.targets[:, 12])
        assert (split.targets != IGNORED).sum(1).unique().tolist() == [6]
        assert {len(set(row)) for half in split.tokens.chunk(2, 1) for row in half.tolist()} == {12}


@pytest.mark.parametrize("place", range(6))
def test_no_position_of_the_context_beats_the_floor_of_recall(place):
    task = tasks.create("recall")
    right = task.train.tokens[:, 2 * place + 1] == task.train.labels
    assert tasks.audit(task)["floor"] == 1 / 6 == pytest.approx(float(right.float().mean()), abs=0.02)


def test_the_control_of_recall_keeps_the_plateau_and_nothing_more():
    batch = tasks.random_labels(tasks.create("recall")).batch(0, 0, 4096)
    assert (batch.tokens[:, 1:12:2] == batch.labels[:, None]).any(1).all()
    assert float((recalled(batch, 6)[:, 0] == batch.labels).float().mean()) == pytest.approx(1 / 6, abs=0.02)


def test_parity_is_the_product_of_its_relevant_bits_and_its_control_is_not():
    task = tasks.create("parity", seed=3, bits=30, relevant=4)
    for each, share in ((task, 1), (tasks.random_labels(task), 0.5)):
        batch = each.batch(3, 5, 4096)
        right = (batch.tokens[:, task.relevant].prod(1) > 0) == batch.labels
        assert float(right.float().mean()) == pytest.approx(share, abs=0.03)
    assert (len(task.relevant), batch.tokens.unique().tolist()) == (4, [-1, 1])


@pytest.mark.parametrize(
    ("name", "options", "seen"), [("parity", {"bits": 8}, 8), ("recall", {"pairs": 2, "vocabulary": 6}, 5)]
)
def test_no_batch_holds_a_heldout_question_even_where_there_are_few(name, options, seen):
    task = tasks.create(name, **options)
    trained, held = (
        {tuple(row) for row in split.tokens[:, :seen].tolist()}
        for split in (Split.join([task.batch(0, step, 512) for step in range(40)]), task.heldout)
    )
    assert not trained & held
    assert len(trained | held) == {"parity": 256, "recall": 720}[name]


@pytest.mark.parametrize("name", ["recall", "parity"])
def test_a_batch_follows_from_its_seed_and_step_alone(name):
    first, second = (tasks.create(name) for _ in range(2))
    forward = [first.batch(0, step, 64).tokens for step in (0, 1, 64, 500)]
    backward = [second.batch(0, step, 64).tokens for step in (500, 64, 1, 0)]
    assert all(map(torch.equal, forward, reversed(backward)))
    assert len({each.numpy().tobytes() for each in (*forward, first.batch(1, 0, 64).tokens)}) == 5


def test_shuffling_keeps_each_answer_among_those_of_its_place():
    targets = torch.tensor([[1, 11, IGNORED], [IGNORED, 2, 12], [IGNORED, IGNORED, 3]] * 20)
    split = Split(targets.abs(), targets[:, 2], targets=targets, readouts=torch.tensor([1, 2, 2] * 20))
    shuffled = split.with_shuffled_labels(np.random.default_rng(0))
    assert torch.equal(shuffled.targets // 10, targets // 10) and not torch.equal(shuffled.targets, targets)
    assert torch.equal(shuffled.labels, shuffled.targets[torch.arange(60), split.readouts])


def test_each_answer_of_recall_has_the_floor_of_a_guess_among_the_values_left():
    task = tasks.create("recall", pairs=4)
    values, answers = task.train.tokens[:, 1:8:2], task.train.targets[:, 8::2]
    for k, each in enumerate(tasks.audit(task)["answers"]):
        is_left = (values[:, :, None] != answers[:, None, :k]).all(2)
        guesses = values.gather(1, is_left.int().argmax(1, keepdim=True))[:, 0]
        assert each["floor"] == 1 / (4 - k) == pytest.approx(float((guesses == answers[:, k]).float().mean()), abs=0.03)
