"""`tasks.from_tensors`: the examples as they were given, an exact audit, and what is refused."""

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import save_file

from reachlens import tasks
from reachlens.tasks import Examples, InputError
from reachlens.tasks.task import IGNORED

X = torch.cartesian_prod(*[torch.arange(6)] * 4)[np.random.default_rng(0).permutation(6**4)]
Y = X.sum(1) % 6
NUMBERS = np.random.default_rng(0).normal(size=(3000, 5))


def halves(x, y, **options):
    return tasks.from_tensors(train=(x[:1000], y[:1000]), heldout=(x[1000:], y[1000:]), **options)


def test_label_k_is_logit_k_and_every_seed_has_the_given_split():
    for task in (halves(X, 2 * Y), tasks.create(halves(X.numpy(), (2 * Y).tolist()), seed=7)):
        assert torch.equal(task.heldout.tokens, X[1000:]) and torch.equal(task.train.labels, 2 * Y[:1000])
        assert (task.n_tokens, task.n_classes, task.n_features, task.readout) == (6, 11, 0, 3)
    named = halves(X, Y, vocabulary="abcdefg", classes=9)
    assert (named.n_tokens, named.n_classes, named.words()["tokens"][6]) == (7, 9, "g")


def test_a_later_change_to_the_tensors_leaves_the_task_alone():
    x = X.clone()
    task = halves(x, Y)
    x.zero_()
    assert torch.equal(task.train.tokens, X[:1000])


def test_densities_are_nested():
    small, large = ({*map(tuple, tasks.create(halves(X, Y), density=d).train.tokens.tolist())} for d in (0.2, 0.5))
    assert (len(small), len(large), small < large) == (200, 500, True)


@pytest.mark.parametrize("x", [X, X.double() - 2.5])
def test_leaks_are_counted_exactly(x):
    assert tasks.audit(halves(x, Y))["leaked"] == 0
    assert tasks.audit(tasks.from_tensors((x[:1007], Y[:1007]), (x[1000:], Y[1000:])))["leaked"] == 7


def test_a_question_leaks_wherever_training_scores_it():
    train = [[1, 2, 3], [4, 5, 6]], [[IGNORED, 7, 8], [IGNORED, IGNORED, 9]]
    task = tasks.from_tensors(train, ([[1, 2], [4, 5], [4, 5, 6], [1, 2, 0]], [7, 1, 9, 1]))
    assert (tasks.audit(task)["leaked"], task.heldout.readouts.tolist()) == (2, [1, 1, 2, 2])


def test_the_ceiling_allows_for_equal_inputs_with_different_labels():
    audit = tasks.audit(tasks.from_tensors(([[0], [1]], [0, 1]), ([[2], [2], [2], [3]], [0, 0, 1, 1])))
    assert (audit["ceiling"], audit["distinct_heldout"], audit["unseen"]) == (0.75, 2, 4)


@pytest.mark.parametrize(("labels", "floor"), [(NUMBERS[:, 3] > 0, 0.98), (NUMBERS[:, :2].prod(1) > 0, 0.5)])
def test_floats_are_numbers_whose_floor_is_that_of_the_best_one_alone(labels, floor):
    task = halves(NUMBERS, labels)
    assert (task.n_features, task.train.tokens.dtype) == (5, torch.float32)
    assert tasks.audit(task)["floor"] == pytest.approx(floor, abs=0.03)


def test_examples_bring_latents_and_a_file_gives_the_same_task(tmp_path):
    sides = {"train": slice(1000), "heldout": slice(1000, None)}
    task = tasks.from_tensors(*(Examples(X[rows], Y[rows], {"first": X[rows, 0]}) for rows in sides.values()))
    assert len(task.subtask("first=2").train) == int((X[:1000, 0] == 2).sum())
    columns = {
        f"{side}.{name}": each[rows].clone() for side, rows in sides.items() for name, each in (("x", X), ("y", Y))
    }
    save_file(columns, tmp_path / "mine.safetensors")
    assert tasks.audit(tasks.create("tensors", path=tmp_path / "mine.safetensors")) == tasks.audit(task)
    (tmp_path / "mine.safetensors").write_bytes(b"something else")
    with pytest.raises(InputError, match="the file is damaged"):
        tasks.create("tensors", path=tmp_path / "mine.safetensors")


@pytest.mark.parametrize(
    ("train", "cause"),
    [
        (X, "^train: got a Tensor; give a pair"),
        ((X, Y[1:]), "^train: targets have the shape"),
        ((X[:0], Y[:0]), "^train: tokens have the shape"),
        ((X[:1], Y[:1]), "^train: it has one example"),
        ((X - 1, Y), "^train: tokens hold -1"),
        ((X + 2**20, Y), "outside the vocabulary"),
        ((X, Y - 1), "^train: targets hold -1"),
        ((X, Y / 4), "give whole numbers"),
        ((X[:, 1:], Y), "^train has rows of 3 tokens.*heldout has rows of 4 tokens"),
        ((X.float(), Y), "^train has rows of 4 numbers.*heldout has rows of 4 tokens"),
        ((X / 0, Y), "^train: inputs hold (NaN|inf)"),
        ((X.double() * 1e300, Y), "scale them down"),
        (([[0.5], [0.5, 1.5]], [0, 1]), "rows of different lengths"),
        (({"input ids": X}, Y), "give the names of the model's arguments"),
        (({"input_ids": X, "mask": X[1:]}, Y), "the inputs mask need a row for each of input_ids"),
        (({"input_ids": X}, Y), "^train has input_ids beside {}, and heldout has x beside {}"),
        ((X.float(), X), "floats, which have no positions"),
    ],
)
def test_malformed_tensors_are_refused(train, cause):
    with pytest.raises(InputError, match=cause):
        tasks.from_tensors(train, (X, Y))


def test_unshifted_targets_are_refused():
    with pytest.raises(InputError, match="shift them"):
        halves(X, X)


def test_a_data_frame_with_columns_of_several_types_gives_its_rows():
    frame = pd.DataFrame({"size": [0.5, 2.0], "is_red": [True, False]})
    task = tasks.from_tensors((frame, pd.Series([0, 1])), (frame, pd.Series([0, 1])))
    assert task.train.tokens.tolist() == [[0.5, 1], [2, 0]]
