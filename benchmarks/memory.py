"""A worker's peak memory beside its estimate, on a few shapes. It reads /proc, and so needs Linux.

python benchmarks/memory.py [SHAPE...]
"""

import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from reachlens.studies.planning.plan import plan
from reachlens.studies.running import footprint
from reachlens.studies.running.stacking import training_jobs
from reachlens.studies.running.workers import local_workers
from reachlens.studies.store.folder import Folder
from reachlens.studies.store.manifest import write_plan

BRIEF = {"seeds": 1, "controls": [], "probes": [], "task.name": "modulated", "train.steps": 2, "train.checkpoints": 2}
SHAPES = {
    "default": {"seeds": 5, "probes": ["reachability"]},
    "wide": {"model.d_model": 1024, "task.n_a": 16, "task.n_b": 16, "task.modulus": 5, "train.batch_size": 32},
    "wide-stack": {"seeds": 4, "model.d_model": 512, "task.n_a": 16, "task.n_b": 16, "task.modulus": 5},
    "large-batch": {"model.d_model": 128, "model.n_layers": 4, "train.batch_size": 32768},
    "plain-path": {"model.d_model": 128, "train.batch_size": 16384, "train.tuned": False},
    "large-task": {"task.n_a": 256, "task.n_b": 256, "task.modulus": 64, "probes": ["reachability"]},
    "long-input": {"task.name": "hierarchy", "model.d_model": 64, "train.batch_size": 4096},
    "recall": {"seeds": 10, "task.name": "recall", "model.attn_only": True, "train.batch_size": 64},
    "long-recall": {"task.name": "recall", "task.pairs": 64, "task.vocabulary": 1024, "train.batch_size": 128},
    "cnn": {"task.name": "hierarchy", "model.name": "cnn", "model.channels": 256, "train.batch_size": 8192},
    "mlp": {"model.name": "mlp", "model.d_hidden": 4096, "model.n_layers": 4, "train.batch_size": 8192},
    "phase": {"task.name": "syntax", "model.name": "phase", "train.batch_size": 4096},
}


def main() -> None:
    def peaks() -> list[int]:
        status = dict(line.split(":") for line in Path("/proc/self/status").read_text().splitlines())
        return [1024 * int(status[key].split()[0]) for key in ("VmHWM", "VmPeak")]

    print("| shape | resident, MB | its estimate | address space, MB | its estimate |\n|---|---|---|---|---|")
    for name in sys.argv[1:] or SHAPES:
        planned = plan({}, BRIEF | SHAPES[name])
        with tempfile.TemporaryDirectory() as scratch, local_workers(1) as workers:
            write_plan(folder := Folder(Path(scratch)), planned)
            (job,) = training_jobs(folder, planned.runs, 1, len(planned.runs))
            workers.submit(replace(job, save_every=0)).result()
            assert all(folder.run(run.spec.id).record()["state"] == "done" for run in planned.runs)
            resident, mapped = workers.executor.submit(peaks).result()
            workers.executor.shutdown()  # the next shape needs a process that has no peak yet
        estimate = footprint.worker_bytes(planned.runs[0], len(planned.runs))
        sizes = resident, estimate, mapped, estimate + footprint.MAPPED_BYTES
        print(f"| {name} | {' | '.join(f'{each / 1e6:,.0f}' for each in sizes)} |", flush=True)


if __name__ == "__main__":
    main()
