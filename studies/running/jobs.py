"""A worker's job, which stores what it measures. It locks its runs and skips what is done, so it can be repeated."""

import json
import threading
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass
from functools import cache, partial
from typing import NamedTuple

import torch
from safetensors.torch import save

from ...core.errors import InputError
from ...core.host import torch_defaults
from ...core.plugins.plugin import digest_of
from ...core.records.rows import steps_frame
from ...models.training.trainer import keep_freed_memory, one_thread
from ...probes.recorder import AtWeights, Recorder
from ..planning.probe_requests import ProbeRequest, recorder_for
from ..planning.spec import RunSpec
from ..store.damage import course_of, intact_record, unmet
from ..store.files import write_file
from ..store.folder import Folder
from ..store.records import ProbeEntry
from ..store.run_files import RunFiles

_ONE_AT_A_TIME = threading.Lock()
"""The threads of a Dask worker would share the global random generators, and torch's settings."""


class JobProgress(NamedTuple):
    share: float
    accuracies: Sequence[tuple[str, float]] = ()
    """The regime and the latest held-out accuracy of each run that it is training."""


@dataclass(frozen=True)
class Job:
    folder: Folder
    specs: tuple[RunSpec, ...]
    probes: tuple[ProbeRequest, ...]
    cost: float = 1.0
    """Its length relative to the other jobs', for their order and for the time left."""

    def __call__(self) -> None:
        if self.folder.is_vacant():
            raise InputError(f"--out: a worker cannot see {self.folder.path}; use a folder that all workers share")
        keep_freed_memory()
        with _ONE_AT_A_TIME, ExitStack() as held, torch_defaults(), one_thread():
            for run in map(self.folder.run, sorted(spec.id for spec in self.specs)):
                held.enter_context(run.locked())
                RunFiles(run, run.record().get("files")).settle()
            self.work()

    def work(self) -> None:
        raise NotImplementedError

    def claims(self) -> set[str]:
        """What it needs that is not made yet, and that other jobs may need too. The earliest of them makes it."""
        return set()

    def show_progress(self, progress: JobProgress) -> None:
        with suppress(PermissionError):  # on Windows, while something has it open
            write_file(self.folder.progress / self.specs[0].id, json.dumps(progress), durable=False)

    def read_progress(self) -> JobProgress:
        with suppress(OSError, ValueError):  # it has not begun, or a network file system lags behind a rename
            return JobProgress(*json.loads((self.folder.progress / self.specs[0].id).read_bytes()))
        return JobProgress(0.0)


class ProbeJob(Job):
    """Measure finished runs on their stored checkpoints."""

    def work(self) -> None:
        for spec in self.specs:
            folder = self.folder.run(spec.id)
            record = folder.record()
            files = RunFiles(folder, record.get("files"))
            architecture, execution = spec.architecture(), spec.training().execution
            due = unmet(intact_record(folder), spec, self.probes)
            recorder = recorder_for(spec, architecture, due, course_of(record))
            recorder.first = cache(partial(files.weights, record["stored_steps"][0]))
            for place, step in enumerate(record["stored_steps"], 1):
                recorder.observe(step, AtWeights(architecture, files.weights(step), execution))
                self.show_progress(JobProgress(place / len(record["stored_steps"])))
            files.commit(record | {"probes": record["probes"] | write_probes(files, recorder, due)})


def write_probes(files: RunFiles, recorder: Recorder, requests: Sequence[ProbeRequest]) -> dict[str, ProbeEntry]:
    """Store rows and arrays, and return what the record must say of each probe."""
    by_name = {request.name: request for request in requests}
    entries: dict[str, ProbeEntry] = {}
    for name, probe in recorder.probes.items():
        steps = [step for step, _ in recorder.rows[name]]
        files.write(files.folder.rows(name), steps_frame(name, recorder.rows[name]).to_parquet(index=False))
        arrays = {key: by_step for (owner, key), by_step in recorder.arrays.items() if owner == name}
        stacked = {key: torch.stack(list(by_step.values())) for key, by_step in arrays.items()}
        files.write(files.folder.arrays(name), save(stacked))
        entries[name] = {
            "steps": sorted(set(steps)),
            "options": by_name[name].method,
            "arrays": {key: list(by_step) for key, by_step in arrays.items()},
            "signals": [asdict(signal) for signal in probe.signals()],
        }
        if by_name[name].stored_only:
            entries[name]["settings"] = by_name[name].options.model_dump(exclude_unset=True)
        if digest := digest_of(name):
            entries[name]["digest"] = digest
    return entries
