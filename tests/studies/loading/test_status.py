"""A folder is read from inside a training step, so the writer is at a known place and holds all its locks."""

import json
import shutil
from types import SimpleNamespace

import pandas as pd
import pytest
from conftest import without_workers
from typer.testing import CliRunner

from reachlens import studies
from reachlens.models.training.trainer import Trainer
from reachlens.studies.cli.commands import app
from reachlens.studies.loading import results
from reachlens.studies.running import workers
from reachlens.studies.running.jobs import JobProgress
from reachlens.studies.store.folder import Folder

STUDY = {
    "seeds": 3,
    "controls": [],
    "probes": ["targets"],
    "task": {"name": "fixed", "n_a": 25, "n_b": 25, "modulus": 5},
    "model": {"d_model": 16},
    "train": {"steps": 12, "batch_size": 64, "checkpoints": [0, 3, 6, 9, 12], "keep": 2},
}


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    """What readers got when one run was done, one at step 6 and one not begun; and that folder as a kill leaves it."""
    home, advance, seen = tmp_path_factory.mktemp("status"), Trainer.advance, SimpleNamespace(visits=0)

    def reading(trainer, until, deadline):
        seen.visits += trainer.step == 6
        if (trainer.step, seen.visits) == (6, 2):
            seen.status, seen.live = studies.status(out), studies.load(out)
            seen.printed, seen.reported = (CliRunner().invoke(app, [name, str(out)]) for name in ("status", "report"))
            seen.heard = [JobProgress(*json.loads((out / ".progress" / seen.status.run[1]).read_bytes()))]
            seen.killed = shutil.copytree(out, home / "killed")
        advance(trainer, until, deadline)

    with pytest.MonkeyPatch.context() as patch, without_workers():
        patch.setattr(Trainer, "advance", reading)
        patch.setattr("reachlens.reports.page.drawing.plots.draw", lambda panel: {"svg": b"<svg/>"})
        seen.done = studies.run(STUDY, out := home / "out", stack=1, quiet=True)
    return seen


def test_status_gives_each_run_its_state_and_its_latest_numbers(seen):
    status, rows = seen.status, seen.done.measurements.query("control == 'none'")
    assert list(status.state) == ["done", "training", "waiting"]
    assert (status.step.tolist(), status.steps.tolist()) == ([12, 6, pd.NA], [12, 12, pd.NA])
    for run in status[:2].itertuples():
        own = rows[(rows.run == run.run) & (rows.step == run.step)].set_index("metric").value
        assert (run.heldout_loss, run.train_accuracy) == (own["heldout_loss"], own["train_accuracy"])
    line = next(line for line in seen.printed.stdout.splitlines() if line.startswith(status.run[1]))
    assert line.split()[3:7] == ["training", "6", "of", "12"]
    assert f"{status['target_margin@last'][1]:.3f}" == line.split()[10]


def test_the_rows_so_far_are_the_final_rows_and_are_marked(seen):
    so_far, final = seen.live.measurements, seen.done.measurements
    assert so_far.groupby(["seed", "finished"]).step.max().to_dict() == {(0, True): 12, (1, False): 6}
    expected = final[(final.seed == 0) | ((final.seed == 1) & (final.step <= 6))].reset_index(drop=True)
    pd.testing.assert_frame_equal(so_far.drop(columns="finished"), expected, check_categorical=False)
    assert ([run.seed for run in seen.live.runs], len(seen.live.pending)) == ([0], 2)


def test_a_report_beside_the_writer_shows_curves_and_leaves_it_alone(seen):
    page = (seen.killed / "report.md").read_text(encoding="utf-8")
    assert (seen.reported.exit_code, "training goes on" in seen.reported.stderr) == (0, True)
    assert f"figures/unfinished-{seen.status.run[1]}.svg" in page
    assert "provisional" in page
    assert not (seen.killed / "findings.json").exists()
    assert "nfinished runs" not in (seen.done.path / "report.md").read_text(encoding="utf-8")
    assert not [*seen.done.path.glob("figures/unfinished*"), *seen.done.path.rglob("journal*")]


def test_a_killed_run_keeps_its_curves_and_enters_no_finding(seen, tmp_path, cli, no_figures):
    out = shutil.copytree(seen.killed, tmp_path / "out")
    assert [run["state"] for run in json.loads(cli("status", out, "--json").stdout)] == ["done", "stopped", "waiting"]
    assert "Repeat the command" in cli("status", out).stdout
    with_curves = studies.report(out).findings
    (row,) = json.loads((out / "estimates.json").read_bytes())["unfinished/latest"]
    assert (row["state"], row["step"]) == ("stopped", 6)
    assert set(pd.read_parquet(out / "measurements.parquet").seed) == {0}
    next(out.rglob("journal.bin")).unlink()
    assert studies.report(out).findings == with_curves


def test_a_folder_in_which_nothing_is_measured_yet(seen, tmp_path, cli):
    out = shutil.copytree(seen.killed, tmp_path / "out")
    shutil.rmtree(out / "runs" / seen.status.run[0])
    journal = next(out.rglob("journal.bin"))
    journal.write_bytes(journal.read_bytes().partition(b"\n")[0] + b"\n")
    assert "3 runs, 1 stopped, 2 waiting" in cli("status", out).stdout
    assert studies.report(out).measurements.empty
    assert cli("status", tmp_path / "nowhere").exit_code == 2


def test_a_slow_reader_does_not_replace_the_final_report(seen, tmp_path, monkeypatch, no_figures):
    out, evidence = shutil.copytree(seen.killed, tmp_path / "out"), results.evidence

    def writer_ends_meanwhile(stored):
        shutil.copytree(seen.done.path, out, dirs_exist_ok=True)
        return evidence(stored)

    monkeypatch.setattr(results, "evidence", writer_ends_meanwhile)
    with Folder(out).exclusively():
        studies.report(out)
    assert (out / "report.html").read_bytes() == seen.done.report_path.read_bytes()


def test_the_progress_line_gives_the_accuracy(seen):
    assert workers._accuracies(seen.heard) == f"; held-out accuracy {seen.status.heldout_accuracy[1]:.2f}"
    heard = [JobProgress(0.5, [("main", 0.9), ("random-labels", 0.1)]), JobProgress(0.1, [("main", 0.3)])]
    assert workers._accuracies(heard) == "; held-out accuracy 0.30 to 0.90"
    assert workers._accuracies([JobProgress(0.0)]) == ""
