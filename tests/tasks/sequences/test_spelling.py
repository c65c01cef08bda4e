"""The examples that a report shows."""

import numpy as np
import torch

from reachlens import tasks


def shown(x, y, readouts=None, **settings):
    examples = tasks.Examples(x, y, readouts=readouts)
    return [tuple(each.values()) for each in tasks.from_tensors(examples, examples, **settings).words()["examples"]]


def test_a_next_token_is_named_and_padding_is_left_out():
    rows = [[0, 1, 2, 0], [2, 1]], [[-100, 2, 0, 1], [1, 1]]
    assert shown(*rows, readouts=1, vocabulary="ab ") == [("a b", "␣", "␣ a", "␣ a b"), ("␣ b", "b", "", "b b")]


def test_a_class_is_not_named_after_the_token_of_its_number():
    assert shown([[0, 1], [1, 0]], [1, 0], vocabulary="()") == [("( )", "1", "", "1"), (") (", "0", "", "0")]
    assert shown([[0, 0], [0, 1]], [[1, 1], [1, 0]], vocabulary="()")[0] == ("( (", "1", "", "1 1")


def test_a_long_row_of_numbers_is_cut_in_the_middle():
    question = shown(np.arange(200).reshape(2, 100) / 3, [0, 1])[0][0].split()
    assert (len(question), question[:2], question[16], question[-1]) == (33, ["0", "0.333"], "…", "33")


def test_the_examples_are_held_out_ones():
    task = tasks.create("recall", pairs=3)
    questions = [[int(token) for token in each["question"].split()] for each in task.words()["examples"]]
    assert torch.equal(torch.tensor(questions), task.heldout.tokens[:3, :7])
