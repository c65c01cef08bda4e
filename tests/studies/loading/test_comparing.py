import subprocess
import sys

import numpy as np
import pytest
from scipy import stats

from reachlens import studies

pytestmark = pytest.mark.usefixtures("in_process", "no_figures")
BARE = {"controls": [], "probes": [], "primary": []}
SHORT = BARE | {"train.steps": 60, "train.checkpoints": 4, "train.keep": 2}


@pytest.fixture
def slower(tiny_file, run_once):
    """Its density is not swept, and is one of `tiny`'s."""
    return run_once("slower", tiny_file, overrides={"controls": [], "task.density": 1, "train.lr": 0.004})


@pytest.fixture
def short(tiny_file, run_once):
    return run_once("short and bare", tiny_file, overrides=SHORT | {"task.density": 1})


def densest(results):
    return [run.id for run in results.runs if run.regime == "main" and run.point.get("task.density", 1) == 1]


def final_accuracies(results):
    rows = results.measurements.query("metric == 'heldout_accuracy' and control == 'none'")
    return rows[rows.run.isin(densest(results)) & (rows.step == rows.step.max())].sort_values("seed").value.to_numpy()


def log_flips(results, which):
    (found,) = (each for each in results.findings if each["id"] == f"precedence/{results.study['primary'][0]}")
    return np.log([race[which] for race in found["races"] if race["run"] in densest(results)])


def test_the_differences_follow_from_each_report_and_nothing_is_written(tiny, slower, snapshot):
    before = snapshot(tiny.path), snapshot(slower.path)
    table = studies.compare(tiny, str(slower.path))
    assert (snapshot(tiny.path), snapshot(slower.path)) == before
    assert set(table.condition) == {"overall", "density 1.0"}
    assert table.paired.all()
    assert table.attrs["settings"]["train.lr"] == (0.01, 0.004)
    overall = table.query("condition == 'overall'").set_index("measure")
    assert list(overall.index) == ["flip step", "final accuracy", *(f"lead/{name}" for name in tiny.study["primary"])]
    expected = stats.ttest_rel(log_flips(slower, "model_flip"), log_flips(tiny, "model_flip")).confidence_interval()
    assert tuple(overall.loc["flip step", ["low", "high"]]) == pytest.approx(np.expm1(expected))
    a, b = (
        -np.expm1(np.mean(log_flips(each, "signal_flip") - log_flips(each, "model_flip"))) for each in (tiny, slower)
    )
    assert tuple(overall.iloc[2][["a", "b", "difference"]]) == pytest.approx((a, b, b - a))


def test_a_folder_is_said_to_have_the_same_runs_as_itself(tiny):
    with pytest.warns(UserWarning, match="the same runs"):
        table = studies.compare(tiny, tiny)
    assert set(table.difference.dropna()) == {0}
    assert table.attrs["settings"] == {}


def test_an_unfinished_folder_is_compared_unpaired_and_no_shared_signal_is_said(tiny_copy, short):
    (tiny_copy / "runs" / densest(studies.load(tiny_copy))[0] / "run.json").unlink()
    with pytest.warns(UserWarning, match="share no primary signal"):
        table = studies.compare(tiny_copy, short)
    assert set(table.measure) == {"flip step", "final accuracy"}
    flip, row = table.query("condition == 'overall'").itertuples()
    assert (flip.censored_b, np.isnan(flip.difference)) == (3, True)
    assert (row.paired, row.seeds_a, row.seeds_b) == (False, 2, 3)
    a, b = (
        (each.mean(), each.std(ddof=1), len(each)) for each in map(final_accuracies, (studies.load(tiny_copy), short))
    )
    assert row.difference == pytest.approx(b[0] - a[0])
    assert (row.high < 0) == (stats.ttest_ind_from_stats(*a, *b, equal_var=False).pvalue < 0.05)
    assert "Left out of a: 1 run that failed or did not finish." in table.attrs["notes"]


def test_no_shared_condition_is_an_error_of_one_line(tiny, tiny_file, tmp_path, cli):
    studies.run(tiny_file, tmp_path / "0.7", overrides=SHORT | {"seeds": 1, "task.density": 0.7}, quiet=True)
    refused = cli("compare", tiny.path, tmp_path / "0.7")
    assert (refused.exit_code, refused.stderr.count("\n")) == (2, 1)
    assert "share no condition" in refused.stderr
    assert "task.density is 0.1 or 0.5 or 1.0 in the first, and 0.7 in the second" in refused.stderr
    assert "holds no reachlens study" in cli("compare", tiny.path, tmp_path).stderr


def test_the_command_prints_the_settings_and_the_differences_without_torch(tiny, slower):
    code = "import sys; from reachlens.studies.cli.commands import app; app(standalone_mode=False); "
    code += "assert 'torch' not in sys.modules"
    words = [sys.executable, "-P", "-c", code, "compare", tiny.path, slower.path]
    done = subprocess.run(words, capture_output=True, encoding="utf-8", check=True)
    lines = [line.split() for line in done.stdout.splitlines()]
    assert ["train.lr", "0.01", "0.004"] in lines
    assert f"{1 + studies.compare(tiny, slower).difference[0]:.2f} [" in done.stdout
    assert done.stderr == ""
