"""The harder holdouts, the operator families, uneven support, and the ladder's other tasks."""

from itertools import product

import numpy as np
import pytest
import torch

from reachlens import tasks
from reachlens.tasks import InputError
from reachlens.tasks.task import Split


def rows(split, *latents):
    return set(zip(*(split.latents[name].tolist() for name in latents), strict=True))


def answers(task):
    """The label of each (context, u, v), which must not depend on the symbols."""
    every = Split.join([task.train, task.heldout])
    table = torch.full((2, task.n_classes, task.n_classes), -1)
    table[every.latents["context"], every.latents["u"], every.latents["v"]] = every.labels
    assert torch.equal(table[every.latents["context"], every.latents["u"], every.latents["v"]], every.labels)
    return task.permutation("labels", task.n_classes).argsort()[table].numpy()


def test_the_default_tasks_have_the_examples_that_stored_folders_were_trained_on():
    prints = [tasks.create(name, 1, density=0.4).fingerprint()[:12] for name in ("fixed", "modulated")]
    assert prints == ["1b9833838442", "8511fd688701"]


@pytest.mark.parametrize("name", ["fixed", "modulated"])
@pytest.mark.parametrize("holdout", ["triples", "pairs", "cells", "block"])
def test_each_holdout_removes_what_it_says_and_keeps_every_symbol(name, holdout):
    task = tasks.create(name, 3, holdout=holdout)
    audit, hidden = task.audit(), [value for slot in task.constituents for value in slot.hidden]
    assert (audit["leaked"], audit["coverage"], audit["train"] + audit["heldout"]) == (0, 1, 8192)
    assert 0.09 < audit["heldout"] / 8192 < 0.11
    assert bool(rows(task.train, "a", "b") & rows(task.heldout, "a", "b")) == (holdout in ("triples", "cells"))
    twins = rows(task.train, "context", *hidden) & rows(task.heldout, "context", *hidden)
    assert bool(twins) == bool(audit["twin_rate"]) == (holdout != "cells")
    whole_block = len(rows(task.heldout, "a")) * len(rows(task.heldout, "b")) * 2 == audit["heldout"]
    assert whole_block == (holdout == "block")


@pytest.mark.parametrize("degree", [1, 2, 3, 5])
def test_a_polynomial_has_exactly_its_degree(degree):
    table = answers(tasks.create("fixed", operator="polynomial", degree=degree))
    for by_u in range(degree + 2):
        assert not (np.diff(np.diff(table, by_u, axis=1), degree + 1 - by_u, axis=2) % 17).any()
    assert (np.diff(table, degree, axis=1) % 17).all()


def test_a_rational_map_times_its_denominator_is_its_numerator():
    u, v = np.indices((17, 17))
    for table in answers(tasks.create("fixed", operator="rational")):
        fits = [
            (k, n)
            for k, n in product(range(17), repeat=2)
            if np.where((u + v + n) % 17, (table * (u + v + n) - u * v - k) % 17 == 0, table == 0).all()
        ]
        assert len(fits) == 1


def test_the_group_is_a_group_and_not_abelian():
    times, other = answers(tasks.create("fixed", operator="group"))
    assert times.shape == (16, 16)
    assert np.array_equal(times[times], times[:, times])
    assert (np.sort(times, 1) == np.arange(16)).all()
    assert (times != times.T).any()
    assert (times != other).all()


def test_a_random_table_has_synonyms_and_no_law():
    task = tasks.create("fixed", operator="table")
    assert task.audit()["twin_rate"] == 1
    assert np.linalg.matrix_rank(answers(task)[0]) == 17
    assert (answers(task) == answers(tasks.create("fixed", 1, operator="table"))).mean() < 0.1
    assert (task.words()["lawful"], tasks.create("fixed").words()["lawful"]) == (False, True)


def test_a_skew_makes_support_uneven_and_keeps_densities_nested():
    even, uneven, sparser = (tasks.create("fixed", density=d, skew=s) for d, s in ((0.4, 0), (0.4, 1), (0.2, 1)))
    spreads = [task.train.latents["a"].bincount().double().std() for task in (even, uneven)]
    assert spreads[1] > 3 * spreads[0]
    assert len(even.train) == len(uneven.train)
    assert torch.equal(even.heldout.tokens, uneven.heldout.tokens)
    assert rows(sparser.train, "context", "a", "b") < rows(uneven.train, "context", "a", "b")


def test_routing_has_the_reference_split_and_answers():
    task = tasks.create("routing")
    assert (len(task.train), len(task.heldout), len(tasks.create("routing", density=0.074).train)) == (438, 74, 32)
    c, a, b = (task.train.latents[name] for name in ("context", "a", "b"))
    assert torch.equal(task.train.tokens, torch.stack([c, 2 + a, 18 + b], 1))
    assert torch.equal(task.train.labels[c == 0], (32 * a + b)[c == 0])
    assert set((task.train.labels[c == 1] // 32).tolist()) == set(range(16, 32))


@pytest.mark.parametrize(
    ("name", "options", "factorises"),
    [
        ("routing", {}, True),
        ("routing", {"density": 0.074}, True),
        ("fixed", {}, False),
        ("fixed", {"operator": "table", "density": 0.05}, False),
        ("modulated", {}, False),
        ("modular", {}, False),
    ],
)
def test_the_audit_tells_from_the_data_whether_a_task_factorises(name, options, factorises):
    assert tasks.audit(tasks.create(name, **options))["factorises"] is factorises


def test_the_audit_command_says_that_routing_is_not_composition(cli):
    line = next(line for line in cli("audit", "routing").stdout.splitlines() if line.startswith("factorises"))
    assert line.split()[1] == "yes"
    assert "not composition" in line


@pytest.mark.parametrize(
    ("operation", "holds"),
    [
        ("add", lambda a, b, y: a + b - y),
        ("subtract", lambda a, b, y: y + b - a),
        ("multiply", lambda a, b, y: a * b - y),
        ("divide", lambda a, b, y: torch.where(b > 0, y * b - a, y)),
        ("squares", lambda a, b, y: a**2 + b**2 - y),
        ("quadratic", lambda a, b, y: (a + b) ** 2 - a * b - y),
    ],
)
def test_modular_operations(operation, holds):
    task = tasks.create("modular", operation=operation)
    assert (len(task.train), len(task.heldout), task.audit()["twin_rate"]) == (3830, 8939, 0)
    a, b, equals = task.train.tokens.unbind(1)
    assert (equals == 113).all()
    assert not (holds(a, b, task.train.labels) % 113).any()


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("fixed", {"operator": "rational", "modulus": 15}, "15 is not prime"),
        ("fixed", {"operator": "group", "modulus": 5}, "use 6 or more"),
        ("fixed", {"holdout": "cell"}, "one of triples, pairs, cells, block"),
        ("modulated", {"operator": "table"}, "task.operator: unknown key"),
        ("modular", {"operation": "divide", "modulus": 100}, "100 is not prime"),
    ],
)
def test_options_that_do_not_fit_are_refused(name, options, message):
    with pytest.raises(InputError, match=message):
        tasks.create(name, **options)


def test_cells_hold_out_the_synonyms_of_a_context_that_ignores_a_hidden_value():
    task = tasks.create("modulated", holdout="cells")
    seen, held = (rows(split, "context", "alpha", "beta", "x") for split in (task.train, task.heldout))
    assert {context for context, *_ in seen & held} == {1}
