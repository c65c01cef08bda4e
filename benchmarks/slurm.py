"""A study on a one-node Slurm that loses a worker must end as a local one does. It needs dask-jobqueue.

python benchmarks/slurm.py DIR   # a new folder
"""

import subprocess
import sys
import time
from pathlib import Path
from threading import Thread

from dask_jobqueue import SLURMCluster

from reachlens import studies

SMALL = {"seeds": 6, "controls": [], "train.steps": 1280}


def cancel_a_busy_job(cluster: SLURMCluster, out: Path, cancelled: list[str]) -> None:
    """Without warning, as when a node fails, once that worker's run has measured something."""
    while len(list(out.glob("runs/*/journal.bin"))) < 2:
        time.sleep(0.05)
    job = next(iter(cluster.workers.values())).job_id
    subprocess.run(["scancel", "--full", "--signal=KILL", job], check=True)
    cancelled.append(job)


def main(folder: Path) -> None:
    cancelled: list[str] = []
    local = {"scheduler_options": {"host": "127.0.0.1", "dashboard_address": None}, "log_directory": str(folder)}
    with SLURMCluster(cores=1, processes=1, memory="4GB", walltime="00:20:00", **local) as cluster:
        cluster.scale(jobs=2)
        cluster.wait_for_workers(2, timeout=300)
        Thread(target=cancel_a_busy_job, args=(cluster, folder / "slurm", cancelled), daemon=True).start()
        there = studies.run("parity", folder / "slurm", overrides=SMALL, scheduler=cluster.scheduler_address, stack=1)
        left = len(cluster.scheduler.workers)
    here = studies.run("parity", folder / "here", overrides=SMALL, jobs=1)
    same = there.measurements.equals(here.measurements)
    print(f"Cancelled {len(cancelled)} job, leaving {left} worker. {len(there.runs)} runs ended; the same rows: {same}")
    sys.exit(not (same and cancelled and left == 1))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
