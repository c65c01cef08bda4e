"""A run fills in checkpoints around its flip, and may stop after it, without changing anything else."""

import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from reachlens import studies
from reachlens.core.errors import InputError
from reachlens.models.training.objective import Objective
from reachlens.probes.probe import Row
from reachlens.reports.analysis import Curve
from reachlens.reports.analysis.races.flips import accuracy_flip, flip_step, spacing_at
from reachlens.reports.analysis.statistics import band_over_training
from reachlens.studies.planning.plan import plan
from reachlens.studies.running import train_job
from reachlens.studies.running.flip_watch import MOST_ADDED, FlipWatch

pytestmark = pytest.mark.usefixtures("no_figures", "in_process")

differences = runpy.run_path(str(Path(__file__).parents[3] / "benchmarks" / "kills.py"))["differences"]
PLANNED = [0, 100, 110, 120, 130, 140, 160, 180, 200, 240]
STUDY = {
    "seeds": 2,
    "control_seeds": 1,
    "probes": ["targets"],
    "primary": [],
    "task": {"name": "fixed", "n_a": 25, "n_b": 25, "modulus": 3, "density": 1.0},
    "model": {"d_model": 16},
    "train": {"steps": 240, "batch_size": 128, "lr": 0.01, "checkpoints": PLANNED, "keep": 2},
}
STOP = {"train.stop": "flip"}


def watched(planned, flip):
    """The curve of a run whose accuracy jumps at `flip`, and the first step at which it may stop."""
    watch, seen, stops = FlipWatch(0.5), [], []
    for step in planned:
        due = [step]
        while due:
            for each in due:
                watch.see(each, Row("heldout_accuracy", float(each >= flip)))
            seen += due
            due = watch.steps_to_add(len(set(seen) - set(planned)), ended=step == planned[-1])
        stops += [step] * watch.is_past(step)
    return Curve(np.sort(seen), (np.sort(seen) >= flip) * 1.0), min(stops, default=None)


@pytest.mark.parametrize("last", [100, 200, 1000])
@pytest.mark.parametrize(("gap", "flip"), [(100, 1), (100, 3), (100, 30), (100, 80), (10**4, 30), (10**6, 5000)])
def test_a_coarse_flip_is_placed_within_a_tenth(gap, flip, last):
    planned = list(range(0, gap * last // 100 + 1, gap))
    curve, _ = watched(planned, flip)
    assert len(set(curve.steps)) == len(curve.steps) <= len(planned) + MOST_ADDED
    assert spacing_at(curve.steps, flip_step(curve, 0.5)) <= max(1, flip / 10)
    assert spacing_at(curve.steps, flip / 3) <= max(1, flip / 20)  # where a signal that leads would cross


@pytest.mark.parametrize(("flip", "stop"), [(450, 700), (850, 1300), (1950, None), (9999, None), (0, None)])
def test_fine_checkpoints_get_no_more_and_the_stop_is_half_as_late_again(flip, stop):
    planned = list(range(0, 2001, 100))
    curve, stopped = watched(planned, flip)
    assert curve.steps.tolist() == planned
    assert stopped == stop


def test_the_added_steps_have_a_limit(monkeypatch):
    monkeypatch.setattr("reachlens.studies.running.flip_watch.MOST_ADDED", 12)
    assert len(watched([0, 10**8], 30)[0].steps) == 2 + 12


def test_one_seeds_added_step_does_not_bend_the_mean():
    low, high = Curve(np.array([0, 5, 10]), np.zeros(3)), Curve(np.array([0, 10]), np.ones(2))
    assert band_over_training([(0, low), (1, high)]).mean.tolist() == [0.5] * 3


@pytest.fixture
def whole(run_once):
    return run_once("flip-whole", STUDY)


@pytest.fixture
def stopped(run_once):
    return run_once("flip-stopped", STUDY, overrides=STOP)


@pytest.fixture
def trained(monkeypatch):
    """The step and the stack's size of each update."""
    taken, gradients = [], Objective.gradients
    monkeypatch.setattr(Objective, "gradients", lambda *a: taken.append((a[3], len(a[1]))) or gradients(*a))
    return taken


def rows(results, run, steps=None):
    own = results.measurements[results.measurements.run == run.id]
    own = own if steps is None else own[own.step.isin(steps)]
    return own[["step", "probe", "metric", "site", "control", "value"]].astype(str).to_numpy().tolist()


def measured(run):
    return run.arrays.steps("behaviour/logit_margin")


def test_added_rows_are_those_of_a_run_that_planned_them(whole, tmp_path):
    first, _, control = whole.runs
    evidence, steps = whole._evidence(), measured(first)
    flip = accuracy_flip(evidence, evidence.runs[0])
    assert steps == sorted(steps) and spacing_at(np.array(steps), flip) <= flip / 10
    assert measured(control) == PLANNED
    planned = studies.run(STUDY, tmp_path, overrides={"train.checkpoints": steps, "seeds": 1, "controls": []})
    assert rows(planned, planned.runs[0]) == rows(whole, first)
    assert all(np.array_equal(planned.runs[0].arrays[name], array) for name, array in first.arrays.items())


def test_a_forecast_does_not_see_the_added_steps(whole):
    known = whole._evidence().until(PLANNED[-2])
    run, margins = known.runs[0], "behaviour/logit_margin"
    assert min(run.added_steps) < PLANNED[-2]
    assert list(known.accuracy(run).steps) == run.arrays.steps(margins) == PLANNED[:-1]
    assert (run.arrays[margins] > 0).mean(1) == pytest.approx(known.accuracy(run).values)


def test_a_stopped_run_is_the_start_of_the_whole_one(whole, stopped):
    evidence = stopped._evidence()
    for run, full, seen in zip(stopped.runs[:2], whole.runs, evidence.runs, strict=False):
        last = next(step for step in PLANNED[3:] if step >= 1.5 * accuracy_flip(evidence, seen))
        assert (run.steps, measured(run)[-1], seen.cooldown) == ([0, last], last, 0)
        assert rows(stopped, run) == rows(whole, full, range(last + 1))
        with torch.no_grad():
            logits = run.model()(run.task.heldout.tokens, **run.task.heldout.extras)[:, run.task.readout]
        assert float((logits.argmax(1) == run.task.heldout.labels).double().mean()) == pytest.approx(
            evidence.final(seen), abs=0.01
        )
    assert (measured(stopped.runs[2]), evidence.runs[2].cooldown) == (PLANNED, 0.2)
    assert any("those at the stop" in note for note in evidence.notes)


def test_stacks_and_interruptions_change_nothing_and_the_stack_shrinks(stopped, trained, tmp_path, monkeypatch):
    studies.run(STUDY, tmp_path / "stacked", overrides=STOP, stack=3)
    assert (trained[0], trained[-1]) == ((0, 3), (239, 1))
    checkpoint, breaks = train_job.TrainingRun.checkpoint, {110, 120, 130}

    def breaking(run, trainer, row):
        checkpoint(run, trainer, row)
        if trainer.step in breaks:
            breaks.remove(trainer.step)
            if not run.course.stopped_at:
                run.save(trainer, row)
            raise KeyboardInterrupt

    monkeypatch.setattr(train_job.TrainingRun, "checkpoint", breaking)
    while breaks:
        with pytest.raises(KeyboardInterrupt):
            studies.run(STUDY, tmp_path / "broken", overrides=STOP, stack=1)
    studies.run(STUDY, tmp_path / "broken", overrides=STOP, stack=2)
    assert differences(tmp_path / "broken", stopped.path) == differences(tmp_path / "stacked", stopped.path) == []


def test_a_stopped_run_lacks_nothing_and_can_be_probed_and_mended(stopped, trained, tmp_path):
    out, run = shutil.copytree(stopped.path, tmp_path / "out"), stopped.runs[0]
    (out / "runs" / run.id / "rows" / "targets.parquet").unlink()
    studies.run(STUDY, out, overrides=STOP)
    assert differences(out, stopped.path) == []
    trained.clear()
    studies.probe(out, "reachability")
    table = studies.run(STUDY, out, overrides=STOP).measurements
    assert (trained, list(table.query("probe == 'reachability' and run == @run.id").step.unique())) == ([], run.steps)


def test_a_costly_probe_measures_the_stop_and_keep_all_stores_the_added_steps(tmp_path, trained):
    costly = STUDY | {"seeds": 1, "controls": [], "probe": {"targets": {"checkpoints": 2}}}
    results = studies.run(costly, tmp_path, overrides=STOP | {"train.keep": "all"})
    (run,) = results.runs
    assert run.steps == measured(run) and run.steps[1] < 100 < run.steps[-1] < 240
    assert list(results.measurements.query("probe == 'targets'").step.unique()) == [0, run.steps[-1]]
    trained.clear()
    again = studies.run(costly | {"probe": {}}, tmp_path, overrides=STOP | {"train.keep": "all"}).measurements
    assert (trained, list(again.query("probe == 'targets'").step.unique())) == ([], run.steps)


@pytest.mark.parametrize(("study", "why"), [("continual", "a later stage"), ("ancestors", "judged by its loss")])
def test_stopping_is_refused_where_it_means_nothing(study, why):
    with pytest.raises(InputError, match=f"train.stop: .*{why}"):
        plan(study, STOP)


def test_the_estimate_says_that_stopping_may_shorten_it(tmp_path):
    assert any("may shorten" in note for note in studies.estimate(STUDY, tmp_path, overrides=STOP).notes)
