"""Stages in the study file, and the first stage that runs share."""

import pandas as pd
import pytest

from reachlens import studies
from reachlens.models.training.objective import Objective
from reachlens.studies.planning.plan import plan
from reachlens.studies.running.stacking import training_jobs
from reachlens.studies.store.folder import Folder
from reachlens.studies.store.manifest import write_plan

STUDY = {
    "seeds": 2,
    "controls": [],
    "probes": ["subtasks"],
    "primary": [],
    "task": {"name": "fixed", "n_a": 10, "n_b": 10, "modulus": 3},
    "model": {"d_model": 8, "n_layers": 1},
    "train": {"steps": 10, "batch_size": 16, "checkpoints": 3, "keep": 2, "mix": ["context=0"]}
    | {"stage2": {"steps": 4, "mix": "context=1", "checkpoints": [1]}},
    "sweep": {"train.stage2.retention": ["none", "replay"]},
}


def train(path, monkeypatch, **overrides):
    """In this process. It gives the results, and the steps that each run was trained at."""
    steps, gradients = [], Objective.gradients
    monkeypatch.setattr(
        Objective, "gradients", lambda *given: steps.extend([given[3]] * len(given[1])) or gradients(*given)
    )
    planned, folder = plan(STUDY, overrides), Folder(path)
    with folder.exclusively():
        write_plan(folder, planned)
        for job in training_jobs(folder, planned.runs, 1, None):
            job()
    monkeypatch.setattr(Objective, "gradients", gradients)
    return studies.load(path), sorted(steps)


def test_runs_that_share_a_first_stage_train_it_once_and_end_as_if_alone(tmp_path, monkeypatch):
    shared, steps = train(tmp_path / "shared", monkeypatch)
    assert steps == sorted(2 * list(range(10)) + 4 * list(range(10, 14)))
    assert sorted(set(shared.measurements.step)) == [0, 2, 10, 11, 14] and shared.runs[0].steps == [0, 10, 14]
    alone = train(tmp_path / "alone", monkeypatch, **{"sweep.train.stage2.retention": ["replay"]})[0]
    theirs = shared.measurements[shared.measurements["train.stage2.retention"] == "replay"]
    pd.testing.assert_series_equal(theirs.value, alone.measurements.value, check_exact=True, check_index=False)

    more = {"sweep.train.stage2.retention": ["none", "replay", "echo-bank"], "train.bank_size": 1024}
    assert train(tmp_path / "shared", monkeypatch, **more)[1] == sorted(2 * list(range(10, 14)))


def test_first_stages_that_differ_are_not_shared():
    def n_first_stages(key, values):
        return len({run.first_stage for run in plan(STUDY, {"seeds": 1, f"sweep.{key}": values}).runs})

    assert [n_first_stages(f"train.{key}", [0.1, 0.2]) for key in ("stage2.lr", "echo_weight", "lr")] == [1, 1, 2]
    assert n_first_stages("task.density", [0.5, 1.0]) == n_first_stages("model.d_model", [4, 8]) == 2


def test_a_later_stage_inherits_the_first_and_the_resolved_study_says_the_same():
    planned = plan(STUDY, {"train.lr": 0.5, "train.steps": 7, "train.stage3": {"mix": "all", "lr": 0.25}})
    stages = planned.runs[0].spec.training().stages
    assert [(stage.steps, stage.lr, stage.mix) for stage in stages] == [
        *((7, 0.5, ["context=0"]), (7, 0.5, ["context=1"]), (7, 0.25, ["all"]))
    ]
    assert [run.spec for run in plan(planned.study).runs] == [run.spec for run in planned.runs]


def test_the_transformer_takes_the_domain_as_a_token():
    spec = plan("continual", {"model.name": "transformer", "primary": []}).runs[0].spec
    assert spec.task["keys"] is False and spec.architecture().untuned_because is None


@pytest.mark.parametrize(
    ("study", "overrides", "message"),
    [
        (STUDY, {"train.stage2.mix": ["contxt=1"]}, r"train\.stage2\.mix: .*did you mean context"),
        (STUDY, {"train.stage2.mix": ["context=7"]}, r"train\.stage2\.mix: 'context=7' has no training example"),
        (STUDY, {"train.stage2.mix": ["context=0"]}, r"train\.stage2\.retention: there is nothing to retain"),
        (
            STUDY,
            {"train.stage2.frozen": "atn"},
            r"train\.stage2\.frozen: the model has no part 'atn'; did you mean attn",
        ),
        (STUDY, {"train.frozen": "all"}, r"train\.frozen: it leaves nothing to train"),
        (STUDY, {"train.stage2.device": "cpu"}, r"train\.stage2\.device: unknown key"),
        (STUDY, {"train.stage4.steps": 3}, r"train\.stage3: missing"),
        (STUDY, {"train.stage1.steps": 3}, r"train\.stage1\.steps: no later stage"),
        (STUDY, {"train.stage2.checkpoints": [5]}, r"step 5 is past train\.stage2\.steps = 4"),
        (STUDY, {"train.full_batch": True}, r"train\.full_batch: it is for one stage on the whole task"),
        ("continual", {"train.mix": ["add/0"]}, r"train\.mix: 'add/0' is no subtask; write one of ADD"),
        ("continual", {"probe.subtasks.names": ["ADD/2"]}, r"probe\.subtasks\.names: 'ADD/2' is no subtask"),
        ("continual", {"train.precision": "bfloat16"}, r"train\.precision: the model phase has no such path"),
    ],
)
def test_a_stage_that_does_not_fit_is_refused_before_training(study, overrides, message):
    with pytest.raises(studies.InputError, match=message):
        plan(study, overrides)


def test_after_the_whole_task_the_old_subtasks_are_those_that_a_stage_leaves_out(tmp_path, monkeypatch):
    results = train(tmp_path, monkeypatch, **{"seeds": 1, "train.mix": "all"})[0]
    assert [run.stages[1].old for run in results._evidence().main] == [["context=0"]] * 2
    with pytest.raises(studies.InputError, match=r"stage2\.retention: there is nothing to retain"):
        plan(STUDY, {"train.stage2.mix": "all"})


def test_a_later_stage_has_one_id_however_it_is_written():
    plain = plan(STUDY, {"sweep": {}, "seeds": 1}).runs[0].spec.id
    explicit = plan(STUDY, {"seeds": 1, "train.stage2.mix": ["context=1"], "train.stage2.batch_size": 16}).runs
    assert [run.spec.id == plain for run in explicit] == [True, False]


def test_setting_a_stage_that_some_parts_have_adds_it_to_no_other():
    runs = plan("phase-keys", {"seeds": 1, "train.stage2.steps": 7}).runs
    assert sorted([stage.steps for stage in run.spec.training().stages[1:]] for run in runs) == [[]] * 5 + [[7]] * 3


@pytest.mark.parametrize(("key", "value"), [("train.stage2.echo_weight", 1.0), ("train.retention", "echo")])
def test_a_stage_option_without_effect_is_noted(key, value):
    assert [note.split()[0] for note in plan(STUDY, {key: value}).notes] == [key]


def test_three_stages_keep_their_conditions_apart(tmp_path, monkeypatch):
    results = train(tmp_path, monkeypatch, **{"seeds": 1, "train.stage3.steps": 2})[0]
    kept = [each["id"] for each in results.findings if each["id"].startswith("kept/")]
    assert len(kept) == len(set(kept)) == 4


def test_a_stack_is_tried_at_every_stages_batch_size(tmp_path, monkeypatch):
    tried = set()
    monkeypatch.setattr(
        "reachlens.studies.running.lockstep.stacks_exactly", lambda runs, stage, _: not tried.add(stage.batch_size)
    )
    train(tmp_path, monkeypatch, **{"train.stage2.batch_size": 50})
    assert tried == {16, 50}
