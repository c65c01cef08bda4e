"""Forks of real runs: a small parity, whose flip waits for the first layer."""

import json
import runpy
from pathlib import Path

import pytest

from reachlens import studies
from reachlens.core.errors import InputError
from reachlens.models.training.objective import Objective
from reachlens.reports.analysis.forks.limit import limit
from reachlens.studies.planning.plan import plan
from reachlens.studies.running import fork_job

pytestmark = pytest.mark.usefixtures("no_figures", "in_process")

differences = runpy.run_path(str(Path(__file__).parents[3] / "benchmarks" / "kills.py"))["differences"]
PLAIN = {
    "seeds": 4,
    "controls": [],
    "probes": [],
    "task": {"name": "parity", "bits": 16, "relevant": 3},
    "model": {"d_hidden": 32},
    "train": {"steps": 400, "batch_size": 32, "lr": 0.01, "warmup": 0, "cooldown": 0.0, "stop": "flip"}
    | {"checkpoints": 21, "spacing": "even", "keep": 2},
}
EDITS = {
    "pause": {"action": "freeze", "part": "blocks.0", "steps": 100, "matched": "unembed.bias"},
    "nothing": {"action": "reset", "part": "blocks.0", "matched": "unembed", "step": 0},
    "gift": {"action": "supply", "part": "blocks.0", "matched": "unembed.bias"},
}
FORKED = PLAIN | {"fork": {"step": 30, "copies": 2, "edit": EDITS}}
ONE = {"seeds": 1, "fork.edit": {"pause": EDITS["pause"]}}


@pytest.fixture
def forked(run_once):
    return run_once("forked", FORKED)


@pytest.fixture
def trained(monkeypatch):
    """The step of each run's or fork's update."""
    taken, gradients = [], Objective.gradients
    monkeypatch.setattr(Objective, "gradients", lambda *a: taken.extend([a[3]] * len(a[1])) or gradients(*a))
    return taken


def records(folder):
    return {path.name + path.parent.name: json.loads(path.read_bytes()) for path in folder.glob("forks/*/*.json")}


def curves(folder):
    return {name: record.get("curves") for name, record in records(folder).items()}


def test_an_edit_that_must_move_the_flip_does_and_one_that_changes_nothing_is_refuted(forked):
    found = {each["id"]: each for each in forked.findings}
    verdicts = [found[f"cause/{name}"]["verdict"] for name in EDITS]
    assert verdicts == ["supported", "refuted", "supported"]
    assert found["cause/pause"]["estimate"] > 0 == found["cause/nothing"]["estimate"] > found["cause/gift"]["estimate"]


def test_other_batches_give_other_curves_and_the_same_give_the_runs_own(forked):
    evidence = forked._evidence()
    for run in evidence.main:
        own = dict(zip(*evidence.accuracy(run), strict=True))
        same = [
            all(own[step] == value for step, value in zip(*fork.curves["heldout_accuracy"], strict=True) if step in own)
            for fork in evidence.forks[run.id]
        ]
        assert same == [fork.edit == "nothing" for fork in evidence.forks[run.id]]
        first, second = (fork.curves["heldout_loss"] for fork in evidence.forks[run.id] if not fork.edit)
        assert first.values[0] != second.values[0]
        assert first.steps[-1] < PLAIN["train"]["steps"]
    assert 0 < limit(evidence, 30).mean < 0.5
    assert (limit(evidence, 30).seeds, limit(evidence, 31).seeds, limit(evidence.until(30), 30).seeds) == (4, 0, 0)


def test_forks_extend_a_folder_after_one_replay_and_change_nothing_else(forked, tmp_path, trained, snapshot):
    before = studies.run(PLAIN, tmp_path, quiet=True)
    rows, findings, files = before.measurements, before.findings, snapshot(tmp_path / "runs")
    assert "There are 32 forks to train" in " ".join(studies.estimate(FORKED, tmp_path).notes)
    trained.clear()
    after = studies.run(FORKED, tmp_path, stack=3, quiet=True)
    assert trained.count(29) == 4 + 4 * 2  # each run once, and the forks from step 0
    assert (curves(tmp_path), snapshot(tmp_path / "runs")) == (curves(forked.path), files)
    assert rows.equals(after.measurements)
    assert rows.equals(forked.measurements)
    assert findings == [each for each in after.findings if not each["id"].startswith(("cause/", "limit/"))]
    assert plan(tmp_path / "study.toml").runs == plan(FORKED).runs
    for change in ({"fork.copies": 1}, {"fork.edit.pause.steps": 9}, {"fork": {}}, {"fork.seeds": 2}):
        with pytest.raises(InputError, match=r"fork\..* holds a study with"):
            studies.run(FORKED, tmp_path, overrides=change, quiet=True)


def test_interruptions_and_damage_change_nothing_and_no_prefix_is_trained_again(tmp_path, trained, monkeypatch):
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    studies.run(FORKED, whole, overrides=ONE, quiet=True)
    assert (trained.count(29), trained.count(30)) == (1, 1 + 4)
    checkpoint, breaks = fork_job.ForkRun.checkpoint, [60, 100, 140]

    def breaking(run, trainer, row):
        checkpoint(run, trainer, row)
        if breaks and trainer.step == breaks[0]:
            breaks.pop(0)
            run.save(trainer, row)
            raise KeyboardInterrupt

    monkeypatch.setattr(fork_job.ForkRun, "checkpoint", breaking)
    while breaks:
        with pytest.raises(KeyboardInterrupt):
            studies.run(FORKED, broken, overrides=ONE, quiet=True)
    assert any("still to train" in note for note in studies.load(broken)._evidence().notes)
    studies.run(FORKED, broken, overrides=ONE, stack=1, quiet=True)
    assert differences(broken, whole) == []
    for path in (next(broken.glob("forks/*/*.json")), next(broken.glob("forks/*/step30.safetensors"))):
        path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(InputError, match="damaged"):
        studies.report(broken)
    studies.run(FORKED, broken, overrides=ONE, quiet=True)
    assert differences(broken, whole) == []


def test_a_run_that_has_flipped_is_not_forked_nor_one_of_full_batches(tmp_path):
    full = {"task": {"name": "fixed", "n_a": 8, "n_b": 8, "modulus": 3}, "model": {"name": "mlp"}}
    full |= {"train": {"full_batch": True, "steps": 4, "checkpoints": 3}, "fork": {"step": 2}}
    study = PLAIN | {"seeds": 2, "fork": {"step": 380, "seeds": 1}, "part": {"full": full, "bare": {"seeds": [9]}}}
    found = {each["id"]: each for each in studies.run(study, tmp_path, quiet=True).findings}
    assert [record["outcome"] for record in records(tmp_path).values()] == ["flipped before"] * 3
    assert (found["limit/380/parity"]["reason"], found["full/limit/fixed"]["verdict"]) == ("no flip", "void")
    assert any(note.startswith("In part full, train.full_batch leaves") for note in plan(study).notes)
