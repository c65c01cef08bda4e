"""`reachlens export` on whole folders: what it writes, and what it leaves alone."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from reachlens import studies
from reachlens.studies import InputError
from reachlens.studies.store.folder import Folder

pytestmark = pytest.mark.usefixtures("no_figures")


@pytest.fixture
def old(tmp_path):
    """A folder of the last release."""
    shutil.unpack_archive(Path(__file__).parents[1] / "store" / "format1.tar.gz", tmp_path)
    return tmp_path / "format1"


def test_the_findings_follow_from_the_flips_whatever_the_folder_says(tiny, tiny_copy):
    (tiny_copy / "findings.json").write_text("[]")
    findings, flips, curves = map(pd.read_csv, studies.export(tiny_copy))
    assert list(zip(findings.id, findings.verdict, strict=True)) == [(f["id"], f["verdict"]) for f in tiny.findings]
    assert list(flips.run) == [run.id for run in tiny.runs]
    name = "retrieval_margin@embedding"
    counted = flips[flips[f"{name}/counted"]]
    lead = 1 - np.exp(np.log1p(-counted[f"{name}/lead"]).groupby(counted.seed).mean().mean())
    assert findings.set_index("id").estimate[f"precedence/{name}"] == pytest.approx(lead)
    keys = ["run", "seed", "regime", "task.density", "step"]
    stored = tiny.measurements.query("metric == 'heldout_accuracy' and control == 'none'")
    both = curves[curves.measure == "heldout_accuracy"].merge(stored, "outer", keys, validate="1:1")
    np.testing.assert_allclose(both.value_x, both.value_y, equal_nan=False)


@pytest.mark.parametrize("name", ["continual", "ancestors", "ladder", "hard-holdouts", "text"])
def test_every_kind_of_study_is_exported(name, small, tmp_path):
    results = small(name)
    folder = shutil.copytree(results.path, tmp_path / "copy")
    _, flips, curves = map(pd.read_csv, studies.export(folder))
    assert sorted(flips.run) == sorted(run.id for run in results.runs)
    assert {measure.partition("/")[0] for measure in curves.measure} >= set(results.study["primary"])
    assert all(path.read_text().count(r"\end{longtable}") == 1 for path in studies.export(folder, "latex"))


def test_it_needs_no_torch(old):
    code = "import sys; from reachlens.studies.cli.commands import app"
    code += "\nfor each in ('csv', 'latex'): app(['export', sys.argv[1], '--format', each], standalone_mode=False)"
    subprocess.run([sys.executable, "-P", "-c", f"{code}\nassert 'torch' not in sys.modules", old], check=True)
    assert len(list(old.glob("export/[a-z]*"))) == 6


@pytest.mark.parametrize("finished", [0, 1])
def test_an_unfinished_folder_gives_its_finished_runs(finished, old, cli):
    for record in sorted(old.glob("runs/*/run.json"))[finished:]:
        record.unlink()
    for format in ("csv", "latex"):
        done = cli("export", old, "--format", format)
        assert (done.exit_code, "left out: " in done.stderr) == (0, True)
    assert len(pd.read_csv(old / "export" / "flips.csv")) == finished
    assert "Left out: " in (old / "export" / "flips.tex").read_text()


def test_it_replaces_its_own_files_and_no_others(old, tmp_path, snapshot):
    findings, flips, _ = studies.export(old, out=tmp_path / "paper")
    next(old.glob("runs/*/run.json")).unlink()
    before = flips.read_bytes()
    studies.export(old, out=flips.parent)
    assert flips.read_bytes() != before
    flips.write_text("edited")
    findings.unlink()
    held = snapshot(flips.parent)
    with pytest.raises(InputError, match=r"flips\.csv: it is not as an export left it"):
        studies.export(old, out=flips.parent)
    assert snapshot(flips.parent) == held


def test_it_writes_through_no_link(old, tmp_path):
    (mine := tmp_path / "mine").mkdir()
    (old / "export").symlink_to(mine)
    with pytest.raises(InputError, match="a link out of the folder"):
        studies.export(old)
    (mine / "flips.csv").symlink_to(tmp_path / "absent")
    with pytest.raises(InputError, match="not as an export left it"):
        studies.export(old, out=mine)
    assert [path.name for path in mine.iterdir()] == ["flips.csv"]


def test_it_is_refused_while_a_command_writes(old, tmp_path):
    for out in (None, tmp_path / "paper"):
        with Folder(old).exclusively(), pytest.raises(InputError, match="another command is writing"):
            studies.export(old, out=out)


def test_a_read_only_folder_needs_another_place(old, tmp_path, monkeypatch, snapshot):
    def refuse(path, timeout):
        raise PermissionError(13, "Permission denied", path)

    # Permissions would not bind a test that runs as root.
    monkeypatch.setattr("reachlens.studies.store.locks.FileLock", refuse)
    monkeypatch.setattr(os, "access", lambda path, mode: not Path(path).is_relative_to(old))
    before = snapshot(old)
    with pytest.raises(InputError, match="name another folder with --out"):
        studies.export(old)
    assert all(path.exists() for path in studies.export(old, out=tmp_path / "paper"))
    assert snapshot(old) == before


def test_bad_input_gets_one_line(old, tmp_path, cli):
    for arguments, cause in [
        ([old, "--format", "tex"], "did you mean latex?"),
        ([old, "--out", old / "study.toml" / "tables"], "study.toml: it is no folder"),
        ([tmp_path / "absent"], "it holds no reachlens study"),
    ]:
        done = cli("export", *arguments)
        assert (done.exit_code, done.stderr.count("\n"), cause in done.stderr) == (2, 1, True)
    assert not (tmp_path / "absent").exists()
