"""A results folder in another place, in other hands, or from another release."""

import json
import shutil
from pathlib import Path

import pytest

from reachlens import studies
from reachlens.studies import InputError
from reachlens.studies.store.files import sealed

pytestmark = pytest.mark.usefixtures("no_figures", "in_process")

OPS = Path(__file__).parents[3] / "examples" / "ops.csv"
BRIEF = {"seeds": 1, "controls": [], "probes": [], "primary": [], "model.d_model": 8, "model.n_layers": 1}
BRIEF |= {"train.steps": 2, "train.batch_size": 16, "train.checkpoints": 2}


def run(table, out, **overrides):
    return studies.run(table, out, overrides=BRIEF | overrides, quiet=True)


def ids(results):
    return [each.id for each in results.runs]


@pytest.fixture
def project(tmp_path):
    """A table and its results, and then both in another place."""
    (tmp_path / "old" / "data").mkdir(parents=True)
    run(shutil.copy(OPS, tmp_path / "old" / "data"), tmp_path / "old" / "out")
    return (tmp_path / "old").rename(tmp_path / "new")


@pytest.fixture
def format_1(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("format1.tar.gz"), tmp_path)
    return tmp_path / "format1"


def test_a_folder_that_moved_with_its_table_opens_and_extends(project, snapshot):
    out, table = project / "out", project / "data" / "ops.csv"
    (first,), stored = studies.load(out).runs, snapshot(out / "runs")
    assert len(first.examples()) == first.audit["heldout"]
    assert ids(run(table, out, seeds=2))[0] == first.id
    assert stored.items() < snapshot(out / "runs").items()
    both = ids(studies.probe(out, "targets", quiet=True))
    (out / "manifest.json").unlink()
    assert ids(studies.load(out)) == ids(studies.run(out / "study.toml", out, quiet=True)) == both


def test_a_table_may_move_anywhere_and_may_not_change(project, tmp_path):
    before, table = ids(studies.load(project / "out")), (project / "data").rename(tmp_path / "far") / "ops.csv"
    probed = run(table, project / "out", probes=["targets"])
    assert (ids(probed), "targets" in probed.runs[0].probes) == (before, True)
    table.write_text(OPS.read_text().replace("add,0,0,0", "add,0,0,1"))
    with pytest.raises(InputError, match="other settings or data"):
        run(table, project / "out", probes=["targets"])


def test_a_folder_of_an_earlier_release_extends_under_its_ids(format_1, snapshot):
    old, stored = ids(studies.load(format_1)), snapshot(format_1 / "runs")
    more = studies.run(format_1 / "study.toml", format_1, overrides={"seeds": 2}, quiet=True)
    assert [each.id for each in more.runs if each.seed == 0] == old
    assert stored.items() < snapshot(format_1 / "runs").items()


def test_a_folder_of_an_earlier_release_was_trained_with_the_default_optimiser_and_loss(format_1, tmp_path):
    old, study = studies.load(format_1), format_1 / "study.toml"
    assert old._evidence().notes[0] == "Training used AdamW, and minimised cross-entropy."
    shutil.copytree(format_1, swept := tmp_path / "swept")
    more = studies.run(study, swept, overrides={"sweep.train.optimizer": ["adamw", "muon"]}, quiet=True)
    assert set(ids(old)) < set(ids(more))
    with pytest.warns(UserWarning, match="the same runs"):
        differing = studies.compare(old, more).attrs["settings"]
    assert differing["train.optimizer"] == ("adamw", ["adamw", "muon"])
    assert differing.keys().isdisjoint(["train.loss", "train.momentum", "train.stop"])


@pytest.mark.parametrize("file", ["manifest.json", "runs/7c1cb543acdf/run.json"])
def test_a_newer_format_is_refused_whatever_else_it_changed(file, format_1, cli, snapshot):
    (format_1 / file).write_text('{"format": 2}')
    before = snapshot(format_1)
    for command in (["report"], ["run", format_1 / "study.toml", "--out"]):
        refused = cli(*command, format_1)
        assert (refused.exit_code, "format 2 is newer than 1; upgrade reachlens" in refused.stderr) == (2, True)
    assert snapshot(format_1) == before


def test_a_record_that_names_a_module_does_not_get_it_imported(format_1, monkeypatch):
    (format_1 / "theirs.py").write_text("open('imported', 'w').close()")
    monkeypatch.chdir(format_1)
    for path in format_1.glob("runs/*/run.json"):
        record = json.loads(path.read_bytes())
        record["spec"]["task"]["name"] = "theirs:task"
        path.write_text(json.dumps(sealed(record)))
    with pytest.raises(InputError, match="theirs:task"):
        _ = studies.report(format_1).runs[0].task
    assert not (format_1 / "imported").exists()


def test_a_report_is_not_written_through_a_link(format_1, tmp_path):
    (mine := tmp_path / "mine").mkdir()
    (mine / "notes").write_text("mine")
    (format_1 / "figures").symlink_to(mine)
    with pytest.raises(InputError, match="a link out of the folder"):
        studies.report(format_1)
    (format_1 / "figures").unlink()
    for name in ("report.md", ".report.html.tmp"):
        (format_1 / name).symlink_to(mine / "notes")
    studies.report(format_1)
    assert [(path.name, path.read_text()) for path in mine.iterdir()] == [("notes", "mine")]


def test_a_run_that_is_a_link_is_not_written_to(format_1, tmp_path):
    first = next(format_1.glob("runs/*"))
    first.symlink_to(first.rename(tmp_path / "mine"))
    with pytest.raises(InputError, match="a link out of the folder"):
        studies.probe(format_1, "targets")


def test_a_missing_table_is_not_replaced_by_another_of_its_name(tmp_path):
    (tmp_path / "runs").mkdir()
    shutil.copy(OPS, tmp_path)
    (tmp_path / "mine.toml").write_text(f'task = {{ name = "table", path = "{tmp_path}/gone/ops.csv" }}')
    with pytest.raises(InputError, match="is no file"):
        run(tmp_path / "mine.toml", tmp_path / "out")
