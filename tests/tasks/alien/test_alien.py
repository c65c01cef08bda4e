import itertools
from collections import Counter, defaultdict

import pytest
import torch

from reachlens import tasks
from reachlens.tasks import random_labels
from reachlens.tasks.shortcuts import audit_composite
from reachlens.tasks.task import Split

LAWS = {
    "fixed": lambda h: h["u"] * (2 * h["v"] + 3) + 5 if h["context"] else h["u"] * h["v"],
    "modulated": lambda h: (
        h["alpha"] * h["x"] ** 2 + h["beta"] * h["x"] + h["gamma"] if h["context"] else h["alpha"] * h["x"] + h["beta"]
    ),
}


def records(split):
    columns = {**split.latents, "label": split.labels}
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in rows]


def inputs(split):
    return set(map(tuple, split.tokens.tolist()))


@pytest.mark.parametrize("name", LAWS)
def test_labels_are_the_law_under_one_permutation(name):
    task = tasks.create(name, seed=1)
    pairs = {(LAWS[name](row) % 17, row["label"]) for row in records(task.train) + records(task.heldout)}
    assert len(pairs) == len({answer for answer, _ in pairs}) == len({label for _, label in pairs}) == 17
    assert any(answer != label for answer, label in pairs)


def test_holdout_follows_its_rule_and_tokens_name_symbols():
    task = tasks.create("fixed")
    for split, held in ((task.train, False), (task.heldout, True)):
        assert {(7 * r["a"] + 11 * r["b"] + 3 * r["context"]) % 10 == 0 for r in records(split)} == {held}
        for position, latent in enumerate(("context", "a", "b")):
            assert torch.equal(task.alphabets[position][split.latents[latent]], split.tokens[:, position])
    assert sorted(torch.cat(task.alphabets).tolist()) == list(range(130))
    assert set(Counter(task.constituents[0].hidden["u"].tolist()).values()) == {3, 4}


def test_densities_are_rounded_down_nested_and_share_the_holdout():
    made = [tasks.create("modulated", density=density) for density in (0.05, 0.1, 0.2, 0.4, 0.7, 1)]
    assert [len(task.train) for task in made] == [368, 737, 1474, 2948, 5160, 7372]
    for smaller, larger in itertools.pairwise(made):
        assert inputs(smaller.train) < inputs(larger.train)
        assert torch.equal(smaller.heldout.tokens, larger.heldout.tokens)
    assert len(tasks.create("fixed", n_a=10, n_b=10, density=0.35).train) == 63  # 0.35 * 180 < 63 in floats


def test_batches_depend_on_seed_and_step_alone():
    first, second = tasks.create("fixed", density=0.1), tasks.create("fixed", density=0.1)
    first.batch(0, 1)
    assert torch.equal(first.batch(0, 7).tokens, second.batch(0, 7).tokens)
    assert not torch.equal(first.batch(0, 7).tokens, first.batch(0, 8).tokens)
    assert not torch.equal(first.batch(0, 7).tokens, first.batch(1, 7).tokens)
    assert inputs(first.batch(0, 7)) <= inputs(first.train)


@pytest.mark.parametrize(("control", "changed"), [("wrong-context", 0), ("b-only", 1), ("a-only", 2)])
def test_a_control_spoils_one_position_and_keeps_the_labels(control, changed):
    task = tasks.create("modulated")
    differs = (task.controls[control].tokens != task.heldout.tokens).float().mean(0)
    assert differs[changed] > 0.95
    assert differs.sum() == differs[changed]
    assert torch.equal(task.controls[control].labels, task.heldout.labels)


def test_random_labels_shuffle_only_the_training_labels():
    task = tasks.create("modulated")
    spoilt = random_labels(task)
    assert (spoilt.train.labels == task.train.labels).float().mean() < 0.08
    assert torch.equal(spoilt.train.labels.sort().values, task.train.labels.sort().values)
    assert spoilt.heldout is task.heldout
    assert task.fingerprint() == tasks.create("modulated").fingerprint() != spoilt.fingerprint()


def test_audit_of_the_default_split():
    audit = tasks.audit(tasks.create("fixed"))
    assert (audit["train"], audit["heldout"], audit["leaked"], audit["twin_rate"]) == (7372, 820, 0, 1.0)
    assert audit["mean_support"] == pytest.approx(57.59, abs=0.005)
    assert audit["floor"] == pytest.approx(0.12, abs=0.02)


def test_twin_rate_and_support_match_a_direct_count():
    task = tasks.create("fixed", density=0.05)
    train, audit = records(task.train), tasks.audit(task)
    cells = {(r["context"], r["u"], r["v"]) for r in train}
    twins = [(r["context"], r["u"], r["v"]) in cells for r in records(task.heldout)]
    support = defaultdict(int)
    for row in train:
        for slot in "ab":
            support[slot, row[slot], row["context"]] += 1
    assert 0 < audit["twin_rate"] == sum(twins) / 820 < 1
    assert audit["coverage"] == len(support) / 256 < 1


def test_audit_finds_a_planted_leak_and_a_planted_shortcut():
    task = tasks.create("modulated")

    def audit(train, heldout):
        return audit_composite(train, heldout, task.context, task.constituents, 17)

    assert audit(Split.join([task.train, task.heldout.take(torch.arange(9))]), task.heldout)["leaked"] == 9
    lazy = audit(*(Split(s.tokens, s.latents["alpha"], s.latents) for s in (task.train, task.heldout)))
    assert lazy["predictors"]["a-only"] == lazy["floor"] == 1
    assert lazy["predictors"]["b-only"] < 0.25
