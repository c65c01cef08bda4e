"""`reachlens probe`, with options of its own and on a study's parts."""

import re
import shlex

import pytest
from typer.testing import CliRunner

from reachlens import studies
from reachlens.studies import InputError
from reachlens.studies.cli.commands import app

pytestmark = pytest.mark.usefixtures("in_process", "no_figures")

STUDY = {
    "seeds": 1,
    "controls": [],
    "probes": ["rounds"],
    "task": {"name": "fixed", "n_a": 25, "n_b": 25, "modulus": 5},
    "model": {"d_model": 8, "n_layers": 1},
    "train": {"steps": 4, "checkpoints": 5, "keep": [2]},
    "part": {
        "wide": {"model": {"d_model": 12}},
        "proof": {"task": {"name": "proof", "queries": 99}, "model": {"name": "none"}, "probes": ["proof"]},
    },
}
FEW = {"probe.patching.pairs": 8, "probe.patching.variables": ["a"], "probe.patching.sites": ["hook_embed"]}


@pytest.fixture
def out(tmp_path):
    return studies.run(STUDY, tmp_path / "out", quiet=True).path


def pairs(results):
    """By part and seed."""
    rows = results.measurements.query("metric == 'pairs'")
    return {(str(part), seed): value for part, seed, value in rows[["part", "seed", "value"]].itertuples(index=False)}


def typed(*words):
    result = CliRunner().invoke(app, list(map(str, words)))
    assert result.exit_code == 0, result.output
    return result.output


def test_options_reach_every_part_that_fits_then_later_seeds_and_the_command_that_reproduces_them(out, monkeypatch):
    studies.probe(out, "patching", overrides=FEW, quiet=True)
    said = typed("probe", out, "patching", "--set", "part.wide.probe.patching.pairs=4")
    assert "patching skips the part proof" in " ".join(said.split())
    assert pairs(studies.load(out)) == {("nan", 0): 8, ("wide", 0): 4}

    more = studies.run(STUDY | {"seeds": 2}, out, quiet=True)
    assert pairs(more) == {(part, seed): n for part, n in (("nan", 8), ("wide", 4)) for seed in (0, 1)}
    assert set(more.measurements.query("probe == 'patching'").variable) == {"a"}

    monkeypatch.chdir(out.parent)
    studies.run(STUDY, "again", quiet=True)
    typed(*shlex.split(re.search("^ *reachlens (probe again .*)$", (out / "report.md").read_text("utf-8"), re.M)[1]))
    assert pairs(studies.load("again")) == {("nan", 0): 8, ("wide", 0): 4}


def test_it_measures_again_only_for_other_options(out, snapshot):
    studies.probe(out, "patching", overrides=FEW | {"probe.patching.checkpoints": 2}, quiet=True)
    before = snapshot(out / "runs")
    for overrides in (None, FEW):
        studies.probe(out, "patching", overrides=overrides, quiet=True)
    assert snapshot(out / "runs") == before
    wider = studies.probe(out, "patching", overrides={"probe.patching.checkpoints": "stored"}, quiet=True)
    assert set(wider.measurements.query("probe == 'patching'").step) == {0, 2, 4}


@pytest.mark.parametrize(
    ("name", "overrides", "message"),
    [
        ("patching", {"train.steps": 9}, "only an option of a probe that is named here"),
        ("patching", {"probe.steering.pairs": 9}, "write probe.patching.KEY"),
        ("patching", {"probe.patching.pair": 9}, "unknown key"),
        ("patching", {"probe.patching.pairs": 0}, "got 0"),
        ("patching", {"probe.patching.sites": "nowhere"}, "cannot use 'nowhere'"),
        ("patching", {"probe.patching.checkpoints": [3]}, "step 3 is not stored"),
        ("patching", {"part.wid.probe.patching.pairs": 9}, "no part 'wid'"),
        ("rounds", {"probe.rounds.rounds": 3}, "the study lists this probe"),
        ("ancestors", {}, "ancestors needs"),
    ],
)
def test_what_cannot_be_done_is_refused_and_changes_nothing(name, overrides, message, out, snapshot):
    before = snapshot(out / "runs")
    with pytest.raises(InputError, match=message):
        studies.probe(out, name, overrides=overrides, quiet=True)
    assert snapshot(out / "runs") == before and (out / "findings.json").exists()
