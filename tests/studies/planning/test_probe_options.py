"""Choosing a probe's checkpoints and options, the transplant, and steps that follow the training set's size."""

import shutil

import numpy as np
import pandas as pd
import pytest
import torch

from reachlens import probes, studies
from reachlens.core.records.rows import Row, rows_frame
from reachlens.models.training.schedule import TrainOptions
from reachlens.studies import InputError
from reachlens.studies.planning.plan import plan

pytestmark = pytest.mark.usefixtures("no_figures", "in_process")

STUDY = {
    "seeds": 1,
    "probes": [],
    "task": {"name": "fixed", "n_a": 25, "n_b": 25, "modulus": 5},
    "model": {"d_model": 16},
    "train": {"steps": 200, "batch_size": 128, "lr": 0.01, "checkpoints": [20, 50], "keep": [100, 150]},
}
PATCHING = {"probes": ["patching"], "probe.patching.pairs": 16}


def run(out, overrides=None):
    return studies.run(STUDY, out, overrides=overrides, jobs=2, quiet=True)


def steps(results, probe, regime="main"):
    return sorted(set(results.measurements.query("probe == @probe and regime == @regime").step))


@pytest.mark.parametrize(
    ("choice", "expected"),
    [("stored", [0, 100, 150, 200]), ("all", [0, 20, 50, 100, 150, 200]), (2, [0, 200]), ([50], [0, 50, 200])],
)
def test_the_study_file_chooses_a_probes_checkpoints(choice, expected):
    planned = plan(STUDY, PATCHING | {"probe.patching.checkpoints": choice})
    assert [each.probes[1].steps(each.spec) for each in planned.runs] == [expected, []]


def test_a_costly_probe_joins_without_training_and_equals_the_one_measured_in_training(tmp_path, snapshot):
    def checkpoints():
        return {path: state for path, state in snapshot(tmp_path / "later").items() if "checkpoints" in path.parts}

    run(tmp_path / "later")
    before, both = checkpoints(), run(tmp_path / "together", PATCHING)
    later = run(tmp_path / "later", PATCHING)
    assert checkpoints() == before
    pd.testing.assert_frame_equal(later.measurements, both.measurements)
    assert (steps(later, "patching"), steps(later, "patching", "random-labels")) == ([0, 100, 150, 200], [])
    assert (later.measurements.direction.dtype, later.measurements["head"].dtype) == ("category", "Int64")

    alone = probes.measure("patching", later.runs[0].model(), later.runs[0].task, pairs=16)
    stored = later.measurements.query("probe == 'patching' and step == 200")
    assert alone.value.tolist() == pytest.approx(stored.value.tolist(), abs=1e-5, nan_ok=True)
    assert studies.run(later.path / "study.toml", later.path, quiet=True).study == later.study
    with pytest.raises(InputError, match=r"probe\.patching\.pairs: .* holds a study with 16"):
        run(later.path, PATCHING | {"probe.patching.pairs": 32})


def test_a_probes_checkpoints_may_grow_and_not_shrink(tmp_path):
    assert steps(run(tmp_path, PATCHING | {"probe.patching.checkpoints": 2}), "patching") == [0, 200]
    assert steps(run(tmp_path, PATCHING), "patching") == [0, 100, 150, 200]
    with pytest.raises(InputError, match="holds checkpoints or runs that these options leave out"):
        run(tmp_path, PATCHING | {"probe.patching.checkpoints": [100]})


def test_options_in_the_study_replace_what_the_probe_command_measured(tmp_path):
    shallow = {"model.n_layers": 1, "task.n_a": 10, "task.n_b": 10}
    run(tmp_path, shallow)
    added = studies.probe(tmp_path, ["patching", "erasure", "directions"], quiet=True)
    assert [steps(added, name) for name in ("patching", "erasure", "directions")] == [[0, 100, 150, 200]] * 3
    options = {"probes": ["patching"], "probe.patching": {"variables": "b", "checkpoints": [20]}}
    chosen = run(tmp_path, shallow | options)
    assert set(chosen.measurements.query("probe == 'patching'").variable) == {"b"}
    assert (steps(chosen, "patching"), steps(chosen, "erasure")) == ([0, 20, 200], [0, 100, 150, 200])


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"probe.patching.sites": "blocks.2.hook_resid_pre"}, r"probe\.patching\.sites: .*blocks\.1\.hook_resid_post"),
        ({"probe.patching.checkpoints": [21]}, "step 21 is not a checkpoint"),
        ({"probe.patching.checkpoint": 2}, "did you mean checkpoints"),
        ({"probe.patchin.pairs": 2}, "did you mean patching"),
        ({"probe.patching": 3}, r"use a table: \[probe\.NAME\]"),
        ({"probe": ["patching"]}, "did you mean probes"),
        ({"probe.steering.ranks": [0]}, r"probe\.steering\.ranks"),
        ({"probe.behaviour.checkpoints": 2}, "it has no options"),
        ({"task": {"name": "hierarchy"}}, "patching needs pairs of examples .* use the probe `ancestors`"),
        ({"task": {"name": "hierarchy"}, "probes": [], "controls": "transplant"}, "a transplant needs"),
    ],
)
def test_bad_options_are_refused_before_training(overrides, message):
    with pytest.raises(InputError, match=message):
        plan(STUDY, PATCHING | overrides)


def test_options_for_a_probe_that_is_not_listed_get_a_note():
    assert "does not list steering" in plan(STUDY, {"probe.steering.ranks": [1]}).notes[0]


def test_default_probes_and_signals_follow_the_task():
    study = plan({"task": {"name": "hierarchy", "P": 99}}).study
    assert (study["probes"], study["primary"]) == (["ancestors", "invariance"], [])


def test_a_model_option_goes_to_the_swept_models_that_have_it():
    study = {"seeds": 1, "task": {"name": "hierarchy", "P": 99}, "model": {"d_model": 8, "channels": 4}}
    planned = plan(study | {"sweep": {"model.name": ["transformer", "attention-only", "cnn"]}})
    sections = [each.spec.model for each in planned.runs[:3]]
    assert [(each.get("d_model"), each.get("attn_only"), each.get("channels")) for each in sections] == [
        (8, False, None),
        (8, True, None),
        (None, None, 4),
    ]
    assert [each.spec for each in plan(planned.study).runs] == [each.spec for each in planned.runs]
    with pytest.raises(InputError, match=r"model\.channels: unknown key"):
        plan(study)


@pytest.mark.parametrize("study", ["ancestors", "hierarchy"])
def test_setting_a_name_drops_the_files_options_for_the_old_one(study):
    small = {"seeds": 1, "task.P": 99, "model.name": "cnn"}
    assert plan(study, small).study["model"] == {"name": "cnn", "channels": 64}
    with pytest.raises(InputError, match=r"model\.d_model: unknown key"):
        plan(study, {"model.d_model": 8} | small)


def test_setting_a_name_drops_the_options_of_the_tasks_usual_model():
    study = {"seeds": 1, "task": {"name": "routing"}, "model": {"d_model": 8, "d_hidden": 4}}
    assert plan(study).study["model"]["name"] == "two-path"
    model = plan(study, {"model.name": "transformer"}).study["model"]
    assert (model["d_model"], "d_hidden" in model) == (8, False)


def test_a_coordinate_keeps_its_values_whatever_their_order_and_type():
    given = [{"dose": 0.5, "head": None, "kept": True}, {"dose": 1, "head": np.int64(2), "size": np.float64(3)}]
    frame = rows_frame("probe", [Row("metric", 0.0, coordinates=each) for each in given])
    assert frame.dose.tolist() == [0.5, 1]
    assert frame.dtypes[["head", "kept", "size"]].astype(str).tolist() == ["Int64", "boolean", "float64"]


def test_epochs_shorten_the_runs_on_small_training_sets():
    study = {"seeds": 1, "controls": [], "task": {"name": "hierarchy"}, "sweep": {"task.P": [64, 10_000]}}
    planned = plan(study | {"train": {"steps": 500, "epochs": 40, "warmup": 5, "keep": [10, 400]}})
    assert [each.spec.training().stored_steps() for each in planned.runs] == [[0, 10, 15], [0, 10, 400, 500]]
    assert TrainOptions(steps=990, checkpoints=3, spacing="geometric").measured_steps() == [0, 90, 990]


def test_a_transplant_starts_afresh_from_embeddings_that_have_flipped_before_the_model(tmp_path):
    overrides = {"controls": ["transplant", "shuffled-transplant"], "probes": ["reachability"]}
    results = run(tmp_path, overrides | {"train.checkpoints": 40, "train.keep": "all"})
    main, grafted, shuffled = results.runs
    rows = results.measurements.query("control == 'none' and regime == 'main'")
    retrieval = rows.query("metric == 'retrieval_accuracy' and site == 'hook_embed'").set_index("step").value
    bar = (main.audit["floor"] + 1) / 2
    step = retrieval.index[retrieval > bar][0]
    assert rows.query("metric == 'heldout_accuracy' and step == @step").value.item() < bar

    donor, first, second = (each.model(at).state_dict() for each, at in ((main, step), (grafted, 0), (shuffled, 0)))
    assert torch.equal(first["embed.weight"], donor["embed.weight"])
    assert not torch.equal(second["embed.weight"], donor["embed.weight"])
    for alphabet in main.task.alphabets:
        assert sorted(second["embed.weight"][alphabet].tolist()) == sorted(donor["embed.weight"][alphabet].tolist())
    assert torch.equal(first["unembed.weight"], second["unembed.weight"])
    assert not torch.equal(first["unembed.weight"], main.model(0).state_dict()["unembed.weight"])
    # These runs learn, and must not be taken for controls that should not.
    assert [each["id"] for each in results.findings if each["verdict"] == "void" or "control/trans" in each["id"]] == []


def test_a_transplant_without_a_donor_fails_alone_and_says_why(tmp_path):
    results = run(tmp_path, {"controls": "transplant", "task.density": 0.02})
    assert [each.regime for each in results.runs] == ["main"]
    assert "set train.transplant_step" in results.failed[0]["error"]


def test_a_transplant_whose_donor_diverges_says_so(tmp_path):
    results = run(tmp_path, {"controls": "transplant", "train.lr": 1e30, "train.transplant_step": 5})
    assert [each["error"].startswith("diverged by step") for each in results.failed] == [True, True]


def test_a_folder_in_format_1_opens_whole_and_takes_new_probes(tmp_path, request):
    shutil.unpack_archive(request.path.parents[1] / "store" / "format1.tar.gz", tmp_path)
    folder = tmp_path / "format1"
    stored, old = pd.read_parquet(folder / "measurements.parquet"), studies.load(folder)
    pd.testing.assert_frame_equal(old.measurements, stored)
    verdicts = {each["id"]: each["verdict"] for each in old.findings}
    newer = {"audit/partners": "supported", "data-only/all runs": "inconclusive", "answer": "inconclusive"}
    signals = ("retrieval_margin@embedding", "target_margin@last")
    newer |= {f"{test}/{signal}": "inconclusive" for test in ("rival", "onset", "information") for signal in signals}
    assert {each["id"]: each["verdict"] for each in studies.report(folder).findings} == verdicts | newer
    assert "control/random-labels" in verdicts
    assert old.runs[0].model()(old.runs[0].task.heldout.tokens).shape[-1] == 3
    again = studies.run(folder / "study.toml", folder, overrides={"probes": ["reachability", "patching"]}, quiet=True)
    assert [each.id for each in again.runs] == [each.id for each in old.runs]
    assert again.measurements.query("probe != 'patching'").value.tolist() == pytest.approx(
        stored.value.tolist(), nan_ok=True
    )
    assert steps(again, "patching") == old.runs[0].steps
