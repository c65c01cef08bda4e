"""Forecasts and backtests, from folders to tables and text."""

import json
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from logged import flip_of, made_log

from reachlens import studies
from reachlens.studies.loading.results import Results
from reachlens.studies.loading.settings import settings_of
from reachlens.studies.loading.stored import StoredStudy
from reachlens.studies.planning.plan import plan

NUMBERS = ["probability", "median", "low", "high"]
NEW = made_log(seeds=range(100, 106), end=140).assign(width=32, max_steps=5000)


@pytest.fixture(scope="module")
def imported(tmp_path_factory):
    """Without the report, which would take most of the time."""

    def call(log, **options):
        log.to_csv(path := tmp_path_factory.mktemp("log") / "log.csv", index=False)
        with patch("reachlens.studies.logs.importing.publish", lambda folder: Results(StoredStudy(folder))):
            return studies.from_logs(path, path.parent / "out", **{"accuracy": "val_acc", "floor": 0.1} | options)

    return call


@pytest.fixture(scope="module")
def history(imported):
    return imported(made_log(seeds=range(15)).assign(width=32, max_steps=1000))


@pytest.fixture(scope="module")
def new(imported):
    return imported(pd.concat([NEW, made_log(seeds=[200]).assign(width=32, max_steps=5000)]))


def test_each_run_that_has_not_flipped_is_forecast_and_nothing_is_written(new, history, snapshot):
    before = snapshot(new.path.parents[1])
    found = studies.forecast(new.path, history=history, horizon=350)
    assert snapshot(new.path.parents[1]) == before
    assert sorted(found.run) == sorted(NEW.run.unique()) and set(found.step) == {140}
    flips = np.array([flip_of(seed, lr) for seed, lr in zip(found.seed, found["train.lr"], strict=True)])
    made = found.reason.isna()
    assert made.sum() >= 10
    assert (found["median"] / flips - 1).abs().mean() < 0.06  # the settings alone are off by 20%
    assert ((found.low <= flips) & (flips <= found.high)).sum() >= 8
    assert (found.probability[made & (flips < 320)] > 0.9).all() and (found.probability[flips > 380] < 0.1).all()
    status = studies.status(new.path, history=history.path, horizon=350).set_index("run")
    pd.testing.assert_frame_equal(status.loc[found.run, NUMBERS], found.set_index("run")[NUMBERS])
    assert status[status.seed == 200][NUMBERS].isna().all(axis=None)
    assert list(studies.forecast(history, history).columns[-6:]) == list(found.columns[-6:])


@pytest.mark.parametrize(
    ("changes", "options", "note"),
    [
        ({"width": 64}, {}, "its train.width is 64, not 32"),
        ({"lr": 0.5}, {}, "its train.lr is 0.5, outside 0.01 to 0.02"),
        ({}, {"floor": 0.3}, "its task.floor is 0.3, not 0.1"),
        ({"norm": lambda log: 50 * log.norm}, {}, "Its log.norm is"),
    ],
)
def test_a_run_unlike_the_history_gets_a_reason_and_no_number(imported, history, changes, options, note):
    found = studies.forecast(imported(NEW[NEW.run == "lr0.01-s100"].assign(**changes), **options), history)
    assert found[NUMBERS].isna().all(axis=None)
    assert "unlike" in found.reason[0] and note in found.note[0]


def test_a_historys_runs_that_are_under_way_are_counted(new):
    stored = StoredStudy(new._stored.folder)
    assert Results(stored)._evidence().under_way == 0
    stored.pending = [entry for entry in stored.manifest["runs"] if entry["id"] != stored.runs[0].spec.id][:3]
    stored.states |= dict(zip((each["id"] for each in stored.pending), ("training", "stopped", "waiting"), strict=True))
    assert Results(stored)._evidence().under_way == 2


def test_every_setting_of_a_study_counts_but_for_its_length_and_checkpoints():
    def settings(**overrides):
        planned = plan({"seeds": 1, "controls": [], "task": {"name": "parity"}}, overrides)
        return settings_of(planned.runs[0].spec, planned.runs[0].point, planned.study), planned

    usual, planned = settings()
    idle = {"steps": 77, "checkpoints": 5, "keep": 2, "stop": "flip", "spacing": "even", "tuned": False}
    assert settings(**{f"train.{key}": value for key, value in idle.items()})[0] == usual
    for key, value in {"train.lr": 0.5, "task.bits": 12, "train.weight_decay": 0.0}.items():
        assert settings(**{key: value})[0] == usual | {key: value} != usual
    wider = replace(spec := planned.runs[0].spec, model=spec.model | {"d_model": 999})
    assert settings_of(wider, {}, planned.study)["model.d_model"] == 999


def test_the_commands_say_it_in_words(cli, new, history):
    text = cli("forecast", new.path, "--history", history.path).stdout
    row = studies.forecast(new, history).iloc[0]
    assert "12 runs" in text and f"{row['median']:,.0f} ({row.low:,.0f} to {row.high:,.0f})" in text
    assert f"({row.low:,.0f} to {row.high:,.0f})" in cli("status", new.path, "--history", history.path).stdout
    assert len(json.loads(cli("forecast", new.path, "--history", history.path, "--json").stdout)) == 12
    assert "nothing to forecast" in cli("forecast", history.path, "--history", history.path).stdout
    for command in ("forecast", "status"):
        text = cli(command, new.path, "--history", new.path).stdout
        assert "too little history" in text and "a forecast needs" in text and "%" not in text.replace("90%", "")
    assert "A backtest needs" in cli("backtest", new.path).stdout
    text = cli("backtest", history.path, "--landmarks", "100").stdout
    assert "mean error" in text and "supported: The internals improve" in text


def test_a_backtest_credits_the_internals_only_with_what_is_read_as_internals(imported, history):
    table = studies.backtest(history, landmarks=[60, 120])
    errors = table.set_index(["landmark", "information"]).error
    assert errors.index.is_unique
    assert errors[120, "internals"] < 0.05 < 0.15 < errors[120, "settings"] < errors[120, "time"]
    assert set(table.runs) == {30} and table.attrs["findings"][0]["verdict"] == "supported"
    errors = studies.backtest(imported(made_log(seeds=range(15)), outputs="norm"), landmarks=[120])
    assert errors.set_index("information").error["outputs"] < 0.05
    assert all(each["verdict"] != "supported" for each in errors.attrs["findings"])
    apart = studies.backtest(history, left_out="settings")
    assert apart.empty and "settings" in apart.attrs["notes"][0]


def test_a_backtest_covers_each_part(history, monkeypatch):
    whole = history._evidence()
    monkeypatch.setattr(history, "_evidence", lambda: replace(whole, parts={"again": whole}))
    table = studies.backtest(history, landmarks=[120])
    assert list(table[table.part == "again"].error) == list(table[table.part.isna()].error) != []
    assert "again/backtest/internals" in [each["id"] for each in table.attrs["findings"]]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("forecast DIR --history nowhere", "holds no reachlens study"),
        ("forecast DIR --history DIR --horizon 0", "horizon: got 0"),
        ("status DIR --horizon 5", "needs a history"),
        ("backtest DIR --landmarks 1.5", "--landmarks: got '1.5'"),
        ("backtest DIR --landmarks 0", "landmarks: got 0"),
        ("backtest DIR --left-out seed", "did you mean seeds"),
    ],
)
def test_bad_input_gets_one_line(cli, new, words, message):
    done = cli(*(new.path if word == "DIR" else word for word in words.split()))
    assert done.exit_code == 2 and message in done.stderr and done.stderr.count("\n") == 1
