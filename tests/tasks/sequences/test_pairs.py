"""Counterfactual pairs: each partner is a true example, and differs where its task says."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from reachlens import tasks
from reachlens.tasks import Examples, InputError
from reachlens.tasks.pairs import counterfactuals, decisive


def pairs_of(task, variable, side="heldout"):
    return counterfactuals(task, variable, task.train, task.splits[side], 50, np.random.default_rng(0))


@pytest.mark.parametrize(("variable", "in_context"), [("value", 1), ("key", 0), ("place", 2)])
def test_a_partner_in_recall_follows_the_law(variable, in_context):
    pairs = pairs_of(tasks.create("recall", pairs=4, vocabulary=9, heldout=64), variable)
    assert len(pairs) == 50
    for tokens, label, place in zip(
        pairs.base.tokens.tolist(), pairs.base.labels, pairs.base.latents["place"], strict=True
    ):
        law = dict(zip(tokens[:8:2], tokens[1:8:2], strict=True))
        assert len(set(tokens[:8])) == 8
        assert dict(zip(tokens[8::2], tokens[9::2], strict=True)) == law
        assert (law[tokens[8]], tokens[2 * place]) == (label, tokens[8])
    changed = pairs.base.tokens != pairs.source.tokens
    assert set(changed[:, :8].sum(1).tolist()) == {in_context}
    assert set(changed[:, 8].tolist()) == {variable == "key"}
    assert (pairs.base.labels != pairs.source.labels).all()


@pytest.mark.parametrize("as_tokens", [False, True])
def test_a_relevant_bit_turns_parity_and_the_irrelevant_one_does_not(as_tokens):
    task = tasks.create("parity", bits=12, relevant=3, as_tokens=as_tokens, heldout=64)
    for name, at in zip(task.paired, task.relevant, strict=True):
        pairs = pairs_of(task, name)
        assert (pairs.base.tokens != pairs.source.tokens).nonzero()[:, 1].tolist() == [at] * 50
    idle = task.partners(task.irrelevant, task.heldout, None)
    assert idle.labels.equal(task.heldout.labels)
    assert (idle.tokens != task.heldout.tokens).sum() == 64


def test_a_column_is_paired_if_it_alone_can_change_the_label():
    x, y = np.divmod(np.arange(9), 3)
    assert decisive({"x": x, "y": y}, x) == ("x",)
    assert decisive({"x": x, "copy": x, "y": y}, x) == ()


def summed(digits, base=5):
    return Examples(digits, digits.sum(1) % base, {"first": digits[:, 0]})


def other_first(examples, rng, base=5):
    examples.tokens[:, 0] = (examples.tokens[:, 0] + rng.integers(1, base, len(examples.tokens))) % base
    return summed(examples.tokens, base)


def drawn(pairs, **options):
    @tasks.define_sequences(vocabulary=lambda base: base, pairs=pairs)
    def total(rng, n, base=5):
        return summed(rng.integers(base, size=(n, 6)), base)

    return tasks.create(total, heldout=64, **options)


def held(pairs):
    digits = np.random.default_rng(0).integers(5, size=(200, 6))
    return tasks.from_tensors(summed(digits[:120]), summed(digits[120:]), pairs=pairs)


@pytest.mark.parametrize("side", ["train", "heldout"])
@pytest.mark.parametrize(("make", "options"), [(drawn, {}), (drawn, {"base": 7}), (held, {})])
def test_a_users_function_makes_the_partners(make, options, side):
    task = make({"first": other_first}, **options)
    before, pairs = task.fingerprint(), pairs_of(task, "first", side)
    assert (task.paired, len(pairs), task.fingerprint()) == (("first",), 50, before)
    assert (pairs.base.tokens != pairs.source.tokens).nonzero()[:, 1].tolist() == [0] * 50
    assert pairs.base.labels.equal(pairs.base.tokens.sum(1) % options.get("base", 5))
    assert set(map(tuple, pairs.source.tokens.tolist())) <= set(map(tuple, task.splits[side].tokens.tolist()))


@pytest.mark.parametrize("shape", [(2,), (3, 2)])
def test_numbers_have_partners_too_which_are_made_in_the_shape_given(shape):
    def signed(x):
        sign = x.reshape(len(x), -1)[:, 0] > 0
        return Examples(x, sign, {"sign": sign})

    x = np.random.default_rng(0).normal(size=(120, *shape))
    task = tasks.from_tensors(signed(x[:60]), signed(x[60:]), pairs={"sign": lambda e, rng: signed(e.tokens * [-1, 1])})
    pairs = pairs_of(task, "sign")
    assert pairs.base.tokens.equal((pairs.source.tokens.unflatten(1, shape) * torch.tensor([-1, 1])).flatten(1))


def test_a_partner_keeps_its_examples_further_inputs():
    def first_of(x):
        return Examples(x, x[:, 0], {"first": x[:, 0]})

    x = np.random.default_rng(0).integers(5, size=(120, 4))
    train, heldout = (replace(first_of(own), tokens={"input_ids": own, "hint": own[:, 1:]}) for own in (x[:60], x[60:]))
    task = tasks.from_tensors(train, heldout, pairs={"first": lambda e, rng: first_of((e.tokens + 1) % 5)})
    pairs = pairs_of(task, "first")
    assert pairs.base.extras["hint"].equal(pairs.source.tokens[:, 1:])


def spoilt(**changes):
    return {"first": lambda e, rng: replace(other_first(e, rng), **{key: how(e) for key, how in changes.items()})}


BAD_PAIRS = {
    "give a function for each variable": other_first,
    "'frist' is no latent.*first": {"frist": other_first},
    "pairs of first: ZeroDivisionError": {"first": lambda examples, rng: 1 / 0},
    "pairs of first: it gave a NoneType": {"first": lambda examples, rng: None},
    "no partner has other tokens": {"first": lambda examples, rng: examples},
    "another answer": spoilt(targets=lambda e: e.targets),
    "lack the shape": spoilt(tokens=lambda e: e.tokens[:, 1:]),
    "outside the vocabulary": spoilt(tokens=lambda e: e.tokens + 5),
    "and the latents first; keep their shape": spoilt(latents=lambda e: None),
}


@pytest.mark.parametrize("make", [drawn, held])
@pytest.mark.parametrize("message", BAD_PAIRS)
def test_bad_pairs_are_refused_when_the_task_is_made(make, message):
    with pytest.raises(InputError, match=message):
        make(BAD_PAIRS[message])


def test_partners_must_repeat_and_keep_their_read_out():
    with pytest.raises(InputError, match="other partners for the same rng"):
        drawn({"first": lambda examples, rng: other_first(examples, np.random.default_rng())})
    digits = np.random.default_rng(0).integers(5, size=(20, 6))
    examples = replace(summed(digits), readouts=5)
    with pytest.raises(InputError, match="it moved a read-out"):
        tasks.from_tensors(examples, examples, pairs=spoilt(readouts=lambda e: 4))
