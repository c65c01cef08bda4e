"""Forecasts of new runs from a history of simulated ones, whose true flips are known."""

from dataclasses import replace

import numpy as np
import pytest
from simulated_flips import BAR, HORIZON, LANDMARK, flips_study

from reachlens.reports.analysis.forecasting.curves import InformationSet, curves_of
from reachlens.reports.analysis.forecasting.gains import Gains
from reachlens.reports.analysis.forecasting.history import History, NoForecast, RunSoFar


def study(seed, **options):
    return flips_study(np.random.default_rng(seed), "cause", **{"curves": 6, "correlation": 0.98} | options)


def so_far(evidence, step=LANDMARK):
    curves = curves_of(evidence.measurements, evidence.declared)
    return [RunSoFar(run.id, run.seed, run.point, curves[run.id], step, BAR) for run in evidence.main]


@pytest.fixture(scope="module")
def past():
    return study(0, seeds=50, rates=(1.0, 0.0))[0]


@pytest.fixture(scope="module")
def history(past):
    return History(past)


@pytest.fixture(scope="module")
def new():
    return study(1, seeds=range(100, 160))


def without_internals(run):
    kept = [each for each in run.curves.measures if InformationSet.OUTPUTS.includes(each.information)]
    return replace(run, curves=run.curves.of(kept))


@pytest.mark.parametrize(("step", "view", "errors"), [(400, None, (0, 0.07)), (430, without_internals, (0.15, 0.3))])
def test_new_runs_are_forecast_from_the_curves_that_both_have(history, new, step, view, errors):
    made = [history.forecast(view(run) if view else run) for run in so_far(new[0], step)]
    made = [each for each in made if not each.reason]
    flips = np.array([new[1][each.run] for each in made])
    assert len(made) >= 57
    assert errors[0] < np.mean(np.abs([each.median for each in made] / flips - 1)) < errors[1]
    assert 0.8 <= np.mean([each.low <= flip <= each.high for each, flip in zip(made, flips, strict=True)]) < 1
    brier = np.mean(([each.probability for each in made] - 1.0 * (flips <= HORIZON)) ** 2)
    assert (brier < 0.07) == (view is None)


def test_a_setting_that_never_flips_gets_a_small_probability_and_no_step(history):
    made = history.forecast(so_far(study(2, seeds=[100], rates=(0.0,))[0])[0])
    assert made.probability < 0.02
    assert (made.median, made.low, made.high) == (np.inf, 2000, np.inf)


def test_a_run_learns_nothing_from_its_own_seed_or_from_its_future(past, history):
    run = so_far(past)[3]
    rows = past.measurements
    other = replace(past, runs=[each for each in past.runs if each.seed != run.seed], measurements=rows[rows.seed != 3])
    made = history.forecast(run)
    assert made.reason is None
    assert made == History(other).forecast(run) == history.forecast(replace(run, curves=run.curves.until(LANDMARK)))
    assert made.history == history.forecast(replace(run, id="new", seed=999)).history - 2


def test_a_slow_run_is_forecast_to_flip_after_its_present_step(new):
    history = History(study(3, seeds=24, outputs=0, correlation=0)[0])
    slowest = max(so_far(new[0], 1100), key=lambda run: new[1][run.id])
    made = history.forecast(slowest)
    assert 1100 <= made.low < made.median < made.high
    assert history.forecast(slowest, horizon=1000).probability == 0


def test_what_the_history_cannot_speak_for_gets_a_reason_and_no_number(history, new):
    run = so_far(new[0])[0]
    scaled = replace(
        run.curves, values=run.curves.values * [1 + 9 * ("loss" in each.metric) for each in run.curves.measures]
    )
    never = so_far(study(2, seeds=[100], rates=(0.0,))[0], 1950)[0]
    for asked, reason, words in [
        (History(study(0, seeds=12)[0]).forecast(run), NoForecast.LITTLE_HISTORY, "has 12 runs"),
        (History(study(0, seeds=30)[0]).forecast(replace(never, settings={})), NoForecast.LITTLE_HISTORY, "step 1,950"),
        (history.forecast(replace(run, settings={"train.lr": 3.0})), NoForecast.UNLIKE_SETTINGS, "outside 0.0 to 1.0"),
        (history.forecast(replace(run, settings={"train.lr": 0.5})), NoForecast.UNLIKE_SETTINGS, "new settings"),
        (history.forecast(replace(run, settings={})), NoForecast.UNLIKE_SETTINGS, "no train.lr"),
        (
            history.forecast(replace(run, settings={"train.lr": 1, "task.name": "x"})),
            NoForecast.UNLIKE_SETTINGS,
            "is x",
        ),
        (history.forecast(replace(run, curves=scaled)), NoForecast.UNLIKE_CURVES, "loss"),
        (history.forecast(replace(run, step=2000)), NoForecast.PAST_BAR, "bar"),
    ]:
        assert (asked.reason, words in asked.note) == (reason, True), asked
        assert np.isnan([asked.probability, asked.median, asked.low, asked.high]).all()


def test_no_probability_is_given_for_steps_that_the_history_never_reached(history, new):
    never, usual = so_far(study(2, seeds=[100], rates=(0.0,))[0])[0], so_far(new[0])[0]
    assert "by step 2,000, before the horizon" in history.forecast(never, horizon=4000).note
    assert history.forecast(never, usual=4000) == history.forecast(never, horizon=2000)
    assert history.forecast(usual, horizon=4000).probability > 0.9


def test_a_setting_that_never_flips_does_not_vouch_for_an_overdue_run_of_another(history):
    overdue = replace(so_far(study(2, seeds=[100], rates=(0.0,))[0], 1950)[0], settings={"train.lr": 1.0})
    overdue = replace(overdue, curves=overdue.curves.of([each for each in overdue.curves.measures if "acc" in each[0]]))
    assert "like it in the history went on to step 1,950" in history.forecast(overdue).note


def test_a_loss_that_turns_to_nan_is_unlike_the_history(history, new):
    run = so_far(new[0])[0]
    lost = np.outer(run.curves.steps > 100, ["loss" in each.metric for each in run.curves.measures])
    made = history.forecast(replace(run, curves=replace(run.curves, values=np.where(lost, np.nan, run.curves.values))))
    assert made.reason is NoForecast.UNLIKE_CURVES and "no number after step 100" in made.note


def test_the_runs_that_stopped_first_are_no_history_while_the_slow_ones_go_on(past, new):
    run, stopped = so_far(new[0])[0], [replace(each, planned_steps=2000) for each in past.runs]
    assert History(replace(past, under_way=30)).forecast(run).reason is None
    assert History(replace(past, runs=stopped, under_way=2)).forecast(run).reason is None
    quick = replace(past, runs=stopped, under_way=30)
    assert "the quick ones" in History(quick).forecast(run).note
    assert Gains(quick).findings[0].remedy == "Let the runs that are under way finish."


def test_a_new_setting_between_many_known_ones_is_forecast():
    history = History(study(0, seeds=5, rates=(0.7, 0.8, 0.9, 1.1, 1.4, 2.0), correlation=0, outputs=0)[0])
    early, late = (so_far(study(1, seeds=[100], rates=(rate,), correlation=0)[0], 100)[0] for rate in (1.7, 0.75))
    assert 450 < history.forecast(early).median < 800 < 1050 < history.forecast(late).median < 1700


def test_a_history_with_parts_answers_from_the_part_that_is_like_the_run(new):
    fast = study(0, seeds=30, rates=(2.0,))[0]
    history = History(replace(fast, parts={"slow": study(0, seeds=30)[0]}))
    run = so_far(new[0])[0]
    assert history.forecast(run).median == pytest.approx(new[1][run.id], rel=0.2)
