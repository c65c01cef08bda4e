"""Training in stages, for the phase-keyed model and for the transformer."""

from dataclasses import replace

import pytest
import torch

from reachlens import tasks
from reachlens.models.phase.phase import Phase, PhaseOptions
from reachlens.models.protocols import Execution
from reachlens.models.training.retention import Echo
from reachlens.models.training.stage import Stage
from reachlens.models.training.trainer import Trainer
from reachlens.models.transformer.transformer import Transformer, TransformerOptions
from reachlens.tasks.syntax.syntax import SyntaxSubtask
from reachlens.tasks.task import Restricted

KINDS = ["phase", "transformer"]
MIXES = {"phase": (["ADD/0", "MAX/1"], ["MIN/0"]), "transformer": (["context=0"], ["context=1"])}


def architecture(kind, seed=0):
    if kind == "phase":
        return Phase(PhaseOptions(d_model=4, d_mlp=8), tasks.create("syntax", seed))
    return Transformer(
        TransformerOptions(d_model=16, n_layers=1), tasks.create("fixed", seed, n_a=10, n_b=10, modulus=3)
    )


def stages(kind, steps=6, **later):
    recipe = {"steps": steps, "batch_size": 32, "lr": 0.01, "warmup": 0, "bank_size": 40}
    return [Stage(mix=MIXES[kind][0], **recipe), Stage(mix=MIXES[kind][1], **recipe | later)]


def weights_at(kind, staged, *steps, execution=None):
    trainer, found = Trainer([architecture(kind)], staged, execution or Execution()), []
    for step in steps:
        trainer.advance(step)
        found.append(trainer.weights(0))
    return found


def same(first, second):
    return all(torch.equal(first[name], second[name]) for name in first)


@pytest.mark.parametrize("tuned", [True, False])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("parts", [{"frozen": ["attn"]}, {"trained": ["mlp", "embed"], "frozen": ["embed"]}])
def test_frozen_parts_stay_bit_identical_under_weight_decay_and_the_rest_moves(kind, tuned, parts):
    staged = stages(kind, weight_decay=0.5, retention="echo", **parts)
    start, before, after = weights_at(kind, staged, 0, 6, 12, execution=Execution(tuned=tuned))
    still = {name for name in before if before[name].numpy().tobytes() == after[name].numpy().tobytes()}
    assert still == {name for name in before if (".mlp." not in name if "trained" in parts else ".attn." in name)}
    assert not any(torch.equal(start[name], before[name]) for name in still if name.endswith("weight"))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("retention", "reads"), [("echo", False), ("echo-bank", False), ("none", False), ("replay", True)]
)
def test_only_replay_reads_an_old_tasks_examples(kind, retention, reads, monkeypatch):
    """Once the first stage has ended, every way to an old example gives other tokens and labels."""
    (clean,) = weights_at(kind, stages(kind, retention=retention), 12)
    run = architecture(kind)
    trainer, asked = Trainer([run], stages(kind, retention=retention), Execution()), []
    trainer.advance(6)

    def spoilt(split):
        return replace(split, tokens=split.tokens.flip(0), labels=(split.labels + 1) % 2)

    def watched(original):
        def read(subtask, *arguments, **options):
            split = original(subtask, *arguments, **options)
            if subtask.name in MIXES[kind][1]:
                return split
            asked.append(subtask.name)
            return spoilt(split)

        return read

    for owner, name in ((SyntaxSubtask, "sentences"), (Restricted, "batch"), (Restricted, "_own")):
        monkeypatch.setattr(owner, name, watched(getattr(owner, name)))
    run.task.splits = {name: spoilt(split) for name, split in run.task.splits.items()}
    trainer.advance(12)
    assert bool(asked) == reads and same(trainer.weights(0), clean) != reads


def test_the_echo_is_twice_the_error_of_both_parts_on_noise_under_an_old_tasks_keys(monkeypatch):
    run, seen, noise = architecture("phase"), [], SyntaxSubtask.noise
    monkeypatch.setattr(SyntaxSubtask, "noise", lambda *arguments: seen.append(noise(*arguments)) or seen[-1])
    retention = Echo([run], stages("phase", retention="echo", batch_size=999), 1, Execution())
    layout, (old, new) = run.echo_engine(Execution()), (run.initial_weights(seed) for seed in (0, 1))
    kept = retention.keep(layout.flatten(old)[None])
    assert not retention.retaining(layout.flatten(old)[None], kept, 6).any()
    found = layout.unflatten(retention.retaining(layout.flatten(new)[None], kept, 7)[0])

    inputs, student, streams = seen[-1], run.build(new), []
    for model in (student, run.build(old)):
        with model.hooks([("blocks.0.hook_resid_post", lambda stream, hook: streams.append(stream))]):
            model(inputs.tokens, **inputs.extras)
    errors = (streams[0] - streams[1].detach()).square()
    (2 * (errors[..., 0::2].mean() + errors[..., 1::2].mean())).backward()
    torch.testing.assert_close(
        found["blocks.0.mlp.up.weight"], student.blocks[0].mlp.up.weight.grad, rtol=1e-3, atol=1e-5
    )
    assert all(column.unique().tolist() == list(range(77)) for column in inputs.tokens.T)
    assert [key.unique().tolist() for key in inputs.extras.values()] in ([[0], [0], [-1]], [[1], [2], [-1]])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("retention", ["replay", "echo", "echo-bank"])
@pytest.mark.parametrize("step", [6, 9])
def test_a_stack_that_is_restored_goes_on_bit_for_bit_and_only_the_echo_keeps_a_copy(kind, retention, step):
    staged = stages(kind, retention=retention, frozen=["attn"])
    broken, resumed = (Trainer([architecture(kind, seed) for seed in (0, 1)], staged, Execution()) for _ in range(2))
    broken.advance(step)
    resumed.restore([broken.state(run) for run in (0, 1)], step)
    for trainer in (broken, resumed):
        trainer.advance(12)
    assert all(same(broken.weights(run), resumed.weights(run)) for run in (0, 1))
    state = resumed.state(0)
    assert ("kept" in state and state["kept"].shape == state["row"].shape) == (retention == "echo")


def test_the_transformer_forgets_the_old_context_unless_it_is_rehearsed():
    def accuracies(retention):
        run = architecture("transformer")
        (weights,) = weights_at("transformer", stages("transformer", 250, retention=retention, weight_decay=0), 500)
        read, splits = run.reader(weights, Execution()), (run.task.subtask(f"context={c}").train for c in (0, 1))
        return [float((read(split)[0].argmax(1) == split.labels).double().mean()) for split in splits]

    none, replay, echo = map(accuracies, ("none", "replay", "echo"))
    assert none[0] < 0.6 and min(none[1], *replay) > 0.95 and echo[0] > none[0] + 0.1


def test_subtasks_take_turns_or_are_drawn_at_random():
    task = tasks.create("syntax")
    mix = [task.subtask(name) for name in ("ADD/0", "SUB/0", "MAX/0")]
    turns, drawn = (
        [int(Stage(order=order, batch_size=2).batch(mix, step).tokens[0, 0]) - 50 for step in range(300)]
        for order in ("turns", "random")
    )
    assert turns == [0, 1, 2] * 100 != drawn and all(70 < drawn.count(each) < 130 for each in range(3))
