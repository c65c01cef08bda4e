"""Forecasts inside a user's loop, from a history of watched runs."""

from types import SimpleNamespace

import pytest
import torch
from torch import nn

from reachlens import studies, tasks
from reachlens.reports.analysis.forecasting.history import FlipForecast
from reachlens.studies.loading.forecasts import Finished

X = torch.randn(64, 2, generator=torch.Generator().manual_seed(0))
X = torch.cat([X, -X]).view(2, 64, 2).transpose(0, 1).flatten(0, 1)
Y = (X[:, 0] > 0).long()
TASK = tasks.from_tensors((X[:64], Y[:64]), (X[64:], Y[64:]))
KEYS = [f"forecast/{name}" for name in ("probability", "median", "low", "high")]


def model_of(seed, width=4):
    """It starts sure of one class, and flips once it has unlearnt that: the surer, the later."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(2, width), nn.Tanh(), nn.Linear(width, 2))
    with torch.no_grad():
        model[2].bias[0] = 8 + 8 * (seed * 0.618 % 1)
    return model


def loop(out, seed, steps=range(64), model=None, stop=False, **options):
    model, seen = model or model_of(seed), {}
    optimiser = torch.optim.SGD([{"params": model[0].parameters()}, {"params": [model[2].bias]}], 0.4)
    watcher = studies.watch(model, TASK, out, seed=seed, every=8, **options)
    for step in steps:
        if numbers := watcher.step(step):
            seen[step] = numbers
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(X[:64]), Y[:64]).backward()
        optimiser.step()
    watcher.abandon() if stop else watcher.close()
    return model, seen


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    out = tmp_path_factory.mktemp("history")
    for seed in range(21):
        loop(out, seed)
    return out


def test_the_numbers_have_a_forecast_until_the_flip_and_training_is_unchanged(history, tmp_path, capsys):
    logged = []
    model, seen = loop(tmp_path / "a", 101, history=history, log=logged.append)
    state = torch.get_rng_state()
    plain, _ = loop(tmp_path / "b", 101)
    assert all(map(torch.equal, model.parameters(), plain.parameters())) and state.equal(torch.get_rng_state())
    assert capsys.readouterr().err == ""
    flip = min(step for step, numbers in seen.items() if numbers["heldout_accuracy"] > 0.75)
    assert [step for step, numbers in seen.items() if set(KEYS) <= set(numbers)] == list(range(0, flip, 8))
    assert flip - 8 < seen[8]["forecast/median"] < flip and seen[8]["forecast/probability"] > 0.9
    assert logged[1] == seen[8]
    assert studies.forecast(tmp_path / "a", history).empty

    # A stopped run has the same forecast from its folder, and again when it goes on.
    model, _ = loop(tmp_path / "c", 101, range(16), stop=True)
    (row,) = studies.forecast(tmp_path / "c", history).to_dict("records")
    assert [row[key.partition("/")[2]] for key in KEYS] == pytest.approx([seen[8][key] for key in KEYS])
    _, resumed = loop(tmp_path / "c", 101, range(16, 17), model, history=history)
    assert resumed[16] == pytest.approx(seen[16])


def test_tensorboard_and_the_callbacks_are_given_it(history, out, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    model, logged, state = model_of(101), [], SimpleNamespace(is_world_process_zero=True, global_step=0)
    callback = studies.trainer_callback(TASK, out, history=history, tensorboard=tmp_path / "board", log=logged.append)
    callback.on_train_begin(SimpleNamespace(seed=101), state, None, model=model)
    callback.on_step_begin(None, state, None)
    callback.on_train_end(None, state, None, model=model)
    (shown,) = EventAccumulator(str(tmp_path / "board" / "seed-101")).Reload().Scalars("forecast/median")
    assert shown.value == pytest.approx(logged[0]["forecast/median"])
    with pytest.raises(studies.InputError, match="no reachlens study"):
        studies.trainer_callback(TASK, out, history=tmp_path / "nowhere")


def test_a_loop_that_is_measured_often_is_not_forecast_as_often(history, out, monkeypatch):
    asked = []
    monkeypatch.setattr(Finished, "forecast", lambda _, run: asked.append(run) or FlipForecast("", 0, run.step, 1, 0.5))
    with studies.watch(model_of(0), TASK, out, every=1, probes=[], history=history) as watcher:
        assert all(watcher.step(step)["forecast/probability"] == 0.5 for step in range(200, 206))
    assert [list(run.curves.steps) for run in asked] == [[200], [200, 201, 202, 203, 204]]


def test_another_model_is_told_once_that_it_has_no_forecast(history, out, capsys):
    _, seen = loop(out, 101, range(17), model_of(101, width=6), history=history)
    assert len(seen) == 3 and not any(key in numbers for key in KEYS for numbers in seen.values())
    assert capsys.readouterr().err.count("its model.n_weights is 32, not 22") == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [({"history": "nowhere"}, "no reachlens study"), ({"history": 3}, "history: got"), ({"horizon": 3}, "a history")],
)
def test_a_bad_history_is_refused_before_anything_is_written(out, options, message):
    with pytest.raises(studies.InputError, match=message):
        studies.watch(model_of(0), TASK, out, **options)
    assert not out.exists()
