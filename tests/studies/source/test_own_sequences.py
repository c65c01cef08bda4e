"""A user's sequences and tensors in a study: by name, in a sweep, on a worker, and out of the folder again."""

import runpy
import shutil
from pathlib import Path

import pytest
import torch

from reachlens import studies, tasks
from reachlens.studies.planning.plan import plan

pytestmark = pytest.mark.usefixtures("in_process", "no_figures")

ADDITION = Path(__file__).parents[3] / "examples" / "addition.py"
SHORT = {"seeds": 1, "train": {"steps": 6, "batch_size": 16, "checkpoints": 3}}
X = torch.cartesian_prod(*[torch.arange(5)] * 3)


def tensors(x=X):
    return tasks.from_tensors(train=(x[::2], X[::2].sum(1) % 3), heldout=(x[1::2], X[1::2].sum(1) % 3))


def test_the_example_of_addition_is_short_adds_rightly_and_reports_each_digit(tmp_path, monkeypatch, capsys):
    run = studies.run
    monkeypatch.setattr(studies, "run", lambda study, out: run(study | SHORT, tmp_path, quiet=True), raising=False)
    held = tasks.create(runpy.run_path(str(ADDITION), run_name="__main__")["addition"]).heldout
    a, b, total = (
        rows @ 10 ** torch.arange(rows.shape[1])
        for rows in (held.tokens[:, :3], held.tokens[:, 4:7], held.targets[:, 7:])
    )
    assert torch.equal(a + b, total) and torch.equal(held.labels, total // 100 % 10)
    assert capsys.readouterr().out.count("It flipped in no run") == 4
    report, digits = (tmp_path / "report.md").read_text(encoding="utf-8"), " ".join(f"{a[0]:03}"[::-1])
    assert "## Each answer" in report and f"| {digits} + " in report
    assert len(ADDITION.read_text(encoding="utf-8").splitlines()) <= 30


def test_a_study_file_names_the_function_and_sweeps_its_option(tmp_path):
    shutil.copy(ADDITION, tmp_path)
    (tmp_path / "mine.toml").write_text('task.name = "addition:addition"\nsweep."task.digits" = [2, 4]\nseeds = 1')
    assert [len(run.shape[3:]) for run in plan(tmp_path / "mine.toml").runs[:2]] == [8, 14]


@pytest.mark.parametrize(("key", "value"), [("full_batch", True), ("epochs", 3)])
def test_an_option_about_the_training_set_is_refused_on_fresh_batches(key, value):
    with pytest.raises(studies.InputError, match=f"^train.{key}: task recall draws every batch anew"):
        plan({"task": {"name": "recall"}, "train": {key: value}})
    assert plan({"task": tensors(), "train": {key: value}}).runs


def test_a_bad_batch_that_comes_late_stops_the_study_and_names_the_cause(tmp_path):
    @tasks.define_sequences(vocabulary=4)
    def late(rng, n):
        is_batch = 4096 < n < 4700  # of the size that only batches of 1,300 are drawn in
        tokens = rng.integers(4, size=(n, 6)) + is_batch
        return tasks.Examples(tokens, tokens.sum(1) % 4)

    study = {"seeds": 1, "controls": [], "task": late, "train": {"steps": 2, "batch_size": 1300}}
    with pytest.raises(studies.InputError, match=r"task late: tokens hold 4.*outside the vocabulary"):
        studies.run(study, tmp_path, quiet=True)


def test_a_folder_keeps_its_tensors_and_extends_after_it_has_moved(tmp_path, snapshot):
    first = studies.run(SHORT | {"task": tensors()}, tmp_path / "first", quiet=True)
    (kept,) = first.path.glob("*.safetensors")
    assert (first.failed, first.study["task"]["path"]) == ([], kept.name)
    moved = first.path.rename(tmp_path / "moved")
    assert torch.equal(studies.load(moved).runs[0].task.heldout.tokens, X[1::2])
    before = snapshot(moved / "runs")
    assert len(studies.run(moved / "study.toml", moved, overrides={"seeds": 2}, quiet=True).runs) == 4
    assert before.items() <= snapshot(moved / "runs").items()
    assert "subtasks" in studies.probe(moved, "subtasks", quiet=True).runs[0].probes
    with pytest.raises(studies.InputError, match=r"^task\.path: .* holds a study with"):
        studies.run(SHORT | {"seeds": 2, "task": tensors(X.flip(1))}, moved, quiet=True)


def test_floats_default_to_the_mlp_and_the_task_may_stand_for_a_name():
    assert plan({"task": tensors(X.float())}).study["model"]["name"] == "mlp"
    study = plan({"task": {"name": tensors(), "density": 0.5}}).study
    assert (study["model"]["name"], study["task"]["density"]) == ("transformer", 0.5)
    assert plan({"task": {"name": "fixed", "modulus": 5}}, {"task.name": tensors()}).study["task"]["name"] == "tensors"
