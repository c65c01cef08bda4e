"""What a decorated function gives as a task, a model or a probe, and how its mistakes are told."""

import threading
from functools import partial
from itertools import count, permutations

import pytest
import torch
from torch import nn

from reachlens import models, probes, tasks
from reachlens.core.plugins.digest import Digest
from reachlens.core.plugins.finder import Finder
from reachlens.models.protocols import Execution
from reachlens.models.training.schedule import Stage
from reachlens.models.training.trainer import Trainer
from reachlens.studies import InputError


@tasks.define(a=list("xyz") * 2, b=5, context=["left", "right"])
def words(a, b, context, cut=2):
    return a if context == "left" else "low" if b < cut else "top"


def test_a_task_gives_the_functions_labels_and_knows_its_synonyms():
    task = tasks.create(words, seed=1, cut=3)
    for split in (task.train, task.heldout):
        queries = zip(*(split.latents[name].tolist() for name in ("a", "b", "context")), strict=True)
        expected = [words("xyz"[a % 3], b, ["left", "right"][c], cut=3) for a, b, c in queries]
        assert [task.classes[label] for label in split.labels] == expected
        assert torch.equal(split.latents["a_value"], split.latents["a"] % 3)
    audit = tasks.audit(task)
    assert (audit["train"], audit["heldout"], audit["leaked"], audit["coverage"]) == (48, 12, 0, 1)
    assert task.fingerprint() != tasks.create(words, seed=2, cut=3).fingerprint()


@pytest.mark.parametrize(("options", "n_odd"), [({}, 3), ({"special": [[0, 0], [1, 1], [2, 2]], "also": [3, 3]}, 4)])
def test_an_option_with_a_tuple_for_its_default_stays_a_tuple(options, n_odd):
    @tasks.define(a=5, b=5)
    def rule(a, b, special=((0, 1), (2, 3)), also=(4, 4)):
        return "odd" if (a, b) in special or (a, b) == also else "plain"

    task = tasks.create(rule, **options)
    assert [task.classes[label] for label in (*task.train.labels, *task.heldout.labels)].count("odd") == n_odd


def test_symbols_from_an_iterator_last_for_every_task_and_an_endless_one_is_refused():
    compose = tasks.define(a=permutations(range(3)), b=permutations(range(3)))(lambda a, b: tuple(a[i] for i in b))
    assert [tasks.create(compose, seed).n_classes for seed in (0, 1)] == [6, 6]
    with pytest.raises(InputError, match="from 2 to 512 symbols"):
        tasks.create(tasks.define(a=count(), b=3)(lambda a, b: b))


def test_a_rule_chooses_the_held_out_examples_and_a_context_is_optional():
    task = tasks.create(tasks.define(a=6, b=6, heldout=lambda a, b: a == b)(lambda a, b: (a + b) % 6))
    assert task.heldout.labels.tolist() == [0, 2, 4, 0, 2, 4]
    assert "wrong-context" not in task.controls


def noisy(a, b):
    return int(torch.randint(9, ()))


def locked(a, b, lock=threading.Lock()):  # noqa: B008
    return a


@pytest.mark.parametrize(
    ("function", "settings", "message"),
    [
        (lambda a, b: a // b, {}, r"\(a=0, b=0\): ZeroDivisionError: .*, at line \d+ of test_plugin_functions.py: "),
        (lambda a, b: None, {}, r"it gave None for \(a=0, b=0\)"),
        (lambda a, b: 1, {}, "only the label 1"),
        (lambda x, y: x, {}, "cannot be given `x`"),
        (lambda a, b: a, {"context": 2}, "no parameter `context`"),
        (lambda a, b, seed=0: a, {}, "keeps the name `seed`"),
        (lambda a, b: a, {"a": 10**9}, "from 2 to 512 symbols"),
        (lambda a, b: a, {"a": {"x", "y"}}, "a count or a list"),
        (lambda a, b: a, {"heldout": lambda a: False}, "holds out none"),
        (lambda a, b: a, {"heldout": 0.5}, "task.heldout"),
        (noisy, {}, "two labels for one example"),
        (locked, {}, "cannot be copied to a worker"),
    ],
)
def test_a_mistake_in_a_task_is_one_line(function, settings, message):
    with pytest.raises(InputError, match=message) as caught:
        tasks.create(tasks.define(**{"a": 4, "b": 4} | settings)(function))
    assert "\n" not in str(caught.value)
    assert len(caught.traceback) <= 3


@pytest.mark.parametrize(("unnamed", "named"), [((noisy,), {}), ((4, 4), {}), ((), {"a": 4})])
def test_a_task_without_its_symbols_is_shown_how_to_give_them(unnamed, named):
    with pytest.raises(InputError, match=r"write @tasks.define\(a="):
        tasks.define(*unnamed, **named)


def layers(task, middle):
    return nn.Sequential(nn.Embedding(task.n_tokens, 8), middle, nn.Flatten(), nn.Linear(24, task.n_classes))


@models.define
def dropping(task, rate=0.5):
    return layers(task, nn.Sequential(nn.Linear(8, 8).requires_grad_(False), nn.Dropout(rate)))


def test_a_model_trains_from_its_seed_alone_and_is_built_again_exactly():
    task, before = tasks.create(words), torch.random.get_rng_state()
    kind = models.MODELS.load(Finder()(models.MODELS, dropping))

    def trained(rate):
        architecture = kind(kind.Options(rate=rate), task)
        trainer = Trainer([architecture], [Stage(steps=40, batch_size=16, lr=0.05, warmup=0)], Execution())
        trainer.advance(40)
        return architecture.build(trainer.weights(0))

    first, again, undropped = (trained(rate)(task.train.tokens)[:, -1] for rate in (0.5, 0.5, 0.0))
    assert torch.equal(first, again)
    assert not torch.equal(first, undropped)
    assert (undropped.argmax(1) == task.train.labels).float().mean() > 0.7
    assert torch.equal(before, torch.random.get_rng_state())


SHARED = layers(tasks.create(words), nn.ReLU())


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda task: nn.Linear(2, 2), "it gave a Linear; return a TransformerLens model"),
        (lambda task: layers(task, nn.Linear(5, 8)), r"on tokens of shape \(5, 3\): RuntimeError"),
        (lambda task: layers(task, nn.BatchNorm1d(3)), "running_mean changes in training"),
        (lambda task: layers(task, nn.ReLU()).requires_grad_(False), "nothing to train"),
        (lambda task: nn.Sequential(*layers(task, nn.ReLU())[:3], nn.Linear(24, 2)), "the task's 5 classes"),
        (lambda task: SHARED, "build the layers inside it"),
    ],
)
def test_a_mistake_in_a_model_is_one_line(function, message):
    with pytest.raises(InputError, match=message):
        models.create(models.define(function), tasks.create(words))


def test_a_probe_is_given_what_it_names_and_a_margin_is_scored_like_the_models():
    task = tasks.create(words)
    model = models.create(dropping, task)

    @probes.define(margin=True)
    def logit(heldout, model, site, scale=1.0):
        cache = model.run_with_cache(heldout.tokens)[1]
        right = heldout.logits.gather(1, heldout.labels[:, None])[:, 0]
        best_other = heldout.logits.scatter_(1, heldout.labels[:, None], -torch.inf).amax(1)
        return {"margin": scale * (right - best_other), "gap": (cache[site] - heldout.activations).abs().max()}

    ours = probes.measure(logit, model, task, scale=2).query("site == 'hook_embed'").set_index(["metric", "control"])
    theirs = probes.measure("behaviour", model, task).set_index(["metric", "control"]).value
    for control in ("none", "wrong-context"):
        assert ours.value["logit.accuracy", control] == theirs["heldout_accuracy", control]
        assert ours.value["logit.margin", control] == pytest.approx(2 * theirs["logit_margin", control])
        assert ours.value["logit.gap", control] == 0
    with pytest.raises(InputError, match="it gave one number; return one number for each of the 12 held-out"):
        probes.measure(probes.define(margin=True)(lambda heldout: 1.0), model, task)
    with pytest.raises(InputError, match="it gave None; return a number"):
        probes.measure(probes.define(lambda model: None), model, task)


def test_labels_and_values_that_are_meant_as_equal_are():
    tenths = tasks.create(tasks.define(a=10, b=10)(lambda a, b: a / 10 + b / 10))
    pairs = tasks.create(tasks.define(a=4, b=4)(lambda a, b: (torch.tensor(a) if b else a, 0)))
    twice = tasks.create(tasks.define(a=[*torch.arange(3), *torch.arange(3)], b=4)(lambda a, b: int(a) + b))
    assert (tenths.n_classes, pairs.classes) == (19, [(a, 0) for a in range(4)])
    assert twice.constituents[0].hidden["a_value"].tolist() == [0, 1, 2] * 2
    with pytest.raises(InputError, match="give a count or a list"):
        tasks.create(tasks.define(a=4, b=4, context="add")(lambda a, b, context: a))


def test_a_probe_can_take_gradients_of_the_models_weights():
    @probes.define
    def steepness(model, task):
        with torch.enable_grad():
            trained = [weight for weight in model.parameters() if weight.requires_grad]
            return torch.autograd.grad(model(task.train.tokens).square().mean(), trained)[0].norm()

    task = tasks.create(words)
    assert probes.measure(steepness, models.create(dropping, task), task).value.item() > 0


@pytest.mark.parametrize(
    "wrap",
    [
        lambda k: torch.vmap(partial(torch.roll, shifts=k)),
        lambda k: torch.no_grad()(partial(torch.roll, shifts=k)),
        lambda k: torch.vmap(torch.add, in_dims=(0, k)),
    ],
)
def test_the_hash_sees_what_a_librarys_wrapper_holds(wrap):
    def digest(k):
        wrapped = wrap(k)
        return Digest(probes.define(lambda heldout: wrapped(heldout.logits).mean())).value

    assert digest(0) == digest(0) != digest(1)


def test_a_closure_is_hashed_by_the_variables_that_are_assigned():
    def digest(*given):
        if given:
            (scale,) = given
        return Digest(probes.define(lambda heldout: scale * heldout.logits.mean())).value

    assert digest() == digest() != digest(2)
    assert digest(2) == digest(2) != digest(3)
