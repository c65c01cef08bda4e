"""`tasks.define_sequences`: what it makes of a user's examples, its audit, and what it refuses."""

import random
import subprocess
import sys

import numpy as np
import pytest
import torch

from reachlens import tasks
from reachlens.tasks import Examples, InputError
from reachlens.tasks.task import IGNORED, Split


@tasks.define_sequences(vocabulary=lambda base: base)
def sums(rng, n, base=7, size=6):
    """The running sum."""
    digits = rng.integers(base, size=(n, size))
    return Examples(tokens=digits, targets=digits.cumsum(1) % base, latents={"odd": digits[:, 0] % 2 == 1})


@tasks.define_sequences(vocabulary="ab.", padding=2, classes=2)
def ragged(rng, n, every=False):
    rows = [
        row[:length] for row, length in zip(rng.integers(2, size=(n, 9)).tolist(), rng.integers(2, 10, n), strict=True)
    ]
    return Examples(
        rows, [[sum(row[: at + 1]) % 2 for at in range(len(row))] if every else sum(row) % 2 for row in rows]
    )


def made(answer, **settings):
    """A task of eight digits, with whatever `answer` makes of them."""

    def digits(rng, n):
        return answer(rng.integers(10, size=(n, 8)))

    return tasks.create(tasks.define_sequences(**{"vocabulary": 10} | settings)(digits))


def test_options_reach_the_function_and_its_settings():
    task = tasks.create(sums, base=5, size=8)
    assert (task.n_tokens, task.n_classes, task.shared_readout) == (5, 5, 7)
    for split in (task.train, task.heldout, task.batch(0, 3, 32)):
        assert torch.equal(split.targets, split.tokens.cumsum(1) % 5)
        assert torch.equal(split.labels, split.targets[:, 7])
    assert torch.equal(task.heldout.latents["odd"], task.heldout.tokens[:, 0] % 2)
    assert "The running sum" in task.words()["description"]


@pytest.mark.parametrize("form", [torch.from_numpy, np.ndarray.tolist, lambda rows: rows.astype(float), list])
def test_tensors_lists_and_whole_floats_give_the_task_that_arrays_do(form):
    plain, other = (
        made(lambda x: Examples(x, x[:, ::-1].copy())),
        made(lambda x: Examples(form(x), form(x[:, ::-1].copy()))),
    )
    assert other.fingerprint() == plain.fingerprint()


def test_ragged_rows_are_padded_and_read_at_their_own_ends():
    task = tasks.create(ragged)
    held = task.heldout
    assert (task.shared_readout, task.n_classes, task.words()["tokens"]) == (None, 2, ["a", "b", "."])
    assert torch.equal(held.readouts, (held.tokens != 2).sum(1) - 1)
    assert torch.equal(held.labels, (held.tokens == 1).sum(1) % 2)
    assert (held.targets != IGNORED).sum(1).unique().tolist() == [1]


def test_a_latent_for_each_token_is_padded_although_the_rows_are_equally_long():
    task = made(lambda x: Examples(x, x[:, 0], {"first": np.tile(np.arange(8) == 0, (len(x), 1))}), length=10)
    assert task.roles(task.heldout)["first"][0].tolist() == [True] + [False] * 9


def test_rows_that_come_in_the_order_of_their_answers_are_mixed_in_every_batch():
    task = made(lambda x: Examples(rows := x[x[:, 0].argsort()], rows[:, 0]))
    assert all(len(task.batch(0, step, 128).labels.unique()) == 10 for step in (0, 31))
    assert task.heldout.labels.bincount(minlength=10).min() > 75


@pytest.mark.parametrize(
    ("answer", "what"),
    [
        (lambda x: Examples(x[:, : 5 + x[0, 0] % 4], x[:, 1]), "length or read-out"),
        (lambda x: Examples(x, x[:, 1] % (k := 2 + x[0, 0]), {"k": np.full(len(x), k)}), "value of the latent k"),
        (lambda x: Examples(np.where(np.arange(8) == 0, x[0, 0], x), x[:, 1]), "token at some position"),
        (lambda x: Examples(x, np.full(len(x), x[0, 0])), "answer"),
    ],
)
def test_what_is_drawn_once_for_all_the_rows_of_a_call_is_refused(answer, what):
    with pytest.raises(InputError, match=f"all the rows of a call have one {what}, and other calls have another"):
        made(answer, length=8)


def test_the_user_may_say_where_each_example_is_read():
    held = made(lambda x: Examples(x, x.cumsum(1) % 10, readouts=x[:, 0] % 4 + 4)).heldout
    assert torch.equal(held.readouts, held.tokens[:, 0] % 4 + 4)
    assert torch.equal(held.labels, held.tokens.cumsum(1).gather(1, held.readouts[:, None])[:, 0] % 10)


def test_a_heldout_question_is_not_scored_as_the_start_of_a_longer_example():
    task = tasks.create(ragged, every=True)
    held, batch = task.heldout, Split.join([task.train.rows(0, 4096), task.batch(0, 0, 4096)])
    asked = {tuple(row[: at + 1]) for row, at in zip(held.tokens.tolist(), held.readouts.tolist(), strict=True)}
    rows, scored = batch.tokens.tolist(), batch.targets != IGNORED
    starts = {(tuple(rows[row][: at + 1]), bool(scored[row, at])) for row, at in (batch.tokens != 2).nonzero().tolist()}
    assert {start for start, is_scored in starts if not is_scored} <= asked
    assert {is_scored for start, is_scored in starts if start in asked} == {False}


@pytest.mark.parametrize(
    ("answer", "rule", "floor"),
    [
        (lambda x: x[:, 2], "copy", 1),
        (lambda x: (x[:, 2] + 3) % 10, "one-token", 1),
        (lambda x: np.where(x[:, 0] < 5, x[:, 2], x[:, 1:].sum(1) % 10), "copy", 0.55),
        (lambda x: x.sum(1) % 10 < 7, "commonest", 0.7),
        (lambda x: x.sum(1) % 10, "one-token", 0.1),
    ],
)
def test_the_floor_is_that_of_the_best_simple_rule(answer, rule, floor):
    audit = tasks.audit(made(lambda x: Examples(x, answer(x))))
    assert [audit["predictors"][rule], audit["floor"]] == pytest.approx([floor, floor], abs=0.04)
    assert (audit["floor"] >= audit["chance"] >= 0.1, audit["leaked"], audit["ceiling"]) == (True, 0, 1)


def test_a_rule_may_count_back_from_the_read_out_and_never_sees_past_it():
    def at_own_place(x, offset):
        readouts = x[:, 0] % 4 + 3
        return Examples(x, x[np.arange(len(x)), readouts + offset], readouts=readouts)

    assert tasks.audit(made(lambda x: at_own_place(x, -2)))["floor"] == 1
    assert tasks.audit(made(lambda x: at_own_place(x, 1)))["floor"] == pytest.approx(0.1, abs=0.03)


def test_each_answer_has_its_own_floor():
    audit = tasks.audit(tasks.create(sums))
    assert [each["floor"] for each in audit["answers"]] == pytest.approx([1, *[1 / 7] * 5], abs=0.03)
    assert (audit["read_answer"], audit["answers"][0]["chance"]) == (6, pytest.approx(1 / 7, abs=0.03))


@pytest.mark.parametrize(
    ("column", "stated", "floor"), [(None, 0.1, 0.1), (None, 0.4, 0.4), (None, 0.05, None), (2, 0.1, 1)]
)
def test_a_stated_floor_stands_unless_it_is_below_chance_or_a_rule(column, stated, floor):
    task = made(lambda x: Examples(x, x[:, column] if column else x.sum(1) % 10), floor=stated, ceiling=0.9)
    audit = tasks.audit(task)
    assert audit["floor"] == floor if floor else audit["floor"] >= 0.1
    assert (audit["ceiling"], "too low" in task.words()["floor"]) == (0.9, floor != stated)


def test_a_subtask_draws_fresh_batches_that_hold_no_heldout_question():
    task = tasks.create(sums)
    subtask = task.subtask("odd=1")
    batches = [subtask.batch(step, 256) for step in range(20)]
    seen = {tuple(row) for batch in batches for row in batch.tokens.tolist()}
    assert ({row[0] % 2 for row in seen}, {len(batch) for batch in batches}) == ({1}, {256})
    assert len(seen) > 2 * len(subtask.train)
    assert not seen & {tuple(row) for row in task.heldout.tokens.tolist()}
    assert torch.equal(task.subtask("odd=1").batch(13, 256).tokens, batches[13].tokens)
    spoilt = tasks.random_labels(task).subtask("odd=1").batch(0, 1024)
    assert float((spoilt.labels == spoilt.tokens.sum(1) % 7).float().mean()) == pytest.approx(1 / 7, abs=0.04)


def with_cell(rows, value):
    rows = rows.astype(type(value))
    rows[3, 5] = value
    return rows


MALFORMED = {
    "tokens hold 10, in row 3, at position 5; that is outside the vocabulary": lambda x: Examples(
        with_cell(x, 10), x[:, 0]
    ),
    "tokens hold -1": lambda x: Examples(with_cell(x, -1), x[:, 0]),
    "tokens hold NaN": lambda x: Examples(with_cell(x, np.nan), x[:, 0]),
    "tokens hold 0.5, in row 3, at position 5; give whole numbers": lambda x: Examples(with_cell(x, 0.5), x[:, 0]),
    "tokens hold 1e\\+30": lambda x: Examples(with_cell(x, 1e30), x[:, 0]),
    "tokens hold text": lambda x: Examples(x.astype(str), x[:, 0]),
    "tokens are no rows of numbers": lambda x: Examples(None, x[:, 0]),
    "tokens have the shape \\(4096,\\)": lambda x: Examples(x[:, 0], x[:, 1]),
    "row 0 has no tokens": lambda x: Examples([[], *x[1:].tolist()], x[:, 0]),
    "a row has 1,032 tokens, over the limit": lambda x: Examples(np.tile(x, 129), x[:, 0]),
    "targets hold 10.*outside the classes": lambda x: Examples(x, with_cell(x[:, ::-1], 10)),
    "targets hold -1.*or -100": lambda x: Examples(x, with_cell(x[:, ::-1], -1)),
    "targets hold inf": lambda x: Examples(x, with_cell(x, np.inf)),
    "shapes of tokens and targets differ: row 0 has 8 tokens and 7 targets": lambda x: Examples(x, x[:, 1:]),
    "targets have the shape \\(4095,\\)": lambda x: Examples(x, x[1:, 0]),
    "row 0 has no scored position": lambda x: Examples(x, np.full_like(x, IGNORED)),
    "row 1 has no scored position": lambda x: Examples(x, [0, IGNORED, *x[2:, 0]]),
    "every target equals the token at its own position.*shift": lambda x: Examples(
        x, np.where(np.arange(8) > 3, x, IGNORED)
    ),
    "readouts hold 8": lambda x: Examples(x, x[:, 0], readouts=8),
    "readouts hold 0, in row 0; nothing is scored": lambda x: Examples(
        x, np.where(np.arange(8), 1, IGNORED * x**0), readouts=0
    ),
    "the latent z has the shape \\(3,\\)": lambda x: Examples(x, x[:, 0], {"z": [1, 2, 3]}),
    "the latent z hold NaN": lambda x: Examples(x, x[:, 0], {"z": x[:, 0] * np.nan}),
    "a latent is named 'a=b'": lambda x: Examples(x, x[:, 0], {"a=b": x[:, 0]}),
    "it gave 100 rows of tokens for n=4096": lambda x: Examples(x[:100], x[:100, 0]),
    "it gave a tuple; return tasks.Examples": lambda x: (x, x[:, 0]),
    "shape changed between calls, from rows of 8 tokens.* to rows of 7": lambda x: Examples(
        x[:, len(x) < 999 :], x[:, 0]
    ),
    "shape changed between calls.*latents n4096": lambda x: Examples(x, x[:, 0], {f"n{len(x)}": x[:, 0]}),
    "ignores its rng": lambda x: Examples(np.random.default_rng(0).integers(10, size=x.shape), np.arange(len(x)) % 10),
    "ignores its rng.*same tokens": lambda x: Examples(np.random.default_rng(0).integers(10, size=x.shape), x[:, 0]),
    "other examples for the same rng.*np.random": lambda x: Examples(np.random.randint(10, size=x.shape), x[:, 0]),
    "other examples for the same rng.*torch": lambda x: Examples(x, torch.randint(10, [len(x)])),
    "other examples for the same rng": lambda x: Examples(x, x[:, 0], {"z": [random.random() for _ in x]}),
    "ZeroDivisionError.*at line": lambda x: 1 / 0,
}


@pytest.mark.parametrize("cause", MALFORMED)
def test_malformed_examples_are_refused_in_a_line_that_names_the_cause(cause):
    with pytest.raises(InputError, match=f"^task digits.*{cause}"):
        made(MALFORMED[cause])


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"vocabulary": 1}, "vocabulary=1; give a whole number from 2"),
        ({"vocabulary": {"a": 0, "b": 1}}, "give a count or a list of names"),
        ({"vocabulary": lambda base: base}, "cannot be given `base`"),
        ({"padding": 10}, "padding=10"),
        ({"length": 7}, "a row of 8 tokens, and the task's length is 7"),
        ({"floor": 50}, "floor=50; give an accuracy"),
        ({"floor": 0.5, "ceiling": 0.5}, "floor is not below its ceiling"),
    ],
)
def test_a_bad_setting_is_refused(settings, cause):
    with pytest.raises(InputError, match=cause):
        made(lambda x: Examples(x, x[:, 0]), **settings)


def test_too_few_different_examples_are_refused():
    with pytest.raises(InputError, match=r"too few different examples.* gave 10;"):
        made(lambda x: Examples(x, x[:, 1], readouts=0))
    assert tasks.audit(made(lambda x: Examples(x, x[:, 2], readouts=1)))["distinct_heldout"] > 1


def test_a_bad_example_in_a_later_batch_fails_in_the_same_words():
    spoilt = []
    task = made(lambda x: Examples(with_cell(x, 11) if spoilt else x, x[:, 0]))
    spoilt.append(True)
    with pytest.raises(InputError, match=r"^task digits: tokens hold 11.*outside the vocabulary"):
        task.batch(0, 1000, 64)


def test_defining_a_task_imports_no_torch():
    code = "import sys; from reachlens import tasks; tasks.define_sequences(vocabulary=2)(lambda rng, n: 0); "
    code += "tasks.Examples([[0]], [1]); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
