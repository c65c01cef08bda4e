"""Each optimiser against torch.optim, in stacks and stages, and through a study that is interrupted."""

import runpy
import shutil
from pathlib import Path

import pytest
import torch

from reachlens import studies, tasks
from reachlens.models import MODELS
from reachlens.models.protocols import Execution
from reachlens.models.training.optimisers import OPTIMISERS
from reachlens.models.training.schedule import TrainOptions
from reachlens.models.training.stage import Stage
from reachlens.models.training.trainer import Trainer, stacks_exactly
from reachlens.studies.planning.plan import plan
from reachlens.studies.planning.spec import NEWER_DEFAULTS
from reachlens.studies.running import train_job

differences = runpy.run_path(str(Path(__file__).parents[3] / "benchmarks" / "kills.py"))["differences"]
LR, DECAY, BETAS = 0.01, 0.1, (0.8, 0.95)
RECIPE = {"steps": 6, "batch_size": 32, "lr": LR, "weight_decay": DECAY, "beta1": 0.8, "beta2": 0.95, "warmup": 3}
STUDY = {
    "seeds": 2,
    "controls": [],
    "probes": [],
    "primary": [],
    "task": {"name": "parity", "bits": 10, "relevant": 1, "heldout": 64},
    "model": {"d_hidden": 16},
    "train": {"steps": 60, "batch_size": 32, "lr": 0.05, "weight_decay": 0.01, "warmup": 0, "momentum": 0.8}
    | {"loss": "hinge", "checkpoints": 16, "spacing": "even", "keep": 2, "stop": "flip"},
    "sweep": {"train.optimizer": list(OPTIMISERS)},
}


def architecture(model, seed=0):
    kind = MODELS.load(model)
    if model == "mlp":
        return kind(kind.Options(d_hidden=21, n_layers=2), tasks.create("parity", seed))
    return kind(kind.Options(d_model=16, n_layers=1), tasks.create("fixed", seed, n_a=10, n_b=10, modulus=3))


def theirs(stage, weights):
    hidden = [each for name, each in weights.items() if name.startswith("blocks.") and each.ndim == 2]
    rest = [each for name, each in weights.items() if not name.startswith("blocks.") or each.ndim != 2]
    rates, momentum = (
        {"lr": LR, "weight_decay": DECAY},
        {} if stage.momentum == "auto" else {"momentum": stage.momentum},
    )
    return {
        "adamw": lambda: [torch.optim.AdamW(hidden + rest, betas=BETAS, **rates)],
        "adam": lambda: [torch.optim.Adam(hidden + rest, betas=BETAS, **rates)],
        "sgd": lambda: [torch.optim.SGD(hidden + rest, **momentum, **rates)],
        "muon": lambda: [
            torch.optim.Muon(hidden, adjust_lr_fn="match_rms_adamw", **momentum, **rates),
            torch.optim.AdamW(rest, betas=BETAS, **rates),
        ],
    }[stage.optimizer]()


def relative_errors(run, stage):
    """Of each weight's change against torch's, when both are given the trainer's gradients."""
    trainer, engine = Trainer([run], [stage], Execution()), run.engine([run.task], stage.batch_size, Execution())
    start, weights = trainer.weights(0), trainer.weights(0)
    optimisers = theirs(stage, weights)
    for step in range(stage.steps):
        found = engine.gradients(engine.flatten(trainer.weights(0))[None], [run.task.batch(0, step, stage.batch_size)])
        for name, gradient in engine.unflatten(found[1][0]).items():
            weights[name].grad = gradient
        torch.nn.utils.clip_grad_norm_(weights.values(), stage.clip)
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = stage.learning_rate(step)
            optimiser.step()
        trainer.advance(step + 1)
    ours = trainer.weights(0)
    return [float((ours[name] - each).norm() / (each - start[name]).norm()) for name, each in weights.items()]


@pytest.mark.parametrize("model", ["transformer", "mlp"])
@pytest.mark.parametrize(
    ("name", "momentum"), [*((name, "auto") for name in OPTIMISERS), ("sgd", 0.9), ("muon", 0.5), ("muon", 0.0)]
)
def test_an_optimiser_follows_torchs(name, momentum, model, monkeypatch):
    monkeypatch.setattr(torch.Tensor, "bfloat16", torch.Tensor.clone)  # or its Muon would round to two digits
    assert max(relative_errors(architecture(model), Stage(optimizer=name, momentum=momentum, **RECIPE))) < 2e-3


def test_muon_is_within_the_rounding_of_torchs_in_bfloat16():
    assert max(relative_errors(architecture("mlp"), Stage(optimizer="muon", **RECIPE))) < 0.1


@pytest.mark.parametrize("model", ["transformer", "mlp"])
@pytest.mark.parametrize("name", OPTIMISERS)
def test_an_update_is_the_same_in_a_stack_as_alone(name, model, monkeypatch):
    """The gradients are taken alone, since whether an engine stacks exactly depends on the processor."""
    runs, stage = [architecture(model, seed) for seed in range(3)], Stage(optimizer=name, momentum=0.9, **RECIPE)
    stack, *alone = (Trainer(each, [stage], Execution()) for each in (runs, *([run] for run in runs)))
    if not stacks_exactly(runs, stage, Execution()):
        apart = [each._objectives[0].gradients for each in alone]

        def gradients(rows, kept, step):
            return torch.cat([own(row[None].clone(), kept, step) for own, row in zip(apart, rows, strict=True)])

        monkeypatch.setattr(stack._objectives[0], "gradients", gradients)
    for trainer in (stack, *alone):
        trainer.advance(stage.steps)
    for place, trainer in enumerate(alone):
        torch.testing.assert_close(stack.state(place), trainer.state(0), rtol=0, atol=0)


@pytest.mark.parametrize("name", OPTIMISERS)
def test_a_later_stage_has_a_fresh_optimiser_of_its_own_which_leaves_frozen_parts_alone(name):
    run, later = architecture("transformer"), Stage(optimizer=name, momentum=0.9, frozen=["attn"], **RECIPE)
    staged = Trainer([run], [Stage(optimizer="muon", **RECIPE), later], Execution())
    staged.advance(6)
    before, fresh = staged.weights(0), Trainer([run], [Stage(**RECIPE), later], Execution())
    fresh.skip_to(6, [before])
    for trainer in (staged, fresh):
        trainer.advance(12)
    after = staged.weights(0)
    torch.testing.assert_close(after, fresh.weights(0), rtol=0, atol=0)
    assert all(torch.equal(before[key], after[key]) == (".attn." in key) for key in before)


@pytest.mark.usefixtures("no_figures", "in_process")
def test_a_sweep_of_optimisers_that_stops_at_its_flips_resumes_bit_for_bit(tmp_path, monkeypatch):
    whole, cut, save = tmp_path / "whole", tmp_path / "cut", train_job.TrainingRun.save
    monkeypatch.setattr(train_job, "SAVE_EVERY_SECONDS", 0)

    def copying(run, trainer, row):
        """It keeps what a kill after the third step would leave of each run."""
        if trainer.step == 3:
            save(run, trainer, row)
            shutil.copytree(run._folder.path, cut / "runs" / run._folder.path.name)

    monkeypatch.setattr(train_job.TrainingRun, "save", copying)
    results = studies.run(STUDY, whole, stack=2, quiet=True)
    for name in ("study.toml", "manifest.json"):
        shutil.copy(whole / name, cut)
    restored, restore = [], Trainer.restore
    monkeypatch.setattr(Trainer, "restore", lambda *given: restored.append(given[2]) or restore(*given))
    studies.run(STUDY, cut, stack=1, quiet=True)
    assert (restored, differences(cut, whole)) == ([3] * 8, [])
    assert all(run.steps[-1] < 60 for run in results.runs)
    assert (
        results._evidence()
        .notes[0]
        .startswith(
            "Training used AdamW, Adam, SGD and Muon (AdamW outside the hidden matrices), and minimised the hinge loss."
        )
    )


@pytest.mark.parametrize(
    ("settings", "idle"),
    [
        ({}, []),
        ({"train.optimizer": "adamw"}, ["train.momentum"]),
        ({"train.optimizer": "sgd", "train.beta1": 0.5}, ["train.beta1"]),
        ({"train.optimizer": "muon", "train.beta1": 0.5}, []),
        ({"train.optimizer": "adam", "sweep.train.stage2.optimizer": ["adam", "sgd"]}, []),
        ({"train.optimizer": "adam", "train.stage2": {"optimizer": "sgd", "momentum": 0.5}}, ["train.momentum"]),
        ({"train.optimizer": "sgd", "train.stage2.beta2": 0.5}, ["train.stage2.beta2"]),
    ],
)
def test_a_key_that_no_optimiser_uses_is_noted(settings, idle):
    notes = plan(STUDY, {"seeds": 1, "train.stop": "end"} | settings).notes
    assert [note.split()[0] for note in notes] == idle


def test_the_default_decay_is_noted_only_where_it_is_added_to_the_gradient():
    def is_noted(name):
        notes = plan(STUDY, {"seeds": 1, "train.optimizer": name, "train.weight_decay": 0.3}).notes
        return any("set train.weight_decay" in note for note in notes)

    assert list(filter(is_noted, OPTIMISERS)) == ["adam", "sgd"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"train.optimizer": "lion"}, 'train.optimizer: got .lion.; use "adamw", "adam", "sgd" or "muon"'),
        ({"train.momentum": 1}, r"train.momentum: got 1; use a decay for the momentum, in \[0, 1\)"),
        ({"model": {"name": "phase"}}, "train.optimizer: Muon is for real matrices"),
    ],
)
def test_an_optimiser_that_does_not_fit_is_refused(settings, message):
    with pytest.raises(studies.InputError, match=message):
        plan(STUDY, settings)


def test_ids_from_before_these_keys_stand():
    assert TrainOptions().model_dump().items() >= NEWER_DEFAULTS.items()
    (run,) = plan({"seeds": 1, "controls": [], "task": {"name": "fixed"}}).runs
    assert (run.spec.id, run.first_stage) == ("48af98be96e9", "dd828fc18288")
