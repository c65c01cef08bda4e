"""The tuned path on whole sequences, against the TransformerLens model under autograd and hooks."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from reachlens import tasks
from reachlens.models.editing import HookEditor
from reachlens.models.own.user_model import UserModel
from reachlens.models.protocols import Execution
from reachlens.models.training.stage import Stage
from reachlens.models.training.trainer import Trainer, stacks_exactly
from reachlens.models.transformer.editor import TunedEditor
from reachlens.models.transformer.engine import TunedEngine
from reachlens.models.transformer.transformer import Transformer, TransformerOptions
from reachlens.tasks.task import IGNORED, Split, Task

PLAIN = Execution(tuned=False)
ROTARY = {"positions": "rotary"}


class Scattered(Task):
    """Random tokens, with targets at random positions before `end`. With `most=None`, one label, read at `end - 1`."""

    n_classes = 7

    def __init__(self, seed, length, end, most, n_tokens=5):
        self.seed, self.n_tokens, self.readout, self.controls = seed, n_tokens, end - 1, {}
        self.alphabets = (torch.arange(n_tokens),) * length
        self.splits = {"train": self.draw(64, end, most), "heldout": self.draw(12, end, most)}

    def draw(self, n, end, most):
        rng, length = np.random.default_rng([self.seed, n]), len(self.alphabets)
        tokens, targets = (torch.from_numpy(rng.integers(size, size=(n, length))) for size in (self.n_tokens, 7))
        if most is None:
            return Split(tokens, targets[:, 0])
        places = np.stack([rng.permutation(end) for _ in range(n)])
        counts = np.r_[most, rng.integers(1, most + 1, size=n - 1)]
        targets[:, end:] = IGNORED
        targets[:, :end][torch.from_numpy(places >= counts[:, None])] = IGNORED
        readouts = torch.from_numpy(places.argmin(1))
        return Split(tokens, targets[torch.arange(n), readouts], targets=targets, readouts=readouts)

    def audit(self):
        return {}

    def words(self):
        return {}


TASKS = {
    "recall": lambda seed: tasks.create("recall", seed, pairs=3, vocabulary=8, heldout=16),
    "padded": lambda seed: Scattered(seed, 19, 13, 4),
    "one-target": lambda seed: Scattered(seed, 5, 5, 1),
    "every-position": lambda seed: Scattered(seed, 37, 37, 37),
    "many-tokens": lambda seed: Scattered(seed, 9, 9, 3, n_tokens=300),
    "read-early": lambda seed: Scattered(seed, 12, 3, None),
    "read-last": lambda seed: Scattered(seed, 17, 17, None),
    "128-tokens": lambda seed: Scattered(seed, 128, 128, 50),
}
CASES = [(task, options) for task in TASKS for options in ({}, ROTARY)] + [
    ("recall", {"attn_only": True}),
    ("padded", {"norm": "RMS", "act_fn": "silu", "n_layers": 3}),
    ("padded", {"norm": "none", "n_layers": 1, "act_fn": "relu"}),
    ("padded", {"norm": "none", "attn_only": True, "n_layers": 1, "n_heads": 1} | ROTARY),
    ("many-tokens", {"norm": "none", "n_layers": 1, "d_model": 18, "n_heads": 3} | ROTARY),
    ("every-position", {"norm": "RMS", "n_layers": 1}),
]
cases = pytest.mark.parametrize(("task", "options"), CASES, ids=str)


def run(task, seed=0, **options):
    # GELU, since at ReLU's kink either slope is right.
    return Transformer(
        TransformerOptions(**{"d_model": 16, "n_heads": 2, "act_fn": "gelu"} | options), TASKS[task](seed)
    )


def jostled(architecture):
    """Weights with no zero bias and no unit gain, which would hide a missing term."""
    generator = torch.Generator().manual_seed(architecture.task.seed)
    weights = architecture.initial_weights(0)
    return {name: w + 0.15 * torch.randn(w.shape, generator=generator) for name, w in weights.items()}


def gradients(runs, execution, batches=None):
    """As bare rows, which agree between two engines only if their layouts do."""
    batches = batches or [each.task.batch(0, 0, 16) for each in runs]
    engine = runs[0].engine([each.task for each in runs], len(batches[0]), execution)
    assert isinstance(engine, TunedEngine) == execution.tuned
    rows = torch.stack([engine.flatten(jostled(each)) for each in runs]).to(execution.device)
    return [each.cpu() for each in engine.gradients(rows, batches)]


def assert_close(ours, theirs):
    torch.testing.assert_close(ours, theirs, atol=2e-5, rtol=1e-4)


@cases
def test_losses_and_gradients_match_autograd(task, options):
    runs = [run(task, seed, **options) for seed in (0, 1)]
    assert_close(gradients(runs, Execution()), gradients(runs, PLAIN))


@pytest.mark.parametrize("loss", ["hinge", "squared-error"])
def test_other_losses_count_only_the_scored_positions(loss):
    runs, execution = [run("padded")], Execution(loss=loss, loss_precision="float64")
    assert_close(gradients(runs, execution), gradients(runs, replace(execution, tuned=False)))


@cases
def test_readings_edits_and_their_gradients_match_the_hooks(task, options):
    architecture = run(task, **options)
    weights, heldout = jostled(architecture), architecture.task.heldout
    assert_close(*(architecture.reader(weights, execution)(heldout) for execution in (Execution(), PLAIN)))

    model = UserModel(architecture.build(weights).requires_grad_(False), architecture.task)
    ours, theirs = model.fastest_editor(), model.editor
    assert isinstance(ours, TunedEditor)
    trace, expected = ours.trace(heldout), theirs.trace(heldout)
    assert_close(*([each.logits, each.activations, dict(each.patterns)] for each in (trace, expected)))
    for site in theirs.sites:
        value = trace.activations[site].roll(1, 0).requires_grad_()
        wanted = theirs.run(expected, site, value)
        whole, short = (ours.run(trace, site, value, everywhere=everywhere) for everywhere in (True, False))
        assert_close(whole, wanted)
        assert_close(short, (wanted.logits, architecture.task.at_readout(heldout, wanted.stream)[:, None]))
        slopes = [torch.autograd.grad(each.logits.square().mean(), value)[0] for each in (wanted, whole, short)]
        assert_close(slopes[1:], slopes[:1] * 2)


def test_a_users_model_with_other_rotations_is_edited_through_its_hooks():
    architecture = run("padded", **ROTARY)
    model = architecture.build(jostled(architecture))
    model.original_model.rotary.sin_cached.neg_()
    assert isinstance(UserModel(model, architecture.task).fastest_editor(), HookEditor)


@pytest.mark.parametrize(("task", "options"), [("recall", {"attn_only": True}), ("padded", ROTARY), ("128-tokens", {})])
def test_a_run_is_bit_identical_alone_and_in_a_stack(task, options):
    runs, stage = [run(task, seed, **options) for seed in range(3)], Stage(steps=4, batch_size=16, warmup=0)
    if not stacks_exactly(runs, stage, Execution()):
        pytest.skip("this BLAS rounds stacks differently, so the runner would not stack")
    stack, *alone = (Trainer(members, [stage], Execution()) for members in (runs, *([each] for each in runs)))
    for trainer in (stack, *alone):
        trainer.advance(stage.steps)
    for place, trainer in enumerate(alone):
        torch.testing.assert_close(stack.weights(place), trainer.weights(0), atol=0, rtol=0)


def test_a_batch_beyond_the_training_sample_is_scored_whole_and_leaves_its_neighbour_alone():
    runs = [run("padded", seed) for seed in (0, 1)]
    batches = [runs[0].task.draw(16, end=19, most=11), runs[1].task.batch(0, 0, 16)]
    together = gradients(runs, Execution(), batches)
    assert_close(together, gradients(runs, PLAIN, batches))
    for place in (0, 1):
        assert torch.equal(together[1][place], gradients([runs[place]], Execution(), [batches[place]])[1][0])


@pytest.mark.parametrize("task", [("modulated", ROTARY), ("hierarchy", {})], ids=str)
def test_a_state_that_the_plain_engine_saved_goes_on_in_the_tuned_one(task):
    """Rotary positions and long inputs once trained on the plain path, under the run ids that they have now."""
    name, options = task
    sizes = {"L": 5, "P": 256} if name == "hierarchy" else {}
    architecture = Transformer(TransformerOptions(d_model=16, **options), tasks.create(name, **sizes))
    stage = Stage(steps=6, batch_size=16, warmup=0)
    plain, tuned = (Trainer([architecture], [stage], execution) for execution in (PLAIN, Execution()))
    plain.advance(3)
    tuned.restore([plain.state(0)], 3)
    torch.testing.assert_close(tuned.weights(0), plain.weights(0), atol=0, rtol=0)
    for trainer in (plain, tuned):
        trainer.advance(6)
    read = [architecture.reader(each.weights(0), Execution())(architecture.task.heldout)[0] for each in (plain, tuned)]
    torch.testing.assert_close(*read, atol=2e-3, rtol=0)


@pytest.mark.parametrize("options", [{}, ROTARY], ids=str)
def test_bfloat16_gradients_point_the_same_way(options):
    runs = [run("every-position", **options)]
    exact, rough = (gradients(runs, Execution(precision=precision))[1][0] for precision in ("float32", "bfloat16"))
    assert 0.99 < torch.cosine_similarity(exact, rough, 0) < 1


@pytest.mark.parametrize("device", ["cuda", "mps"])
def test_accelerator_parity(device):
    if not getattr(torch, device).is_available():
        pytest.skip(f"no {device} device")
    runs = [run("128-tokens", seed, **ROTARY) for seed in (0, 1)]
    weights, heldout, found = jostled(runs[0]), runs[0].task.heldout, []
    for execution in (Execution(device), Execution()):
        editor = runs[0].editor(weights, execution)
        trace = editor.trace(heldout)
        edited = editor.run(trace, "hook_embed", trace.activations["hook_embed"].flip(0))
        read = runs[0].reader(weights, execution)(heldout)
        found.append([gradients(runs, execution), read, dict(trace.patterns), edited])
    torch.testing.assert_close(*found, atol=1e-3, rtol=1e-3)
