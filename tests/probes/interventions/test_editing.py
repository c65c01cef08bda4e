"""Edits are exact, agree with TransformerLens, and leave a user's model as it was."""

import pytest
import torch
from transformer_lens import patching as reference

from reachlens import models, probes, tasks
from reachlens.core.seeding import rng_for
from reachlens.models.editing import HookEditor, frozen, is_residual
from reachlens.models.own.user_model import UserModel
from reachlens.models.protocols import Execution
from reachlens.models.training.schedule import Stage
from reachlens.models.training.trainer import Trainer, one_thread
from reachlens.models.transformer.editor import TunedEditor
from reachlens.models.transformer.transformer import Transformer, TransformerOptions
from reachlens.probes.interventions.patching import Patching, logit_difference
from reachlens.reports.analysis.selection import Rows
from reachlens.tasks import InputError
from reachlens.tasks.pairs import counterfactuals, sharing

TASK = tasks.create("fixed", n_a=25, n_b=25, modulus=5)
BASE, SOURCE = (TASK.train.take(rows) for rows in torch.arange(0, 1000, 25).chunk(2))
SHAPES = [{}, {"attn_only": True}, {"norm": "RMS", "act_fn": "gelu", "n_layers": 3}, {"norm": "none", "n_layers": 1}]
SHAPES += [{"positions": "rotary"}]
QUICK = {"steering": {"ranks": [1], "subspace_steps": 2, "doses": [1], "variables": "context"}}
QUICK |= {"patching": {"variables": "context", "pairs": 32}, "erasure": {"variables": "u"}, "directions": {}}


def random_model(**options):
    architecture = Transformer(TransformerOptions(d_model=16, **options), TASK)
    generator = torch.Generator().manual_seed(0)
    weights = architecture.initial_weights(0)
    return architecture.build({n: w + 0.2 * torch.randn(w.shape, generator=generator) for n, w in weights.items()})


@pytest.fixture(scope="module")
def trained():
    with one_thread():
        architecture = Transformer(TransformerOptions(d_model=16), TASK)
        trainer = Trainer([architecture], [Stage(steps=300, batch_size=128, lr=0.01)], Execution())
        trainer.advance(300)
    return lambda: architecture.build(trainer.weights(0))


def hooks_of(model):
    return {name: list(point.fwd_hooks) for name, point in model.hook_dict.items() if point.fwd_hooks}


@pytest.mark.parametrize("options", SHAPES, ids=str)
def test_self_patching_changes_nothing_and_a_whole_residual_site_gives_the_source(options):
    model = random_model(**options)
    editors = HookEditor(model, TASK), UserModel(model, TASK).fastest_editor()
    assert isinstance(editors[1], TunedEditor)
    for editor in editors:
        assert editor.sites == Transformer(TransformerOptions(**options), TASK).editable
        assert ("blocks.0.hook_resid_mid" in editor.sites) != ("attn_only" in options)
        base, source = editor.trace(BASE), editor.trace(SOURCE)
        for site in editor.sites:
            same, other = (editor.run(base, site, trace.activations[site]).logits for trace in (base, source))
            torch.testing.assert_close(same, model(BASE.tokens)[:, -1], atol=1e-5, rtol=1e-5)
            assert (other - same).abs().max() > 1e-2, site
            if is_residual(site):
                torch.testing.assert_close(other, model(SOURCE.tokens)[:, -1], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("options", SHAPES, ids=str)
def test_both_editors_agree_on_any_edit_and_on_its_gradient(options):
    model, generator = random_model(**options), torch.Generator().manual_seed(0)
    with frozen(model):
        editors = HookEditor(model, TASK), UserModel(model, TASK).fastest_editor()
        traces = [editor.trace(BASE) for editor in editors]
        torch.testing.assert_close(*(dict(trace.patterns) for trace in traces))
        for site in editors[0].sites:
            value = torch.randn(traces[0].activations[site].shape, generator=generator, requires_grad=True)
            runs = [
                editor.run(trace, site, value, everywhere=True) for editor, trace in zip(editors, traces, strict=True)
            ]
            torch.testing.assert_close(*runs, atol=1e-4, rtol=1e-4)
            gradients = [torch.autograd.grad(run.logits.square().sum(), value)[0] for run in runs]
            torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("hooked", [False, True], ids=["tuned", "hooks"])
def test_recovery_equals_transformer_lens_on_the_same_pairs(hooked, trained):
    model = trained().eval()
    if hooked:
        model.add_hook("hook_embed", lambda activation, hook: None)
    ours = Rows(probes.measure("patching", model, TASK)).where(metric="recovery", control="none")
    sweeps = {
        f"hook_{name}": getattr(reference, f"get_act_patch_{name}") for name in ("resid_pre", "attn_out", "mlp_out")
    }
    sweeps["attn.hook_z"] = reference.get_act_patch_attn_head_out_by_pos
    for variable, forward in Patching(TASK, ()).pairs.items():
        for direction, pairs in (("to-heldout", forward), ("to-trained", forward.reversed())):
            with torch.no_grad():
                logits, cache = model.run_with_cache(pairs.source.tokens)

                def metric(logits, pairs=pairs):
                    return logit_difference(logits[:, -1], pairs).mean()

                low, high = metric(model(pairs.base.tokens)), metric(logits)
                for name, sweep in sweeps.items():
                    expected = (sweep(model, pairs.base.tokens, cache, metric) - low) / (high - low)
                    rows = ours.where(variable=variable, direction=direction).frame.dropna(subset="position")
                    rows = rows[rows.site.str.endswith(name)].sort_values(["site", "position", "head"])
                    assert rows.value.tolist() == pytest.approx(expected.flatten().tolist(), abs=1e-4)


def test_pairs_differ_in_one_variable_and_in_their_answer_and_start_from_training():
    task = tasks.create("modulated", density=0.2)
    trained, held = ({tuple(row) for row in split.tokens.tolist()} for split in (task.train, task.heldout))
    for position, variable in enumerate(("context", "a", "b")):
        pairs = counterfactuals(task, variable, task.train, task.heldout, 100, rng_for(0, "test"))
        assert len(pairs) == 100
        assert (pairs.base.tokens != pairs.source.tokens).unique(dim=0).tolist() == [
            [at == position for at in range(3)]
        ]
        assert (pairs.base.labels != pairs.source.labels).all()
        assert {tuple(row) for row in pairs.base.tokens.tolist()} <= trained
        assert {tuple(row) for row in pairs.source.tokens.tolist()} <= held
        kept = (
            (sharing(variable, task.train, pairs.base, rng_for(0, "test")).tokens == pairs.base.tokens).float().mean(0)
        )
        assert kept[position] == 1
        assert kept.sum() < 1.8


def test_recovery_is_null_where_the_outputs_do_not_differ():
    rows = Rows(probes.measure("patching", models.create("transformer", TASK, init_scale=1e-4), TASK))
    assert rows.where(metric="recovery").frame.value.isna().all()
    assert rows.where(metric="logit_gap").frame.value.notna().all()


@pytest.mark.parametrize("name", QUICK)
def test_a_training_set_too_small_for_any_pair_is_measured_without_error(name):
    task = tasks.create("fixed", density=0.0003)
    rows = probes.measure(name, models.create("transformer", task, d_model=8), task, **QUICK[name])
    assert len(rows) > 0
    assert set(Rows(rows).where(metric="pairs").frame.value) <= {0, 1}


@pytest.mark.parametrize("name", ["patching", "steering", "erasure"])
@pytest.mark.parametrize(
    "site", ["blocks.7.hook_resid_pre", "blocks.0.attn.hook_attn_scores", "blocks.0.hook_resid_mid"]
)
def test_a_site_that_cannot_be_edited_is_an_error_that_lists_the_valid_ones(name, site):
    with pytest.raises(InputError, match=r"hook_embed, blocks\.0\.hook_resid_pre, .*blocks\.1\.hook_resid_post$"):
        probes.measure(name, random_model(attn_only=True), TASK, sites=[site])


def test_a_hook_whose_writes_are_dropped_is_not_offered():
    model = random_model()
    point = model.hook_dict["blocks.0.hook_mlp_out"]
    point.__class__ = type(
        "Deaf", (type(point),), {"__call__": lambda self, x: (torch.nn.Module.__call__(self, x), x)[1]}
    )
    with pytest.raises(InputError, match=r"cannot use 'blocks\.0\.hook_mlp_out'"):
        probes.measure("patching", model, TASK, sites="blocks.0.hook_mlp_out")
    assert "blocks.0.hook_mlp_out" not in set(probes.measure("patching", model, TASK, **QUICK["patching"]).site)


@pytest.mark.parametrize("name", QUICK)
def test_a_users_model_is_left_as_it_was_even_after_an_exception(name, trained):
    model, calls, limit = trained(), [], [float("inf")]

    def users(activation, hook):
        calls.append(1)
        if len(calls) > limit[0]:
            raise KeyboardInterrupt

    model.add_hook("blocks.1.hook_mlp_out", users)
    before, state = hooks_of(model), torch.get_rng_state()
    probes.measure(name, model, TASK, **QUICK[name])
    for limit[0] in (0, 3, len(calls) - 1):
        calls.clear()
        with pytest.raises(KeyboardInterrupt):
            probes.measure(name, model, TASK, **QUICK[name])
        assert hooks_of(model) == before
    assert model.training
    assert all(parameter.requires_grad and parameter.grad is None for parameter in model.parameters())
    assert torch.equal(state, torch.get_rng_state())


def test_a_users_hook_takes_part_in_the_measurement(trained):
    model = trained()

    def recovery():
        rows = probes.measure("patching", model, TASK, sites="blocks.1.attn.hook_z", variables="a")
        return Rows(rows).where(metric="recovery", control="none").frame.value.abs().max()

    assert recovery() > 1e-3
    model.add_hook("blocks.1.hook_attn_out", lambda activation, hook: 0 * activation)
    assert recovery() == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"varables": "a"}, "did you mean variables"),
        ({"variables": "u"}, "choose from context, a, b"),
        ({"checkpoints": 2}, "leave it out"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(InputError, match=message):
        probes.measure("patching", random_model(), TASK, **options)
