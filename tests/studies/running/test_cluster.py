"""A real scheduler and real workers, started by Dask's own commands, on loopback."""

import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import pytest

from reachlens import studies

distributed = pytest.importorskip("distributed")
pytestmark = pytest.mark.usefixtures("no_figures")


def eventually(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)
    return result


@pytest.fixture
def cluster(tmp_path):
    """The scheduler's address, and a function that starts a worker on it."""
    processes, contact = [], tmp_path / "scheduler.json"

    def start(*arguments):
        command = [sys.executable, "-m", "dask", *arguments, "--host", "127.0.0.1", "--no-dashboard"]
        command += ["--dashboard-address", "127.0.0.1:0"]
        processes.append(subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL))
        return processes[-1]

    try:
        start("scheduler", "--port", "0", "--scheduler-file", str(contact))
        eventually(lambda: contact.exists() and contact.read_text().rstrip().endswith("}"))
        address = json.loads(contact.read_text())["address"]
        yield address, lambda *more: start("worker", address, "--nthreads", "1", "--no-nanny", *more)
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_a_worker_killed_midway_changes_no_measurement(cluster, tiny, tiny_file, tmp_path):
    address, start_worker = cluster
    victim, _ = start_worker(), start_worker()
    out = tmp_path / "out"
    with distributed.Client(address, set_as_default=False) as client:
        client.wait_for_workers(2, timeout=120)
    with ThreadPoolExecutor(1) as background:
        study = background.submit(studies.run, tiny_file, out, scheduler=address, stack=6, quiet=True)
        # There are two jobs, one per worker. Once both have left their progress, each worker is inside one.
        eventually(lambda: study.done() or len(list((out / ".progress").glob("[!.]*"))) == 2)
        victim.kill()
        finished_at_the_kill = len(list(out.glob("runs/*/run.json")))
        results = study.result(timeout=240)
    assert finished_at_the_kill < len(tiny.runs)
    pd.testing.assert_frame_equal(results.measurements, tiny.measurements, check_exact=True)
    assert results.findings == tiny.findings


def test_a_worker_that_cannot_see_the_folder_is_refused_at_the_start(cluster, tiny_file, tmp_path, cli):
    address, start_worker = cluster
    out = tmp_path / "unshared"
    blindfold = (
        "from pathlib import Path\nPath.exists = lambda p, seen=Path.exists: seen(p) and 'unshared' not in p.parts"
    )
    Path(tmp_path, "blindfold.py").write_text(blindfold)
    start_worker("--preload", str(tmp_path / "blindfold.py"))
    result = cli("run", tiny_file, "--out", out, "--scheduler", address)
    assert result.exit_code == 2
    assert f"cannot see {out}" in result.stderr
    assert not (out / "runs").exists()


def test_a_bad_address_is_one_line(tiny_file, tmp_path, cli):
    result = cli("run", tiny_file, "--out", tmp_path, "--scheduler", "nonsense://127.0.0.1:1")
    assert (result.exit_code, result.stderr.splitlines()[-1][:20]) == (2, "error: --scheduler: ")
