"""What a worker is given. A job locks its runs and skips what is finished, so it can be repeated."""

from contextlib import ExitStack, suppress
from dataclasses import dataclass

from ...core.errors import InputError
from ...models.training.trainer import keep_freed_memory, one_thread
from ...probes.recorder import AtWeights
from ..planning.probe_requests import ProbeRequest, recorder_for
from ..planning.spec import RunSpec
from ..store.damage import intact_record, unmet
from ..store.files import write_file
from ..store.folder import Folder
from ..store.run_files import RunFiles
from ..store.writing import write_probes


@dataclass(frozen=True)
class Job:
    folder: Folder
    specs: tuple[RunSpec, ...]
    probes: tuple[ProbeRequest, ...]
    cost: float = 1.0
    """Its length relative to the other jobs', for their order and for the time left."""

    @property
    def name(self) -> str:
        return self.specs[0].id

    def __call__(self) -> None:
        if self.folder.is_vacant():
            raise InputError(f"--out: a worker cannot see {self.folder.path}; use a folder that all workers share")
        keep_freed_memory()
        with ExitStack() as held, one_thread():
            for run in map(self.folder.run, sorted(spec.id for spec in self.specs)):
                held.enter_context(run.lock())
                RunFiles(run, run.record().get("files")).settle()
            self.work()

    def work(self) -> None:
        raise NotImplementedError

    def claims(self) -> set[str]:
        """What it needs that is not made yet, and that other jobs may need too. The earliest of them makes it."""
        return set()

    def show_progress(self, share: float) -> None:
        write_file(self.folder.progress / self.name, str(share), durable=False)

    def read_progress(self) -> float:
        with suppress(OSError, ValueError):  # it has not begun, or a network file system lags behind a rename
            return float((self.folder.progress / self.name).read_text())
        return 0.0


class ProbeJob(Job):
    """Measure finished runs on their stored checkpoints."""

    def work(self) -> None:
        for spec in self.specs:
            folder = self.folder.run(spec.id)
            record = folder.record()
            files = RunFiles(folder, record.get("files"))
            architecture, execution = spec.architecture(), spec.training().execution
            recorder = recorder_for(spec, architecture, unmet(intact_record(folder), spec, self.probes))
            for place, step in enumerate(record["stored_steps"], 1):
                recorder.observe(step, AtWeights(architecture, files.weights(step), execution))
                self.show_progress(place / len(record["stored_steps"]))
            files.commit(record | {"probes": record["probes"] | write_probes(files, recorder, self.probes)})
