"""Models that reachlens did not build: one at a time, and as the checkpoints of whole runs."""

import gc
import weakref
from functools import partial

import pytest
import torch
from planted import STUDY, Planted, planted, task_of
from torch import nn
from transformer_lens.model_bridge.sources import build_bridge_from_module
from transformers import GPTNeoXConfig, GPTNeoXForCausalLM

from reachlens import probes, studies, tasks
from reachlens.studies import InputError

pytestmark = [pytest.mark.usefixtures("no_figures"), pytest.mark.filterwarnings("ignore:The training accuracy")]


def value(rows, metric, site=None):
    rows = rows[(rows.metric == metric) & (rows.control == "none")]
    return rows[rows.site == site].value.item() if site else rows.value.item()


def test_a_parallel_block_model_with_a_larger_vocabulary():
    task = task_of(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32}
    config = GPTNeoXConfig(
        vocab_size=200, initializer_range=1.0, use_parallel_residual=True, attn_implementation="eager", **sizes
    )
    torch.manual_seed(0)
    plain = GPTNeoXForCausalLM(config).eval()
    logits = plain(task.heldout.tokens).logits[:, -1, : task.n_classes].detach()
    model = build_bridge_from_module(plain, "GPTNeoXForCausalLM", hf_config=config)

    loss = nn.functional.cross_entropy(logits, task.heldout.labels)
    assert value(probes.measure("behaviour", model, task), "heldout_loss") == pytest.approx(float(loss), abs=1e-5)
    stream = {"hook_embed", "blocks.0.hook_resid_post", "blocks.1.hook_resid_post"}
    assert set(probes.measure("reachability", model, task).site.dropna()) == stream
    patched = probes.measure("patching", model, task, variables="a")
    assert "blocks.0.hook_mlp_out" in set(patched.site)
    assert not any(site.endswith("resid_mid") for site in patched.site.dropna())
    # Patching A's embedding, or the last stream at the read-out, makes the run the source's.
    reached = patched.query("metric == 'source_accuracy' and control == 'none' and direction == 'to-heldout'")
    cells = (("hook_embed", 1), ("blocks.1.hook_resid_post", 2))
    first, last = (reached[(reached.site == site) & reached.position.isin([at])] for site, at in cells)
    assert first.value.item() == last.value.item() > 0


def test_a_hooked_root_module_is_read_at_its_own_hooks():
    task = task_of(0)
    organised, random = (probes.measure("reachability", Planted(task, each, False), task) for each in (True, False))
    assert set(organised.site.dropna()) == {"hook_symbols", "hook_pooled"}
    assert value(organised, "retrieval_accuracy", "hook_symbols") == 1
    assert value(random, "retrieval_accuracy", "hook_symbols") < 0.6
    with pytest.raises(InputError, match="this probe edits the hooks hook_embed and"):
        probes.measure("patching", Planted(task, True, True), task)


def test_checkpoints_go_through_probes_precedence_and_report(tmp_path, cli):
    checkpoints = {seed: planted(seed, 20 + 10 * (seed == 1)) for seed in range(3)}
    controls = {"random-labels": {0: planted(5, 999, 999, tasks.random_labels(task_of(0)))}}
    results = studies.analyse(STUDY, checkpoints, tmp_path / "out", controls=controls, quiet=True)
    finding = results.findings[0]
    assert (finding["id"], finding["verdict"]) == ("precedence/retrieval_margin@embedding", "precedes")
    assert [race["model_flip"] // 10 for race in finding["races"]] == [6, 6, 6]
    assert [race["signal_flip"] // 10 for race in finding["races"]] == [1, 2, 1]
    assert set(results.measurements.query("metric == 'train_accuracy'").value) == {1}

    results.report_path.unlink()
    assert cli("report", results.path).exit_code == 0
    loaded = studies.load(results.path)
    assert loaded.findings == results.findings
    assert "trained elsewhere" in loaded.report_path.read_text()
    assert [run.regime for run in loaded.runs] == ["main"] * 3 + ["random-labels"]
    assert (loaded.runs[0].examples(100)["logit_margin"] == 5).all()
    with pytest.raises(InputError, match="trained elsewhere"):
        loaded.runs[0].model()
    assert cli("probe", results.path, "patching").exit_code == 2
    assert cli("run", "quickstart", "--out", results.path).exit_code == 2

    controls = {"no decay": {0: planted(5, 30, 999, task_of(0))}}
    again = studies.analyse(results.path / "study.toml", checkpoints, results.path, controls=controls, quiet=True)
    assert again.findings[0]["verdict"] == "void"
    assert {path.name for path in (again.path / "runs").iterdir()} == {run.id for run in again.runs}


def test_one_model_is_held_at_a_time_and_runs_can_share_a_split(tmp_path):
    alive = []

    def load(make):
        gc.collect(1)
        assert not any(each() for each in alive)
        alive.append(weakref.ref((model := make()).table))
        return model

    runs = {seed: planted(seed, task=task_of(7)) for seed in (0, 1)}
    lazy = {seed: {step: partial(load, run[step]) for step in (0, 100)} for seed, run in runs.items()}
    results = studies.analyse(STUDY | {"probes": []}, lazy, tmp_path, task_seed=7, quiet=True)
    assert len(alive) == 4
    assert [(run.seed, run.task.seed) for run in results.runs] == [(0, 7), (1, 7)]


@pytest.mark.parametrize(
    ("study", "checkpoints", "message"),
    [
        (STUDY, [1, 2], "checkpoints: .*{seed: {step: model}}"),
        (STUDY, {0: {0: None, "10": None}}, "the step '10'"),
        (STUDY, {0: {0: "model.pt", 1: "model.pt"}}, "model.pt: there is no such file"),
        (STUDY, {0: {0: 7, 1: 7}}, "seed 0, step 0: a int is no torch.nn.Module"),
        (STUDY, {0: {0: lambda: 1 / 0, 1: None}}, "seed 0, step 0: ZeroDivisionError"),
        (STUDY, {0: dict.fromkeys((0, 5), planted(0)[0])}, "the same weights at its first and last step"),
        (STUDY, dict.fromkeys((0, 1), planted(0)), "seed 1 has the weights of"),
        (STUDY | {"sweep": {"task.density": [1]}}, {0: planted(0)}, "sweep: "),
        (STUDY | {"train": {"lr": 1}}, {0: planted(0)}, "train.lr: "),
        (STUDY | {"seeds": "auto"}, {0: planted(0)}, "seeds: .* trained elsewhere"),
        (STUDY | {"primary": ["nothing"]}, {0: planted(0)}, "primary: "),
    ],
)
def test_bad_checkpoints_are_refused_and_nothing_is_written(tmp_path, study, checkpoints, message):
    with pytest.raises(InputError, match=message):
        studies.analyse(study | {"probes": []}, checkpoints, tmp_path / "out", quiet=True)
    assert not list(tmp_path.glob("out/[!.]*"))


def test_a_folder_with_other_files_is_left_alone(tmp_path):
    (tmp_path / "notes.txt").touch()
    with pytest.raises(InputError, match="name a new or empty folder"):
        studies.analyse(STUDY, {0: planted(0)}, tmp_path)


def test_an_analysis_that_is_cut_short_leaves_the_earlier_one_whole(tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    before = studies.analyse(STUDY, {0: planted(0)}, tmp_path, quiet=True).measurements
    monkeypatch.setattr("reachlens.studies.running.external.ExternalRun.write", interrupt)
    with pytest.raises(KeyboardInterrupt):
        studies.analyse(STUDY, {1: planted(1)}, tmp_path, quiet=True)
    assert studies.load(tmp_path).measurements.equals(before)


def test_an_analysis_with_more_seeds_is_a_further_look(tmp_path):
    def rates(study, n_seeds):
        results = studies.analyse(study, {seed: planted(seed) for seed in range(n_seeds)}, tmp_path, quiet=True)
        return [look["error_rate"] for look in results._evidence().looks]

    assert rates(STUDY, 1) == [0.05]
    assert rates(STUDY, 2) == rates(tmp_path / "study.toml", 2) == [0.05, 0.025]


def test_an_ordinary_module_is_stored_under_its_own_names_and_reported_by_depth(tmp_path):
    def model(seed, step):
        torch.manual_seed(seed + step)
        return nn.Sequential(nn.Embedding(40, 8), nn.Flatten(), nn.Linear(24, 8), nn.ReLU(), nn.Linear(8, 5))

    checkpoints = {0: {step: model(0, step) for step in (0, 10)}}
    study = STUDY | {"probes": ["reachability", "erasure"], "probe": {"erasure": {"variables": "answer"}}}
    results = studies.analyse(study, checkpoints, tmp_path, quiet=True)
    assert set(results.measurements.site.dropna()) == {"0", "3"}
    assert "modules 0 (“embedding”) and 3 (“after layer 0”)" in (tmp_path / "report.md").read_text()
    evidence = results._evidence()
    assert set(evidence.measurements.site.dropna()) == {"hook_embed", "blocks.0.hook_resid_post"}
    (run,), name = evidence.runs, "target_margin@last"
    margins = run.arrays[run.signals[name].array]
    assert (margins == results.runs[0].arrays["reachability/target_margin/3"]).all()
    assert evidence.signal_curve(run, name).values == pytest.approx((margins > 0).mean(1))
