"""The phase-keyed model: its rotations, its tuned path and penalty, and the probes on it."""

import numpy as np
import pytest
import torch
from torch.nn.functional import binary_cross_entropy_with_logits

from reachlens import models, probes, tasks
from reachlens.models.phase.phase import Phase, PhaseOptions
from reachlens.models.protocols import Execution
from reachlens.models.training.objective import Objective
from reachlens.models.training.stage import Stage
from reachlens.tasks.task import Split

SMALL = {"d_model": 8, "d_mlp": 12}


@pytest.fixture(scope="module")
def task():
    return tasks.create("syntax")


def disturbed(architecture):
    """With imaginary parts, and keys that turn a long way."""
    generator = torch.Generator().manual_seed(0)
    return {
        name: w + torch.randn(w.shape, generator=generator) / 3 for name, w in architecture.initial_weights(0).items()
    }


def mixed(task):
    return Split.join([task.subtask(name).batch(0, 9) for name in ("ADD/0", "MIN/1", "SPREAD/1 key=MAX meta=2")])


def by_the_definition(weights, tokens, domain, operation, meta):
    """One example, in NumPy."""
    w = {name.removesuffix(".weight").split(".")[-1]: each.double().numpy() for name, each in weights.items()}
    w = {name: each[..., 0] + 1j * each[..., 1] if each.ndim == 3 else each for name, each in w.items()}
    x = (w["embed"][tokens] + w["pos_embed"]) * np.exp(1j * w["domain"][domain])
    scores = np.exp(np.abs((x @ w["q"]) @ (x @ w["k"]).conj().T) / np.sqrt(x.shape[1]))
    x = x + scores / scores.sum(1, keepdims=True) @ x @ w["v"]
    x = x * np.exp(1j * w["operation"][operation]) * (np.exp(1j * w["meta"][meta]) if meta >= 0 else 1)
    hidden = x @ w["up"]
    x = x + (hidden.real.clip(0) + 1j * hidden.imag.clip(0)) @ w["down"]
    return (np.abs(x.mean(0)) @ w["unembed"] + w["bias"]).item()


def test_both_paths_compute_the_definition_with_binary_cross_entropy(task):
    architecture, batch = Phase(PhaseOptions(**SMALL), task), mixed(task)
    weights = disturbed(architecture)
    inputs = zip(batch.tokens.numpy(), *(key.tolist() for key in batch.extras.values()), strict=True)
    expected = torch.tensor([by_the_definition(weights, *each) for each in inputs]).float()
    logits = architecture.build(weights)(batch.tokens, **batch.extras)[:, -1]
    torch.testing.assert_close(logits[:, 1] - logits[:, 0], expected, rtol=1e-4, atol=1e-4)
    engine = architecture.engine([task], len(batch), Execution())
    loss = engine.gradients(engine.flatten(weights)[None], [batch])[0][0]
    torch.testing.assert_close(loss, binary_cross_entropy_with_logits(expected, batch.labels.float()))


def test_a_rotation_keeps_every_modulus_and_so_the_norm(task):
    architecture, batch = Phase(PhaseOptions(**SMALL), task), mixed(task)
    weights = disturbed(architecture)
    _, cache = architecture.build(weights).run_with_cache(batch.tokens, **batch.extras)
    embedded = cache["hook_embed"] + weights["pos_embed.weight"].flatten(1)
    first = embedded, cache["blocks.0.hook_resid_pre"]
    for before, after in (first, (cache["blocks.0.hook_resid_mid"], cache["blocks.0.hook_rotated"])):
        torch.testing.assert_close(*(each.unflatten(-1, (-1, 2)).norm(dim=-1) for each in (before, after)))
        torch.testing.assert_close(before.norm(dim=-1), after.norm(dim=-1))
        assert (before - after).norm() > 0.1 * before.norm()
    assert cache["keys.meta.hook_key"][:, 0].sum(1).tolist() == [0] * 18 + [1] * 9


@pytest.mark.parametrize("name", ["syntax", "fixed"])
def test_the_tuned_gradients_are_autograds(name):
    task = tasks.create(name)
    architecture = Phase(PhaseOptions(**SMALL), task)
    batch = mixed(task) if name == "syntax" else task.batch(0, 0, 27)
    tuned, plain = (architecture.echo_engine(Execution(tuned=each)) for each in (True, False))
    row = tuned.flatten(disturbed(architecture))
    torch.testing.assert_close(
        tuned.gradients(row[None], [batch]), plain.gradients(row[None], [batch]), rtol=1e-3, atol=1e-4
    )
    torch.testing.assert_close(tuned.stream(row, batch), plain.stream(row, batch), rtol=1e-3, atol=1e-4)
    target = plain.stream(row, batch).flip(0)
    ours, theirs = (engine.echo_gradient(row, batch, target) for engine in (tuned, plain))
    torch.testing.assert_close(ours, theirs, rtol=1e-3, atol=1e-4)
    assert theirs.norm() > 1


def test_the_penalty_pulls_the_two_keys_apart_in_the_first_stage_only(task):
    def gradients(orthogonality, place):
        architecture = Phase(PhaseOptions(orthogonality=orthogonality, **SMALL), task)
        objective = Objective([architecture], [Stage(batch_size=8)] * 2, place, Execution())
        return objective.engine.unflatten(objective.gradients(objective.engine.flatten(weights)[None], None, 0)[0])

    weights = disturbed(Phase(PhaseOptions(**SMALL), task))
    domain, operation = weights["keys.domain.weight"], weights["keys.operation.weight"]
    overlap = domain @ operation.T
    added = {name: gradient - gradients(0, 0)[name] for name, gradient in gradients(0.05, 0).items()}
    for name, expected in (("domain", overlap @ operation), ("operation", overlap.T @ domain)):
        torch.testing.assert_close(added.pop(f"keys.{name}.weight"), 0.05 * expected / overlap.norm())
    assert not any(each.any() for each in added.values())
    assert all(torch.equal(gradient, gradients(0, 1)[name]) for name, gradient in gradients(0.05, 1).items())


def sensitive(task):
    """A model whose answer hangs on the domain key, in a way that follows the labels of the context's pairs."""
    from reachlens.models.training.trainer import Trainer

    architecture = Phase(PhaseOptions(d_model=16, d_mlp=32), task)
    stage = Stage(steps=500, batch_size=64, lr=0.02, weight_decay=0, mix=["MAX/0", "MIN/0", "MAX/1", "MIN/1"])
    trainer = Trainer([architecture], [stage], Execution())
    trainer.advance(stage.steps)
    return architecture.build(trainer.weights(0))


def test_a_key_is_a_context_that_can_be_patched_and_steered(task):
    model = sensitive(task)
    rows = probes.measure("patching", model, task, variables="context").query(
        "metric == 'recovery' and control == 'none'"
    )
    whole = rows[rows.position.isna() & (rows.direction == "to-heldout")].set_index("site").value
    assert whole[["keys.domain.hook_angles", "blocks.0.hook_resid_mid"]].tolist() == pytest.approx([1, 1], abs=1e-4)
    assert whole[["keys.operation.hook_angles", "hook_embed"]].tolist() == [0, 0]

    rows = probes.measure("steering", model, task, variables="context", doses=[0, 1], ranks=[1], subspace_steps=2)
    turned = rows.query("control == 'positive' and metric == 'success'")
    assert set(turned.site) == {"keys.domain.hook_angles"} and turned.value.diff().iloc[1] > 0.1


@pytest.mark.parametrize(
    ("name", "probe", "options"),
    [
        ("syntax", "targets", {}),
        ("syntax", "directions", {}),
        ("syntax", "erasure", {"variables": "context"}),
        ("fixed", "reachability", {}),
        ("fixed", "patching", {"pairs": 16}),
    ],
)
def test_the_other_probes_read_it_as_real_and_imaginary_parts(name, probe, options):
    task = tasks.create(name, **({"n_a": 12, "n_b": 12, "modulus": 3} if name == "fixed" else {}))
    rows = probes.measure(probe, models.create("phase", task, d_model=3, d_mlp=4), task, **options)
    assert {"hook_embed", "blocks.0.hook_resid_post", "blocks.1.hook_resid_post"} <= set(rows.site)
    assert rows.value.notna().any()
    if probe == "directions":
        found = rows.query(
            "metric == 'probe_accuracy' and control == 'none' and variable == 'context' and position == 4"
        )
        by_site = found.set_index("site").value
        assert by_site["hook_embed"] < 0.6 and by_site["blocks.0.hook_resid_post"] > 0.9


def test_a_model_of_tokens_refuses_keys_and_retrieval_refuses_three_numbers(task):
    with pytest.raises(tasks.InputError, match=r"takes only tokens.*task\.keys = false"):
        models.create("transformer", task)
    with pytest.raises(tasks.InputError, match="reachability needs a task whose queries are two constituents"):
        probes.measure("reachability", models.create("phase", task, **SMALL), task)
