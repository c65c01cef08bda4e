"""The task `syntax`, against its definition written out in plain Python."""

import json

import numpy as np
import pytest
import torch

from reachlens import tasks
from reachlens.tasks.pairs import counterfactuals
from reachlens.tasks.syntax.rules import shortcuts

LAWS = {
    50: lambda a, b: (a + b) % 50,
    51: lambda a, b: abs(a - b),
    52: max,
    53: min,
    54: lambda a, b: max(a, b) - min(a, b),
    55: lambda a, b: (a + b) // 2,
}
NAMES = ["ADD", "SUB", "MAX", "MIN", "SPREAD", "MEAN"]


@pytest.fixture(scope="module")
def task():
    return tasks.create("syntax", seed=1)


def parts(split, domains):
    """Each sentence's operation token, a, b and r."""
    rows = zip(split.tokens.tolist(), torch.as_tensor(domains).expand(len(split)).tolist(), strict=True)
    return [(op, y, z, x) if domain else (op, x, y, z) for (op, x, y, z, _), domain in rows]


def truths(split, domains):
    return [int(LAWS[op](a, b) == r) for op, a, b, r in parts(split, domains)]


@pytest.mark.parametrize("domain", [0, 1])
@pytest.mark.parametrize("operation", NAMES)
def test_a_label_says_whether_the_result_is_right_and_half_are(task, operation, domain):
    subtask = task.subtask(f"{operation}/{domain}")
    for split in (subtask.batch(3, 4000), subtask.train, subtask.heldout):
        assert split.labels.tolist() == truths(split, domain)
        assert split.labels.double().mean() == pytest.approx(0.5, abs=0.03)
        assert set(map(tuple, split.tokens[:, [0, 4]].tolist())) == {(50 + NAMES.index(operation), 76)}
    keys = {name: key.unique().tolist() for name, key in subtask.train.extras.items()}
    assert keys == {"domain_key": [domain], "operation_key": [NAMES.index(operation)], "meta_key": [-1]}


def test_wrong_results_are_uniform_and_batches_are_fresh_and_repeatable(task):
    subtask = task.subtask("ADD/0")
    errors = np.bincount([(r - a - b) % 50 for _, a, b, r in parts(subtask.batch(0, 49000), 0)])[1:]
    assert len(errors) == 49 and 400 < errors.min() <= errors.max() < 600
    assert torch.equal(subtask.batch(5, 64).tokens, tasks.create("syntax", 1).subtask("ADD/0").batch(5, 64).tokens)
    assert not torch.equal(subtask.batch(5, 64).tokens, subtask.batch(6, 64).tokens)


def test_no_batch_of_any_subtask_holds_a_held_out_pair(task):
    held = {frozenset(each[1:3]) for each in parts(task.heldout, task.heldout.latents["context"])}
    batches = [task.batch(1, step, 4000) for step in range(8)]
    drawn = {frozenset(each[1:3]) for batch in batches for each in parts(batch, batch.extras["domain_key"])}
    assert len(held) > 100 and len(drawn) > 1100 and not held & drawn


def test_other_keys_leave_the_sentences_and_labels_as_they_are(task):
    own, other = task.subtask("SPREAD/1").train, task.subtask("SPREAD/1 domain=0 key=MAX meta=2").train
    assert torch.equal(own.tokens, other.tokens) and torch.equal(own.labels, other.labels)
    assert [int(key[0]) for key in other.extras.values()] == [0, 2, 2]


def test_without_keys_the_last_token_names_the_domain():
    task = tasks.create("syntax", keys=False)
    assert not task.train.extras and torch.equal(task.train.tokens[:, -1], 76 + task.train.latents["context"])
    assert task.subtask("ADD/1").noise(np.random.default_rng(0), 9).tokens[:, -1].tolist() == [77] * 9


def test_the_audit_finds_the_shortcuts_and_the_one_pair_of_identical_operations(cli):
    facts = json.loads(cli("audit", "syntax", "--json").stdout)
    assert [facts["unchanged_rule"][name] for name in NAMES[:4]] == pytest.approx([25 / 49, 0.76, 0.75, 0.75])
    assert min(facts["order_blind"].values()) > 0.98
    assert [facts["repeated_token"][name] for name in ("ADD", "MAX")] == pytest.approx([0.5, 0.98])
    assert (facts["identical_operations"], facts["leaked"]) == ([["SUB", "SPREAD"]], 0)
    assert "SUB = SPREAD" in cli("audit", "syntax").stdout


@pytest.mark.parametrize("operation", ["ADD", "SUB", "MIN"])
def test_the_exact_shortcuts_agree_with_rules_that_are_run_on_a_sample(operation):
    batch = tasks.create("syntax", heldout=1e-4).subtask(f"{operation}/1").batch(0, 40000)
    law, labels, exact = LAWS[50 + NAMES.index(operation)], batch.labels.numpy(), shortcuts(operation, 1)
    numbers = batch.tokens[:, 1:4].tolist()
    any_order = [law(x, y) == z or law(y, z) == x or law(x, z) == y for x, y, z in numbers]
    repeated = np.mean([len(set(each)) < 3 for each in numbers] == labels)
    assert np.mean(truths(batch, 0) == labels) == pytest.approx(exact["unchanged-rule"], abs=0.01)
    assert np.mean(any_order == labels) == pytest.approx(exact["order-blind"], abs=0.01)
    assert max(repeated, 1 - repeated) == pytest.approx(exact["repeated-token"], abs=0.01)


@pytest.mark.parametrize(("variable", "changed"), [("context", "domain_key"), ("operation", "operation_key")])
def test_a_pair_differs_in_one_key_and_in_its_answer(task, variable, changed):
    pairs = counterfactuals(task, variable, task.train, task.heldout, 100, np.random.default_rng(0))
    base, source = pairs.base, pairs.source
    assert len(pairs) == 100 and torch.equal(base.tokens[:, 1:], source.tokens[:, 1:])
    assert all((base.extras[name] != source.extras[name]).eq(name == changed).all() for name in base.extras)
    assert (base.labels != source.labels).all()
    assert all(each.labels.tolist() == truths(each, each.extras["domain_key"]) for each in (base, source))


def test_random_labels_reach_the_fresh_batches_and_spare_the_held_out_examples(task):
    spoilt = tasks.random_labels(task)
    for batch in (spoilt.subtask("ADD/0").batch(0, 2000), spoilt.batch(1, 0, 2000)):
        assert np.mean(batch.labels.numpy() == truths(batch, 0)) == pytest.approx(0.5, abs=0.05)
    assert spoilt.subtask("ADD/0").heldout.labels.tolist() == truths(task.subtask("ADD/0").heldout, 0)


def test_comparing_the_numbers_scores_on_mean_as_the_rule_that_r_lies_between():
    batch = tasks.create("syntax", heldout=1e-4).subtask("MEAN/0").batch(0, 40000)
    a, b, result = batch.tokens[:, 1:4].numpy().T
    between = (np.minimum(a, b) <= result) & (result <= np.maximum(a, b))
    assert np.mean(between == batch.labels.numpy()) == pytest.approx(shortcuts("MEAN", 0)["comparisons"], abs=0.03)
    assert "comparisons" not in shortcuts("MAX", 0)
