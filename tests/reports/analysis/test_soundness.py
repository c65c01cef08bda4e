"""Checkpoints that were mixed up, or that number the classes otherwise, are pointed out wherever a user looks."""

import json
from dataclasses import replace
from functools import partial
from itertools import product

import pytest
import torch
from planted import STEPS, STUDY, Planted, planted, task_of
from sklearn.metrics import confusion_matrix

from reachlens import models, studies, tasks
from reachlens.probes.behaviour import usual_answers
from reachlens.reports.analysis.behaviour.soundness import checked

pytestmark = [pytest.mark.usefixtures("no_figures"), pytest.mark.filterwarnings("ignore::UserWarning")]
ORDER = "precedence/retrieval_margin@embedding"


def by_id(results):
    return {each["id"]: each for each in results.findings}


def warned(results):
    return [each["id"] for each in results.findings if each.get("warning")]


def on_one_split(seeds=range(3)):
    return {seed: planted(seed, task=task_of(7)) for seed in seeds}


@pytest.fixture
def analyse(tmp_path):
    def run(checkpoints, study=STUDY, **options):
        return studies.analyse(study, checkpoints, tmp_path / "out", **{"task_seed": 7, "quiet": True} | options)

    return run


def test_sound_runs_get_no_warning_though_they_start_from_one_model_and_rest_for_a_step(analyse):
    runs = on_one_split()
    results = analyse({seed: run | dict.fromkeys((0, 10), runs[0][0]) for seed, run in runs.items()})
    assert warned(results) == []
    assert by_id(results)[ORDER]["verdict"] == "precedes"
    assert "Warning" not in results.report_path.read_text()


@pytest.mark.parametrize("stored", ["with the weights' hashes", "without"])
def test_seeds_that_share_their_later_checkpoints_count_once(analyse, stored, monkeypatch):
    if stored == "without":  # as in a folder of the first release, or of a watched loop
        monkeypatch.setattr("reachlens.studies.loading.evidence.checked", checked_without_hashes)
    runs = on_one_split()
    results = analyse({seed: runs[0] | {0: run[0]} for seed, run in runs.items()})
    order, warning = by_id(results)[ORDER], by_id(results)["check/shared-checkpoints"]
    assert (order["verdict"], order["seeds"]) == ("inconclusive", 1)
    assert warning["runs"] == [run.id for run in results.runs[1:]]
    assert "At 10 of its 11 checkpoints, from step 10 to step 100, seed 1 has a model that seed 0" in warning["summary"]


def checked_without_hashes(evidence):
    return checked(replace(evidence, runs=[replace(run, weights={}) for run in evidence.runs]))


@pytest.mark.parametrize(
    ("taken", "n_seeds"),
    [({10: 10}, 3), ({step: step for step in STEPS[:8]}, 2), ({50: 50}, 2), ({90: 100}, 2)],
    ids=["a branch before the flip", "a branch after it", "one overwritten file", "another step's model"],
)
def test_only_a_branch_before_the_flip_counts_as_a_seed(analyse, taken, n_seeds):
    runs = on_one_split()
    runs[2] |= {step: runs[0][source] for step, source in taken.items()}
    results = analyse(runs)
    assert (warned(results), by_id(results)[ORDER]["seeds"]) == (["check/shared-checkpoints"], n_seeds)


def test_a_control_that_is_its_main_run_is_pointed_out_and_still_counts(analyse):
    runs = on_one_split()
    results = analyse(runs, controls={"no decay": {0: runs[0] | {0: planted(5, task=task_of(7))[0]}}})
    assert "seed 0 (no decay) has a model that seed 0 has too" in by_id(results)["check/shared-checkpoints"]["summary"]
    assert by_id(results)[ORDER]["verdict"] == "void"


@pytest.mark.parametrize(
    ("taken", "words"),
    [
        (dict.fromkeys(STEPS[1:], 100), "at 10 of the 11 checkpoints of seed 0, from step 10 to step 100"),
        ({30: 100}, "at 2 of the 11 checkpoints of seed 0, from step 30 to step 100"),
        ({step: step // 20 * 20 for step in STEPS}, "has only 6 different models"),
    ],
)
def test_one_model_at_many_steps_is_pointed_out(analyse, taken, words):
    (run,) = on_one_split([0]).values()
    results = analyse({0: run | {step: run[source] for step, source in taken.items()}})
    assert words in by_id(results)["check/repeated-checkpoints"]["summary"]
    assert checked_without_hashes(results._evidence()).warnings[0].summary == results.findings[-1]["summary"]


def test_a_model_of_other_labels_is_pointed_out_and_one_that_has_not_learnt_is_not(analyse):
    def guessing(step, scale):
        model = Planted(task_of(7), False, False, step)
        model.logits = scale * torch.randn(model.logits.shape, generator=torch.Generator().manual_seed(0))
        return model

    for scale in (0.1, 5):  # the second starts out sure of itself
        assert warned(analyse({0: {step: partial(guessing, step, scale) for step in (0, 10)}})) == []
    results = analyse({0: planted(1, task=tasks.random_labels(task_of(7))) | {0: partial(guessing, 0, 0.1)}})
    assert warned(results) == ["check/fit"]
    assert "other tokens, labels or another seed" in results.report_path.read_text()


@pytest.fixture
def table(tmp_path):
    rows = [
        f"{a},{b},{int(a > b)},{'test' if (a + 2 * b) % 5 == 0 else 'train'}" for a, b in product(range(9), repeat=2)
    ]
    (tmp_path / "t.csv").write_text("\n".join(["x,y,label,split", *rows]))
    return {"name": "table", "path": str(tmp_path / "t.csv")}


def test_a_perfect_model_with_the_classes_in_its_own_order_cannot_be_missed(analyse, table, cli):
    as_written = tasks.create("table", path=table["path"], classes=[0, 1])
    assert tasks.create("table", path=table["path"]).classes == ("1", "0")  # as in every stored folder
    assert "the logits stand for '1', '0'" in cli("audit", table["path"]).stdout
    run, study = {0: planted(0, 999, task=as_written)}, {"task": table, "probes": []}
    with pytest.warns(UserWarning, match="in another order than the task's classes") as caught:
        results = analyse(run, study)
    assert caught[0].filename == __file__
    found = by_id(results)
    assert warned(results) == found["generalises"]["warnings"] == ["check/class-order"]
    summary = found["check/class-order"]["summary"]
    assert "Its training accuracy is 0.000, and would be 1.000" in summary
    assert cli("report", results.path).stdout.startswith(f"warning: {summary}")
    assert (results.path / "report.md").read_text().split("\n\n")[2].startswith("> **Warning: The model's logits")
    assert results.report_path.read_text().partition("</h1>")[2].strip().startswith('<p class="warning"')

    order = json.loads(summary.partition("task.classes = ")[2].partition(", and measure")[0])
    mended = analyse(run, study | {"task": table | {"classes": order}})
    assert (warned(mended), by_id(mended)["generalises"]["accuracy"]) == ([], 1)


def test_two_classes_of_five_that_change_places_are_named(analyse):
    def swapped(make):
        model = make()
        model.logits = model.logits[..., [0, 3, 2, 1, 4]]
        return model

    results = analyse({0: {step: partial(swapped, make) for step, make in on_one_split([0])[0].items()}})
    assert warned(results) == ["check/class-order"]
    assert "logit 3 for “1” (the task's 1) and logit 1 for “3”" in results.findings[-1]["summary"]
    assert by_id(results)[ORDER]["summary"].endswith("See the warning check/class-order.")


def test_usual_answers_are_the_peaks_of_the_confusion_matrix():
    generator = torch.Generator().manual_seed(0)
    logits, labels = torch.randn(500, 7, generator=generator), torch.randint(6, (500,), generator=generator)
    matrix = torch.from_numpy(confusion_matrix(labels, logits.argmax(1)))
    usual, *counts = usual_answers(logits, labels).long().T
    assert torch.equal(torch.stack(counts), torch.stack([matrix.amax(1), matrix.diagonal(), matrix.sum(1)]))
    assert torch.equal(matrix[range(7), usual], matrix.amax(1))


def test_without_step_0_nothing_stands_in_for_the_untrained_model(analyse):
    results = analyse({seed: {step: run[step] for step in STEPS[1:]} for seed, run in on_one_split().items()})
    found = by_id(results)
    assert warned(results) == ["check/untrained"]
    assert "The untrained control is missing: seed 0 has no step 0" in results.report_path.read_text()
    assert (found[ORDER]["verdict"], "control/untrained" in found) == ("precedes", False)
    assert found["rival/retrieval_margin@embedding"]["reason"] == "no untrained model"
    assert found["onset/retrieval_margin@embedding"]["reason"] == "no untrained model"
    assert results.runs[0].steps[0] == 10

    late = analyse({0: {step: partial(Planted, task_of(7), True, True, step) for step in (30, 40, 50)}})
    assert "because the first checkpoint, at step 30, already passes the bar" in by_id(late)[ORDER]["summary"]


STEERING = {"doses": [0, 1], "ranks": [1], "subspace_steps": 1, "variables": "context", "pairs": 16}


@pytest.mark.parametrize(
    ("section", "probe", "options"),
    [(STUDY["task"], "steering", STEERING), ({"name": "hierarchy", "P": 99}, "ancestors", {"sentences": 64})],
)
def test_without_step_0_no_claim_beats_every_control(analyse, section, probe, options):
    task = tasks.create(section["name"], 7, **{key: section[key] for key in section.keys() - {"name"}})
    run = {step: partial(models.create, "transformer", task, step, d_model=8, n_layers=1) for step in (5, 9)}
    results = analyse({0: run}, {"task": section, "probes": [probe], "probe": {probe: options}})
    assert "no untrained model" in {each.get("reason") for each in results.findings if each["id"].startswith(probe)}
    assert {each.get("controls", {}).get("untrained") for each in results.findings} == {None}
