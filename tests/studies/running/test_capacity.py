"""A study that is too large for the machine is refused before anything is written."""

import re
import resource
from math import inf
from types import SimpleNamespace

import psutil
import pytest

from reachlens.studies import InputError
from reachlens.studies.planning.plan import plan
from reachlens.studies.running import capacity, footprint
from reachlens.studies.source.reading import builtins
from reachlens.studies.store.folder import Folder

HUGE = [f"--set={each}" for each in ("model.d_model=2048", "model.n_layers=24", "train.batch_size=65536", "seeds=1")]


@pytest.fixture
def machine(monkeypatch):
    def having(memory, cores=2, disk=inf):
        monkeypatch.setattr(capacity, "memory_limit", lambda: memory)
        monkeypatch.setattr(capacity, "default_jobs", lambda devices: cores)
        monkeypatch.setattr(capacity.shutil, "disk_usage", lambda path: SimpleNamespace(free=disk))

    return having


@pytest.mark.parametrize("options", [[], ["--dry-run"]])
def test_a_run_too_large_for_memory_is_refused_with_the_estimate(options, machine, tiny_file, tmp_path, cli):
    machine(8e9)
    refused = cli("run", tiny_file, "--out", tmp_path / "out", *HUGE, *options)
    assert re.fullmatch(r"error: study: one run needs about [\d,.]+ GB of memory, .* 8\.0 GB; .*\n", refused.stderr)
    assert (refused.exit_code, list(tmp_path.iterdir())) == (2, [])


@pytest.mark.skipif(not psutil.LINUX, reason="only Linux enforces it")
def test_a_limit_on_address_space_counts(machine, tiny_file, tmp_path, cli):
    machine(inf)
    before = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2**30, before[1]))
    try:
        assert "`ulimit -v` allows" in cli("run", tiny_file, "--out", tmp_path, *HUGE).stderr
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)


@pytest.mark.parametrize(
    ("line", "file"), [("0::/job/step", "job/memory.max"), ("4:memory:/job/step", "memory/job/memory.limit_in_bytes")]
)
def test_a_batch_jobs_limit_counts(line, file, tmp_path, monkeypatch):
    for name, text in {"own": f"3:cpu:/other\n{line}\n", "job/step/memory.max": "max\n", file: "12345\n"}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(capacity, "OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(capacity, "CGROUPS", tmp_path)
    assert capacity.memory_limit() == 12345


def test_defaults_are_lowered_to_fit_and_what_was_asked_for_is_not(machine, tiny_file):
    runs = plan(tiny_file).runs
    machine(inf, cores=8)
    assert capacity.allocate(runs, None, None)[1] == []
    machine(2e9, cores=8)
    allocation, (note,) = capacity.allocate(runs, None, None)
    assert 1 < allocation.workers < 8 and allocation.memory_bytes < 2e9 and f"--jobs {allocation.workers}" in note
    with pytest.raises(InputError, match=r"--jobs 8: the study then needs about [\d.]+ GB"):
        capacity.allocate(runs, 8, None)


def test_a_study_is_refused_only_if_the_disk_cannot_hold_what_it_lacks(machine, tiny, tiny_file, tmp_path, cli):
    used, runs = sum(path.stat().st_size for path in tiny.path.glob("runs/**/*.*")), plan(tiny_file).runs
    for free, folder in ((used, tmp_path), (0, tiny.path)):
        machine(inf, disk=free)
        capacity.check_disk(Folder(folder), runs)
    machine(inf, disk=used // 2)
    refused = cli("run", tiny_file, "--out", tmp_path / "out")
    assert re.fullmatch(r"error: --out: the study needs at least \d+ MB more of disk, .*\n", refused.stderr)
    assert (refused.exit_code, list(tmp_path.iterdir())) == (2, [])


@pytest.mark.parametrize("tuned", [True, False])
def test_a_long_sequences_estimate_counts_each_heads_attention_and_each_positions_logits(tuned):
    def estimate(heads=1, vocabulary=300):
        task = {"name": "recall", "pairs": 128, "vocabulary": vocabulary, "heldout": 16}
        study = {"seeds": 1, "controls": [], "task": task, "model": {"n_heads": heads}, "train": {"tuned": tuned}}
        return footprint.worker_bytes(plan(study).runs[0], 1)

    least, layers, batch, length = estimate(), 2, 256, 512
    assert estimate(heads=8) - least > 4 * 7 * layers * batch * length**2 / 2
    assert estimate(vocabulary=1300) - least > 4 * 1000 * batch * length


def test_the_probes_know_the_size_of_their_arrays(tiny, tiny_file):
    held = sum(array.nbytes for array in tiny.runs[0].arrays.values())
    assert footprint.array_bytes(plan(tiny_file).runs[0]) == held


@pytest.mark.parametrize("name", builtins())
def test_a_built_in_study_fits_a_laptop(name, machine, tiny_size):
    """At its full size, but for a small text and a small language model."""
    machine(8e9, cores=16)
    files = {
        key: value for key, value in tiny_size(name).items() if key in ("task.path", "sweep.task.P", "model.source")
    }
    assert capacity.allocate(plan(name, {"seeds": 1} | files).runs, None, None)[0].workers > 1


@pytest.mark.parametrize(("name", "family"), [("transformer", "transformer"), ("mlp", "baselines")])
def test_a_huge_model_is_refused_before_a_weight_is_drawn(name, family, machine, tiny_file, tmp_path, cli, monkeypatch):
    machine(8e9)
    monkeypatch.setattr(f"reachlens.models.{family}.{name}.normal", lambda *_: pytest.fail("a weight was drawn"))
    options = [f"--set=model.name={name}", "--set=train.frozen=embed", *HUGE]
    assert "one run needs about" in cli("run", tiny_file, "--out", tmp_path, *options).stderr


@pytest.mark.parametrize(("memory", "disk", "cause"), [(1e6, inf, "of memory"), (inf, 1e7, "of disk")])
def test_many_seeds_are_refused_before_their_tasks_are_made(
    memory, disk, cause, machine, tiny_file, tmp_path, cli, monkeypatch
):
    machine(memory, disk=disk)
    monkeypatch.setattr(
        "reachlens.studies.planning.plan.enumerate_runs", lambda *_: pytest.fail("it planned each seed")
    )
    assert cause in cli("run", tiny_file, "--out", tmp_path / "out", "--set", "seeds=3000").stderr
