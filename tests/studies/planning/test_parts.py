"""Studies of several experiments, and the ladder, which is one."""

import shutil
import tomllib

import pytest
import tomli_w

from reachlens import studies
from reachlens.studies import InputError
from reachlens.studies.loading.evidence import evidence
from reachlens.studies.loading.stored import StoredStudy
from reachlens.studies.planning.plan import plan
from reachlens.studies.store.folder import Folder

pytestmark = pytest.mark.usefixtures("in_process")

MAIN = {
    "seeds": 1,
    "controls": [],
    "task": {"name": "fixed", "n_a": 8, "n_b": 8, "modulus": 3},
    "model": {"d_model": 8},
    "train": {"steps": 4, "checkpoints": 3},
    "sweep": {"task.density": [0.5, 1.0]},
}


def specs(parts, overrides=None):
    return {run.point.get("part"): run.spec for run in plan(MAIN | {"part": parts}, overrides).runs}


def test_a_part_inherits_all_but_the_sweep_and_a_table_that_it_names_anew():
    found = specs({"deep": {"model": {"n_layers": 3}}, "other": {"task": {"name": "modulated"}, "train": {"lr": 0.1}}})
    assert (found["deep"].model["d_model"], found["deep"].model["n_layers"], found["deep"].task["n_a"]) == (8, 3, 8)
    assert (found["other"].task["n_a"], found["other"].train["steps"], found["other"].train["lr"]) == (64, 4, 0.1)


def test_setting_a_training_key_reaches_every_part_and_a_parts_key_only_that():
    found = specs({"long": {"train": {"steps": 99}, "task": {"n_a": 9}}}, {"train.steps": 7, "part.long.task.n_b": 9})
    assert [(spec.train["steps"], spec.task["n_b"]) for spec in found.values()] == [(7, 8), (7, 9)]


def test_a_run_that_two_experiments_ask_for_is_trained_once_and_serves_both(tmp_path, no_figures):
    again = {"probes": ["support"], "sweep": {"task.density": [1.0, 0.7]}}
    for _ in range(2):
        results = studies.run(MAIN | {"part": {"again": again}}, tmp_path, jobs=2, quiet=True)
    assert [run.point for run in results.runs][2:] == [{"part": "again", "task.density": 0.7}]
    assert [len(run.probes) for run in results.runs] == [2, 3, 2]
    assert sum(finding["id"].startswith("again/support/") for finding in results.findings) == 2


def test_a_part_has_its_own_seeds_and_forecasts_and_neither_moves_an_id(tmp_path, no_figures):
    other = {"task": MAIN["task"] | {"n_a": 9}, "seeds": [7, 8]}
    study = MAIN | {"sweep": {}, "part": {"deep": {"model": {"n_layers": 3}}, "other": other}}
    asked = {"forecast.landmarks": [2, 1], "part.deep.forecast.horizon": 3}
    assert "forecast" not in tomli_w.dumps(plan(study).study)
    assert plan(study).runs == plan(study, asked).runs
    results = studies.run(study, tmp_path, overrides=asked, quiet=True)
    assert [run.seed for run in results.runs] == [0, 0, 7, 8]
    found = [each.forecast for each in evidence(StoredStudy(Folder(tmp_path))).experiments]
    assert found == [{"landmarks": [1, 2]}, {"landmarks": [1, 2], "horizon": 3}, {}]
    assert plan(tmp_path / "study.toml").study == plan(study, asked).study


@pytest.mark.parametrize("name", ["ladder", "hard-holdouts"])
def test_the_resolved_study_plans_the_same_runs(name):
    planned = plan(name, {"seeds": 1})
    again = plan(tomllib.loads(tomli_w.dumps(planned.study)))
    assert (again.runs, again.study) == (planned.runs, planned.study)


@pytest.mark.parametrize(
    ("parts", "overrides", "message"),
    [
        ({"p": {"primary": []}}, {}, "part.p.primary: not a key that a part can set"),
        ({"p": {"seeds": 2}}, {"seeds": "auto"}, 'part.p.seeds: "auto" gives every part'),
        ({"p": {"forecast": {"landmarks": [0]}}}, {}, r"part.p.forecast.landmarks: got \[0\]"),
        ({}, {"forecast.landmarks": [9], "forecast.horizon": 9}, "step 9 is not before forecast.horizon"),
        ({}, {"forecast.loss_step": 1}, "task fixed has no step 1; remove the key"),
        ({}, {"forecast.horizn": 1}, "did you mean horizon"),
        ({}, {"forecast": 3, "forecast.horizon": 1}, "forecast is no table"),
        ({"p": {"task": {"density": 2}}}, {}, "part.p.task.density: got 2"),
        ({"Big": {}}, {}, "part.Big.name: .* lower-case"),
        ({"p": 3}, {}, r"write \[part.NAME\]"),
        ({"deep": {}}, {"part.depe.train.steps": 3}, "did you mean deep"),
        ({"p": {"task": {"name": "proof"}, "model": {"name": "mlp"}}}, {}, "nothing to learn"),
        ({"p": {"model": {"name": "none"}}}, {}, "reachability needs a model"),
        ({"p": {"task": {"name": "proof", "grid": 4}}}, {"task.grid": 8}, "write part.p.task.grid"),
        ({"p": {"task": {"name": "proof", "grid": 4}}}, {"task.grit": 8}, "task.grit: unknown key"),
        ({}, {"train.steps": 0}, "train.steps: got 0"),
    ],
)
def test_a_fault_is_named_with_its_part(parts, overrides, message):
    with pytest.raises(InputError, match=message):
        specs(parts, overrides)


def test_an_option_that_acts_at_no_point_of_an_experiment_is_noted():
    def notes(sweep, **more):
        return plan(MAIN | {"sweep": sweep} | more).notes

    ignored = 'task.degree has no effect, because task.operator is not "polynomial".'
    assert notes({"task.degree": [2, 3]}) == [ignored]
    assert notes({}, part={"p": {"task": {"degree": 3}}}) == [f"In part p, {ignored}"]
    assert notes({"model.d_mlp": [4, 8]}, model={"attn_only": True})[0].startswith("model.d_mlp has no effect")
    assert notes({"task.degree": [3], "task.operator": ["product", "polynomial"]}) == notes({}) == []


def test_a_folder_takes_more_parts_and_refuses_changed_or_dropped_ones(tmp_path, no_figures, snapshot):
    proof = {"task": {"name": "proof", "queries": 50}, "model": {"name": "none"}}
    studies.run(MAIN | {"part": {"proof": proof}}, tmp_path, jobs=2, quiet=True)
    before = snapshot(tmp_path / "runs")
    for parts, message in (
        ({}, "holds this part"),
        ({"proof": proof | {"task": {"name": "proof"}}}, "part.proof.task.queries"),
    ):
        with pytest.raises(InputError, match=message):
            studies.run(MAIN | {"part": parts}, tmp_path, quiet=True)
    more = {"proof": proof, "wide": {"model": {"d_model": 12}, "probes": ["support"]}}
    results = studies.run(MAIN | {"part": more}, tmp_path, jobs=2, quiet=True)
    assert before.items() <= snapshot(tmp_path / "runs").items()
    assert [sorted(run.probes) for run in results.runs[1:]] == [
        ["behaviour", "reachability"],
        ["proof"],
        ["behaviour", "support"],
    ]
    assert "wide/support/fixed" in {finding["id"] for finding in results.findings}
    probed = studies.probe(tmp_path, "rounds", jobs=2, quiet=True)
    assert ["rounds" in run.probes for run in probed.runs] == [True, True, False, True]


def test_the_proof_check_needs_no_model_and_opens_its_own_report(tmp_path, no_figures):
    results = studies.run({"seeds": 1, "task": {"name": "proof", "queries": 99}}, tmp_path, jobs=2, quiet=True)
    assert set(results.measurements.probe) == {"proof"}
    verdicts = [(finding["id"], finding["verdict"]) for finding in results.findings]
    assert verdicts == [("proof/bound", "supported"), ("reference/proof", "supported")]


def test_the_ladder_has_every_rung_beside_its_labelled_reference(small, tmp_path):
    results = studies.load(shutil.copytree(small("ladder").path, tmp_path / "moved"))
    proof = results.measurements.query("probe == 'proof' and metric == 'solved' and control == 'none'")
    assert proof.groupby("task.grid").value.mean().round(1).to_dict() == {3: 0.1, 16: 1.0}
    assert set(proof["task.name"]) == set(proof.part) == {"proof"}
    verdicts = {finding["id"]: finding["verdict"] for finding in results.findings}
    assert (verdicts["routing/audit/composition"], verdicts["audit/composition"]) == ("refuted", "supported")
    text = (results.path / "report.md").read_text(encoding="utf-8")
    assert "so that is not composition" in text
    assert "| held-out accuracy | reference |" in text
    assert all(figure in text for figure in ("| 0.446 |", "| 0.126 |", "| 0.246 |"))
