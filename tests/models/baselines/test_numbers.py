"""The MLP that reads numbers, and which models a task of numbers or of many targets takes."""

import subprocess
import sys

import pytest
import torch
from torch import nn

from reachlens import models, probes, tasks
from reachlens.core.plugins.finder import Finder
from reachlens.models.losses import LOSSES
from reachlens.models.protocols import Execution
from reachlens.models.training.stage import Stage
from reachlens.models.training.trainer import Trainer
from reachlens.studies.planning.plan import plan
from reachlens.studies.running.stacking import stacks
from reachlens.tasks import InputError

PARITY, RECALL = tasks.create("parity", bits=12, relevant=2), tasks.create("recall", pairs=2, vocabulary=6)
STUDY = {"seeds": 1, "controls": [], "task": {"name": "parity"}}
SGD = {"optimizer": "sgd", "lr": 0.1, "weight_decay": 0.01, "batch_size": 32, "warmup": 0, "cooldown": 0}


def architecture(name, task, **options):
    kind = models.MODELS.load(Finder()(models.MODELS, name))
    kind.check_inputs(task)
    return kind(kind.Options(**options), task)


def trained_accuracy(run, stage, loss="cross-entropy"):
    trainer, heldout = Trainer([run], [stage], Execution(loss=loss)), run.task.heldout
    trainer.advance(stage.steps)
    return float((run.reader(trainer.weights(0), Execution())(heldout)[0].argmax(1) == heldout.labels).double().mean())


def test_it_is_torchs_plain_mlp_whether_it_is_hooked_or_read():
    run, numbers = architecture("mlp", PARITY, d_hidden=64, n_layers=2), PARITY.heldout.tokens
    plain = nn.Sequential(nn.Linear(12, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 2))
    weights = run.initial_weights(0)
    for ours, theirs in zip(weights.values(), plain.parameters(), strict=True):
        if ours.ndim == 2:
            assert float(ours.abs().max()) == pytest.approx(float(theirs.detach().abs().max()), rel=0.15)
        theirs.data = ours
    streams = {site: plain[: 2 * layer](numbers)[:, None] for layer, site in enumerate(run.sites)}
    assert list(streams) == ["hook_embed", "blocks.0.hook_resid_post", "blocks.1.hook_resid_post"]
    for tuned in (True, False):
        found = run.reader(weights, Execution(tuned=tuned))(PARITY.heldout)
        torch.testing.assert_close(found, (plain(numbers), streams))


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-5), ("bfloat16", 0.1)])
def test_the_stacked_engine_gives_autograds_gradients(loss, precision, tolerance):
    run, batches = architecture("mlp", PARITY, d_hidden=20, n_layers=2), [PARITY.batch(0, at, 128) for at in range(3)]
    tuned, plain = (
        run.engine([PARITY] * 3, 128, each)
        for each in (Execution(loss=loss, precision=precision), Execution(loss=loss, tuned=False))
    )
    rows = torch.stack([tuned.flatten(run.initial_weights(seed)) for seed in range(3)])
    for ours, theirs in zip(tuned.gradients(rows, batches), plain.gradients(rows, batches), strict=True):
        assert (ours - theirs).norm() < tolerance * theirs.norm()


@pytest.mark.parametrize("loss", LOSSES)
def test_it_learns_a_parity_and_not_its_control(loss):
    runs = (architecture("mlp", task, d_hidden=64) for task in (PARITY, tasks.random_labels(PARITY)))
    main, control = (trained_accuracy(run, Stage(steps=500, **SGD), loss) for run in runs)
    assert main > 0.95 and control < 0.7


def test_an_edit_of_a_relevant_input_changes_the_answer_and_of_another_does_not():
    run = architecture("mlp", PARITY, d_hidden=64)
    trainer = Trainer([run], [Stage(steps=500, **SGD)], Execution(loss="hinge"))
    trainer.advance(500)
    editor = run.editor(trainer.weights(0), Execution())
    trace = editor.trace(PARITY.heldout)

    def accuracy_after_negating(bit):
        numbers = trace.activations["hook_embed"].clone()
        numbers[..., bit] *= -1
        return float(
            (editor.run(trace, "hook_embed", numbers).logits.argmax(1) == PARITY.heldout.labels).float().mean()
        )

    assert editor.sites == run.editable
    assert [bit for bit in range(12) if accuracy_after_negating(bit) < 0.5] == PARITY.relevant.tolist()


def test_training_and_reading_import_no_transformer_lens():
    program = f"""
import sys
from reachlens.models.training.trainer import Trainer
from reachlens.studies.planning.plan import plan
spec = plan({STUDY}).runs[0].spec
run, options = spec.architecture(), spec.training()
trainer = Trainer([run], options.stages, options.execution)
trainer.advance(1)
run.reader(trainer.weights(0), options.execution)(run.task.heldout)
sys.exit("transformer_lens" in sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0


def test_an_echo_of_numbers_pulls_toward_the_copy():
    run = architecture("mlp", PARITY, d_hidden=16)

    def drift(retention):
        stages = [Stage(steps=1, mix="bit1=0", **SGD), Stage(steps=40, mix="bit1=1", retention=retention, **SGD)]
        trainer = Trainer([run], stages, Execution())
        trainer.advance(41)
        return (trainer.weights(0)["blocks.0.linear.weight"] - run.initial_weights(0)["blocks.0.linear.weight"]).norm()

    assert drift("echo") < 0.95 * drift("none")


def test_runs_stack_only_with_as_many_features():
    runs = plan(STUDY, {"seeds": 2, "sweep.task.bits": [10, 12], "sweep.task.relevant": [2, 3]}).runs
    assert [[run.spec.task["bits"] for run in stack] for stack in stacks(runs, 1, None)] == [[10] * 4, [12] * 4]


@pytest.mark.parametrize("as_tokens", [True, False])
def test_the_embeddings_width_is_noted_where_nothing_is_embedded(as_tokens):
    notes = plan(STUDY, {"model.d_model": 8, "task.as_tokens": as_tokens}).notes
    assert any(note.startswith("model.d_model has no effect") for note in notes) != as_tokens


def test_a_model_of_tokens_gets_tokens_in_a_study_and_refuses_numbers():
    runs = plan(STUDY, {"sweep.model.name": ["mlp", "transformer", "phase"]}).runs
    assert [run.spec.task["as_tokens"] for run in runs] == [False, True, True]
    message = 'takes only tokens, and the task gives numbers; use "mlp", or set task.as_tokens = true'
    with pytest.raises(InputError, match=message):
        models.create("transformer", PARITY)
    with pytest.raises(InputError, match=message):
        plan(STUDY, {"model.name": "transformer", "task.as_tokens": False})


@pytest.mark.parametrize("name", ["mlp", "two-path", "cnn", "phase"])
def test_a_model_that_reads_later_tokens_is_refused_on_earlier_targets(name):
    with pytest.raises(InputError, match="later tokens may give away"):
        plan({"task": {"name": "recall"}, "model": {"name": name}})


@pytest.mark.parametrize("name", ["mlp", "phase"])
def test_such_a_model_learns_a_target_at_the_last_position(name):
    @tasks.define_sequences(vocabulary=4)
    def first(rng, n):
        tokens = rng.integers(4, size=(n, 6))
        targets = tokens * 0 - 100
        targets[:, -1] = tokens[:, 0]
        return tasks.Examples(tokens=tokens, targets=targets)

    run = architecture(name, tasks.create(first), d_model=8)
    assert trained_accuracy(run, Stage(steps=100, batch_size=32, lr=0.03, warmup=0)) > 0.9


def test_a_plug_in_reads_numbers():
    @models.define
    def dense(task):
        return nn.Sequential(nn.Linear(task.n_features, 64), nn.ReLU(), nn.Linear(64, task.n_classes))

    run = architecture(dense, PARITY)
    streams = run.reader(run.initial_weights(0), Execution())(PARITY.heldout)[1]
    assert [each.shape[1:] for each in streams.values()] == [(1, 64)] * 2 and run.editable == run.sites
    assert trained_accuracy(run, Stage(steps=400, **SGD), "hinge") > 0.95


@pytest.mark.parametrize("probe", ["behaviour", "targets"])
def test_a_model_of_numbers_that_is_handed_over_is_measured(probe):
    found = probes.measure(probe, models.create("mlp", PARITY), PARITY)
    accuracies = found[found.metric.isin(["heldout_accuracy", "target_accuracy"])].value
    assert len(accuracies) and accuracies.between(0.3, 0.8).all()


class Recurrent(nn.Module):
    """It starts by adding nothing, which would hide a leak from a trial at its first weights."""

    def __init__(self, both_ways):
        super().__init__()
        self.gru, self.out = nn.GRU(32, 32, batch_first=True, bidirectional=both_ways), nn.Linear(32 << both_ways, 32)
        nn.init.zeros_(self.out.weight)

    def forward(self, x):
        return x + self.out(self.gru(x)[0])


@models.define
def sequential(task, mixer="causal"):
    whole = nn.Sequential(nn.Flatten(), nn.Linear(32 * len(task.alphabets), 32))
    block = whole if mixer == "whole" else Recurrent(mixer == "both-ways")
    return nn.Sequential(nn.Embedding(task.n_tokens, 32), block, nn.Linear(32, task.n_classes))


def test_a_causal_plug_in_trains_on_many_targets():
    assert trained_accuracy(architecture(sequential, RECALL), Stage(steps=150, batch_size=64, lr=0.02)) > 0.4


@pytest.mark.parametrize("mixer", ["both-ways", "whole"])
def test_a_plug_in_that_reads_later_tokens_is_refused(mixer):
    with pytest.raises(InputError, match="logits at position 4 depend on later tokens"):
        models.create(sequential, RECALL, mixer=mixer)
