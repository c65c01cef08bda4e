"""One run within a stack: what it stores as it trains, and how it ends."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import cast

from safetensors.torch import save
from torch import Tensor

from ...core.errors import InputError
from ...models.training.stage import Stage, old_subtasks
from ...models.training.trainer import Trainer
from ...probes.recorder import AtWeights, DivergedError
from ..planning.probe_requests import ProbeRequest, recorder_for
from ..planning.regimes import regime
from ..planning.spec import RunSpec
from ..store.first_stage import FirstStage
from ..store.folder import Folder
from ..store.out_of_memory import ADVICE, is_out_of_memory
from ..store.records import RunRecord, StageEntry
from ..store.resume_state import ResumeState, load_resume_state, purpose
from ..store.run_files import RunFiles
from ..store.writing import write_probes, write_record


class TrainingRun:
    def __init__(self, results: Folder, spec: RunSpec, probes: Sequence[ProbeRequest], first_stage: str | None) -> None:
        self._spec, self._probes, self._folder = spec, probes, results.run(spec.id)
        self.architecture, self.training = spec.architecture(), spec.training()
        self._recorder = recorder_for(spec, self.architecture, probes)
        self.first_stage = FirstStage(results, first_stage, self.training) if first_stage else None
        self._files, self._regime = RunFiles(self._folder), regime(spec.regime)
        self._stored = self.training.stored_steps()
        self.resumed_at: int | None = None
        self.seconds, self.ended = 0.0, False

    def begin(self) -> None:
        """Take up what an interrupted command saved, if anything."""
        saved = load_resume_state(self._folder, self._spec, self._probes)
        if saved is None or saved.start is None:
            self.start, self._start_facts = self._regime.start(self.architecture, self.training)
        else:  # the saved weights replace these, and a regime may have to train to find its own
            self.start, self._start_facts = self.architecture.initial_weights(0), saved.start
        if saved is not None:
            self.resumed_at, self.saved_state, self._files = saved.step, saved.trainer, saved.files
            self._recorder.rows |= saved.rows
            self._recorder.arrays, self.seconds = saved.arrays, saved.seconds

    def checkpoint(self, trainer: Trainer, row: int) -> None:
        step, weights = trainer.step, trainer.weights(row)
        with failing([self]):
            if trainer.diverged(row):
                raise DivergedError(step)
            self._recorder.observe(step, AtWeights(self.architecture, weights, self.training.execution))
            if self.first_stage:
                self.first_stage.offer(step, weights)
            if step in self._stored:
                self._files.write(self._folder.checkpoint(step), save(weights))

    def save(self, step: int, trainer_state: dict[str, Tensor]) -> None:
        measuring, measured = purpose(self._spec, self._probes), (self._recorder.rows, self._recorder.arrays)
        ResumeState(step, self.seconds, measuring, trainer_state, *measured, self._files, self._start_facts).save()

    def finish(self) -> None:
        task, before = self._spec.true_task(), self._folder.record()
        self._files.write_json(self._folder.audit_file, task.audit())
        self._files.write_json(self._folder.words_file, task.words())
        held = before.get("files", {})
        # Where a replay is not bit-identical, as on a GPU, other probes' rows are of weights that are gone.
        checkpoints = (item for item in self._files.checksums.items() if item[0].endswith(".safetensors"))
        is_same = all(held.get(name, checksum) == checksum for name, checksum in checkpoints)
        probes = (before["probes"] if is_same else {}) | write_probes(self._files, self._recorder, self._probes)
        done = RunRecord(state="done", stored_steps=self._stored, sites=list(self.architecture.sites), probes=probes)
        done |= {"should_fail": self._regime.should_fail, "start": self._start_facts, "stages": self._stages()}
        self._end(done | {"files": held})

    def fail(self, why: str, *, diverged: bool) -> None:
        if self._folder.record()["state"] == "done":
            raise ChildProcessError(f"run {self._spec.id}: replaying it failed ({why}); it is kept as it was")
        self._end({"state": "failed", "error": why, "diverged": diverged, "probes": {}})

    def _stages(self) -> list[StageEntry]:
        stages = self.training.stages
        return [
            StageEntry(start=start, old=old_subtasks(self.architecture.task, stages, place))
            | cast(StageEntry, stage.model_dump(include=set(Stage.model_fields)))
            for place, (start, stage) in enumerate(zip(self.training.starts, stages, strict=True))
        ]

    def _end(self, outcome: RunRecord) -> None:
        write_record(self._files, self._spec, self.seconds, outcome)
        if outcome["state"] == "done" or outcome["diverged"]:  # any other failure is tried again, from where it was
            self._folder.resume_file.unlink(missing_ok=True)
        self.ended = True


@contextmanager
def failing(runs: Sequence[TrainingRun]) -> Iterator[None]:
    """List these runs as failed if the block raises, and go on."""
    try:
        yield
    except (OSError, InputError):
        raise  # a full disk or a damaged file is not the run's fault, and stops the command
    except Exception as error:
        diverged, cause = isinstance(error, DivergedError), str(error).strip().partition("\n")[0]
        why = f"it ran out of memory; {ADVICE}" if is_out_of_memory(error) else f"{type(error).__name__}: {cause}"
        for run in (run for run in runs if not run.ended):
            run.fail(f"{cause}; lower train.lr" if diverged else why, diverged=diverged)
