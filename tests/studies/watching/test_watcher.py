"""One watched loop: what is measured and when, and that the training cannot tell."""

import gc
import random
import tracemalloc
from contextlib import nullcontext
from copy import deepcopy

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy

from reachlens import models, probes, studies, tasks
from reachlens.core.seeding import seeded
from reachlens.models.own.user_model import UserModel
from reachlens.studies import InputError, Watcher

SIZES = {"n_a": 10, "n_b": 10, "modulus": 5}
TOKENS = tasks.create("fixed", **SIZES)
EDITS = {"probes": ["reachability", "patching"], "probe": {"patching": {"pairs": 8}}}


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(TOKENS.n_tokens, 8), nn.Linear(8, 5)
        self.encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 8, batch_first=True), 2)

    def forward(self, tokens):
        return self.head(self.encoder(self.embed(tokens))[:, -1])


@probes.define
def meddler(model):
    model.train()
    next(model.parameters()).data.add_(random.random() + np.random.rand() + torch.rand(()))
    return 1.0


def drawing_logger(numbers):
    return random.random(), np.random.rand(), torch.rand(())


@pytest.mark.parametrize("kind", ["cnn", "wrapped cnn", "encoder", "encoder under autocast", "TransformerLens"])
def test_a_watched_run_ends_bit_identical_to_an_unwatched_one(kind, images, cnn, out, capsys):
    task, options = (images.task, {"probes": ["targets", meddler]}) if "cnn" in kind else (TOKENS, EDITS)
    start = cnn() if "cnn" in kind else Encoder()

    def trained(watched):
        model = models.create("transformer", task, d_model=8) if kind == "TransformerLens" else deepcopy(start)
        model = torch.compile(nn.DataParallel(model), backend="eager") if kind == "wrapped cnn" else model
        optimiser, precision = torch.optim.AdamW(model.parameters(), 0.01), nullcontext()
        precision = torch.autocast("cpu") if "autocast" in kind else precision
        with seeded(1):
            watching = studies.watch(model, task, out, every=2, log=drawing_logger, **options) if watched else Watcher()
            with watching as watcher:
                for step in range(4):
                    rows = torch.randint(len(task.train), (16,))
                    inputs = (images.x if "cnn" in kind else task.train.tokens)[rows]
                    with precision:
                        logits = model(inputs)
                        watcher.step(step)  # while a graph awaits its backward pass, and gradients have gathered
                        loss = cross_entropy(logits if logits.ndim == 2 else logits[:, -1], task.train.labels[rows])
                    (loss * (1 + random.random() + np.random.rand())).backward()
                    optimiser.step()
            draws = [random.random(), np.random.rand(), torch.rand(()).item()]
        gradients = [each.grad for each in model.parameters() if each.grad is not None]
        tensors = [each.tolist() for each in (*model.state_dict().values(), *gradients)]
        return tensors, draws, [each.training for each in model.modules()]

    with torch.compiler.set_stance("force_eager"):  # or tracing would take seconds
        assert trained(watched=True) == trained(watched=False)
    (run,) = (results := studies.load(out)).runs
    assert len(run.probes) == 3
    assert results.measurements.groupby("probe", observed=True).step.nunique().tolist() == [3] * 3
    assert capsys.readouterr().err == ""


@pytest.mark.usefixtures("in_process", "no_figures")
def test_watching_a_studys_weights_gives_its_measurements_and_verdicts(tmp_path, out):
    train = {"steps": 120, "batch_size": 64, "lr": 0.02, "warmup": 5, "checkpoints": 12, "keep": "all"}
    overrides = {
        "seeds": 3,
        "control_seeds": 1,
        "sweep": {},
        "probes": ["reachability"],
        "model.d_model": 16,
        "model.n_layers": 1,
    }
    overrides |= {"task.n_a": 15, "task.n_b": 15, "task.modulus": 3, "train.cooldown": 0.0}
    overrides |= {f"train.{key}": value for key, value in train.items()}
    study = studies.run("quickstart", tmp_path / "study", overrides=overrides, quiet=True)
    model = study.runs[0].model()
    for run in study.runs:
        model.load_state_dict(run.weights(0), strict=False)
        with studies.watch(model, run.task, out, seed=run.seed, every=1, primary=study.study["primary"]) as watcher:
            for step in run.steps:
                model.load_state_dict(run.weights(step), strict=False)
                watcher.step(step)
    watched = studies.report(out)

    def rows(results):
        table = results.measurements.drop(columns="run").astype({"regime": str})
        return table.sort_values(["regime", "seed"], kind="stable", ignore_index=True)

    def verdicts(results):
        return {each["id"]: (each["verdict"], each["estimate"], each["interval"]) for each in results.findings}

    pd.testing.assert_frame_equal(rows(watched), rows(study), check_exact=True, check_categorical=False)
    assert verdicts(study).items() <= verdicts(watched).items()
    assert verdicts(study)["precedence/retrieval_margin@embedding"][1] is not None


def test_a_plain_loop_with_a_studys_recipe_gives_that_studys_curves(in_process, no_figures, tmp_path, out):
    train = {"steps": 10, "batch_size": 32, "lr": 0.01, "warmup": 0, "cooldown": 0.0, "checkpoints": [0, 5, 10]}
    written = {"seeds": 1, "controls": [], "task": {"name": "fixed", **SIZES}, "model": {"d_model": 8}, "train": train}
    study = studies.run(written, tmp_path / "study", quiet=True)
    recipe, model = study.study["train"], models.create("transformer", TOKENS, d_model=8)
    betas = recipe["beta1"], recipe["beta2"]
    optimiser = torch.optim.AdamW(model.parameters(), recipe["lr"], betas, weight_decay=recipe["weight_decay"])
    with studies.watch(model, TOKENS, out, every=5) as watcher:
        for step in range(10):
            watcher.step(step)
            batch = TOKENS.batch(0, step, 32)
            optimiser.zero_grad()
            cross_entropy(model(batch.tokens)[:, -1], batch.labels).backward()
            nn.utils.clip_grad_norm_(model.parameters(), recipe["clip"])
            optimiser.step()
    ours, theirs = (each.measurements.drop(columns="run") for each in (studies.load(out), study))
    pd.testing.assert_frame_equal(ours, theirs, check_categorical=False, atol=1e-4)


def test_a_transformer_that_its_user_changed_is_read_through_its_hooks(monkeypatch):
    model = models.create("transformer", TOKENS, d_model=8).eval()
    seen = UserModel(model, TOKENS, reads_tuned=True)
    assert seen.reader() != seen.read
    monkeypatch.setattr(model, "forward", lambda tokens, usual=model.forward: 2 * usual(tokens))
    assert seen.reader() == seen.read


def test_a_probe_that_edits_gives_what_it_gives_alone(out):
    model, options = Encoder(), {"sites": ["embed", "encoder.layers.1"]}
    with studies.watch(model, TOKENS, out, **EDITS, **options) as watcher:
        watcher.step(0)
        model.head.weight.data.neg_()
    rows = studies.load(out).measurements.query("probe == 'patching' and step == 1")
    alone = probes.measure("patching", model, TOKENS, pairs=8, **options)
    assert rows.site.dropna().unique().tolist() == options["sites"]
    np.testing.assert_array_equal(rows.value, alone.value.astype(rows.value.dtype))


def test_step_returns_the_numbers_that_are_logged_and_stored(images, cnn, out):
    model, logged = cnn().eval(), []
    with studies.watch(model, images.task, out, every=2, log=lambda data, step=None: logged.append((step, data))) as it:
        returned = [it.step(step) for step in (0, 1, 2, 2)]
        loss = cross_entropy(model(images.x), images.y).item()
        model[-1].bias.data += 1
    assert [each and each["step"] for each in returned] == [0, None, 2, None]
    assert [step for step, _ in logged] == [0, 2, 3]
    assert logged[1][1] == returned[2]
    assert returned[2]["train_loss"] == pytest.approx(loss)
    stored = studies.load(out).measurements.query("step == 2 and metric == 'target_accuracy' and site == '4'")
    assert returned[2]["target_margin@last"] == returned[2]["target_accuracy/4"] == pytest.approx(stored.value.item())


@pytest.mark.parametrize(
    ("steps", "every", "expected"),
    [
        (range(10), 4, [0, 4, 8, 10]),
        (range(10), np.array([1, 2, 7, 50]), [0, 1, 2, 7, 10]),
        (range(0, 15, 3), 5, [0, 6, 12, 15]),
        (torch.arange(1, 6), 4, [1, 4, 6]),
        (range(60), None, [0, 50, 60]),
    ],
)
def test_it_measures_the_first_step_those_that_are_due_and_the_end(steps, every, expected, train, measured_steps):
    train(steps, every=every)
    assert measured_steps() == expected


def test_a_loop_that_ends_without_an_update_gains_no_step(images, cnn, out, measured_steps):
    with studies.watch(model := cnn(), images.task, out, every=4) as watcher:
        for step in range(6):
            model[0].weight.data *= 1.1
            watcher.step(step)
    assert measured_steps() == [0, 4, 5]


def test_a_probe_may_have_steps_of_its_own(train, measured_steps):
    train(
        probes=["targets", "weights"],
        probe={"targets": {"checkpoints": [3]}, "weights": {"checkpoints": "stored"}},
        keep_every=8,
    )
    assert [measured_steps(probe) for probe in ("behaviour", "targets", "weights")] == [
        [0, 3, 4, 8, 12],
        [0, 3, 12],
        [0, 8, 12],
    ]


@pytest.mark.usefixtures("no_figures")
def test_a_probes_error_is_said_once_and_stops_nothing(train, out, measured_steps, capsys):
    @probes.define(ideal=0)
    def fragile(model):
        return 1 / int(model[1].num_batches_tracked not in (4, 8))

    def full(numbers):
        raise OSError("no room")

    trained = train(probes=["targets", fragile], log=full)
    first, second = capsys.readouterr().err.splitlines()
    assert "log= failed at step 0 (OSError: no room)" in first
    assert "The probe fragile failed at step 4" in second
    assert "ZeroDivisionError" in second
    assert trained[1].num_batches_tracked == 12
    assert (measured_steps("targets"), measured_steps("fragile")) == ([0, 4, 8, 12], [0, 12])
    results = studies.report(out)
    assert "fragile failed in 1 run: in seed 0 at 2 checkpoints from step 4" in results.report_path.read_text()
    assert [each["id"] for each in results.findings if "fragile" in each["id"]] == []


def test_a_run_that_diverges_goes_on_and_counts_as_failed(train, out, capsys):
    train(lr=1e30)
    assert capsys.readouterr().err.count("Measuring failed at step") == 1
    (failed,) = studies.load(out).failed
    assert failed["error"] == "its logits ended not finite"


def test_its_memory_does_not_grow(images, cnn, out):
    def traced(steps):
        for step in steps:
            watcher.step(step)
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    watcher = studies.watch(cnn(), images.task, out, every=1)
    tracemalloc.start()
    try:
        before, after = traced(range(10)), traced(range(10, 50))
    finally:
        tracemalloc.stop()
        watcher.abandon()
    assert after - before < 40 * 500  # keeping a measurement would take about 4,000 bytes


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"task": "fixed"}, "task: got a str; give tasks.from_tensors"),
        ({"model": {}}, "a dict is no torch.nn.Module"),
        ({"every": 0}, "every: got 0"),
        ({"every": 2.5}, "every: got 2.5"),
        ({"keep_every": True}, "keep_every: got True"),
        ({"seed": -1}, "seed: got -1"),
        ({"probes": ["target"]}, "targets"),
        ({"probes": ["reachability"]}, "reachability needs"),
        ({"probe": {"targets": {"checkpoints": 4}}}, "a count needs the loop's length"),
        ({"primary": ["margin"]}, "primary"),
        ({"sites": ["conv"]}, "no module 'conv'"),
        ({"log": "wandb"}, "log: got 'wandb'"),
        ({"condition": {"lr": [1]}}, r"condition: lr is \[1\]"),
        ({"control": "random-labels"}, "is for tasks.random_labels"),
        ({"cooldown": 2}, "cooldown"),
    ],
)
def test_bad_arguments_are_refused_before_anything_is_written(options, message, images, cnn, out):
    with pytest.raises(InputError, match=message):
        studies.watch(**{"model": cnn(), "task": images.task, "out": out} | options)
    assert not out.exists()


def test_steps_that_go_back_are_refused(train):
    with pytest.raises(InputError, match="step: got 0 after 2; count the updates from the start"):
        train([0, 1, 2, 0])
