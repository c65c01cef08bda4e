"""Which models have the optional abilities, and what a user's model tells the probes."""

import pytest
from torch import nn

from reachlens import models, probes, tasks
from reachlens.core.plugins.finder import Finder
from reachlens.models.editing import HookEditor
from reachlens.models.own.user_model import UserModel
from reachlens.models.protocols import Execution, HasPenalty, LimitsExecution, Transplantable


def architecture(name, task):
    kind = models.MODELS.load(Finder()(models.MODELS, name))
    return kind(kind.Options(), task)


@pytest.mark.parametrize(
    ("name", "task", "abilities"),
    [
        ("transformer", "fixed", {Transplantable}),
        ("mlp", "fixed", {Transplantable}),
        ("cnn", "hierarchy", {Transplantable}),
        ("phase", "fixed", {Transplantable, HasPenalty, LimitsExecution}),
        ("none", "fixed", set()),
    ],
)
def test_a_model_has_only_its_own_abilities_and_knows_its_shapes(name, task, abilities):
    model = architecture(name, tasks.create(task))
    assert {each for each in (Transplantable, HasPenalty, LimitsExecution) if isinstance(model, each)} == abilities
    assert model.shapes() == {key: weight.shape for key, weight in model.initial_weights(0).items()}


@pytest.mark.parametrize("trained", [True, False])
def test_a_plug_in_takes_a_transplant_only_if_it_trains_its_embedding(trained):
    @models.define
    def layers(task):
        embedding = nn.Embedding(task.n_tokens, 4).requires_grad_(trained)
        return nn.Sequential(embedding, nn.Linear(4, 4), nn.Linear(4, task.n_classes))

    assert isinstance(architecture(layers, tasks.create("fixed")), Transplantable) == trained


@pytest.mark.parametrize("name", ["transformer", "mlp"])
def test_a_model_that_is_handed_over_tells_the_probes_what_its_architecture_does(name):
    task = tasks.create("fixed")
    ours, theirs = architecture(name, task), UserModel(models.create(name, task), task)
    assert (theirs.task, theirs.sites, theirs.editable) == (ours.task, ours.sites, ours.editable)


@pytest.mark.parametrize(("probe", "options", "editors"), [("patching", {"pairs": 4}, 1), ("behaviour", {}, 0)])
def test_measuring_a_model_makes_one_editor_and_only_for_a_probe_that_edits(probe, options, editors, monkeypatch):
    task, made, create = tasks.create("fixed"), [], HookEditor.__init__
    monkeypatch.setattr(HookEditor, "__init__", lambda *arguments: made.append(create(*arguments)))
    probes.measure(probe, models.create("mlp", task), task, **options)
    assert len(made) == editors


@pytest.mark.parametrize("name", ["transformer", "mlp"])
def test_the_plain_path_prints_nothing(name, capsys):
    model = architecture(name, tasks.create("fixed"))
    model.reader(model.initial_weights(0), Execution(tuned=False))
    assert not capsys.readouterr().out
