"""One run within a stack: what it stores as it trains, and how it ends."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

from safetensors.torch import save
from torch import Tensor

from ...core.errors import InputError
from ...models.training.stage import Stage, old_subtasks
from ...models.training.trainer import Trainer
from ...probes.recorder import Recording
from ..planning.probe_requests import ProbeRequest
from ..planning.regimes import regime
from ..planning.spec import RunSpec
from ..store.files import json_text
from ..store.first_stage import FirstStage
from ..store.folder import FORMAT, Folder
from ..store.out_of_memory import ADVICE, is_out_of_memory
from ..store.records import environment
from ..store.resume_state import ResumeState, load_resume_state, purpose
from ..store.run_files import RunFiles


class TrainingRun:
    def __init__(self, results: Folder, spec: RunSpec, probes: Sequence[ProbeRequest], first_stage: str | None) -> None:
        self._spec, self._probes, self._folder = spec, probes, results.run(spec.id)
        self.architecture, self.training = spec.architecture(), spec.training()
        self.recording = Recording(spec, self.architecture, probes)
        self.first_stage = FirstStage.of(results, first_stage, self.training) if first_stage else None
        self._files, self._regime = RunFiles(self._folder), regime(spec.regime)
        self._stored = self.training.stored_steps()
        self.resumed_at: int | None = None
        self.ended = False

    def begin(self) -> None:
        """Take up what an interrupted command saved, if anything."""
        saved = load_resume_state(self._folder, self._spec, self._probes)
        if saved is None or saved.start is None:
            self.start, self._start_facts = self._regime.start(self.architecture, self.training)
        else:  # the saved weights replace these, and a regime may have to train to find its own
            self.start, self._start_facts = self.architecture.initial_weights(0), saved.start
        if saved is not None:
            self.resumed_at, self.saved_state, self._files = saved.step, saved.trainer, saved.files
            self.recording.rows_so_far |= saved.rows
            self.recording.arrays_so_far, self.recording.seconds = saved.arrays, saved.seconds

    def checkpoint(self, trainer: Trainer, row: int) -> None:
        step, weights = trainer.step, trainer.weights(row)
        with failing([self]):
            try:
                if trainer.diverged(row):
                    raise FloatingPointError
                self.recording.measure(step, weights, step in self._stored)
            except FloatingPointError:
                self.fail(f"diverged by step {step}: weights or logits are not finite; lower train.lr", diverged=True)
                return
            if self.first_stage:
                self.first_stage.offer(step, weights)
            if step in self._stored:
                self._files.write(self._folder.checkpoint(step), save(weights))

    def save(self, step: int, trainer_state: dict[str, Tensor]) -> None:
        recording, measuring = self.recording, purpose(self._spec, self._probes)
        measured = recording.rows_so_far, recording.arrays_so_far
        ResumeState(step, recording.seconds, measuring, trainer_state, *measured, self._files, self._start_facts).save()

    def finish(self) -> None:
        task, before = self._spec.true_task(), self._folder.record()
        self._files.write(self._folder.audit_file, json_text(task.audit()).encode())
        self._files.write(self._folder.words_file, json_text(task.words()).encode())
        held = before.get("files", {})
        # Where a replay is not bit-identical, as on a GPU, other probes' rows are of weights that are gone.
        checkpoints = (item for item in self._files.checksums.items() if item[0].endswith(".safetensors"))
        is_same = all(held.get(name, checksum) == checksum for name, checksum in checkpoints)
        probes = (before["probes"] if is_same else {}) | self.recording.write(self._files)
        facts = {"should_fail": self._regime.should_fail, "start": self._start_facts, "stages": self._stages()}
        self._end("done", stored_steps=self._stored, sites=self.architecture.sites, probes=probes, files=held, **facts)

    def fail(self, why: str, *, diverged: bool = False) -> None:
        if self._folder.record()["state"] == "done":
            raise ChildProcessError(f"run {self._spec.id}: replaying it failed ({why}); it is kept as it was")
        self._end("failed", error=why, diverged=diverged, probes={})

    def _stages(self) -> list[dict[str, Any]]:
        """For the report, which cannot resolve them."""
        stages = self.training.stages
        return [
            {"start": start, "old": old_subtasks(self.architecture.task, stages, place)}
            | stage.model_dump(include=set(Stage.model_fields))
            for place, (start, stage) in enumerate(zip(self.training.starts, stages, strict=True))
        ]

    def _end(self, state: str, **facts: Any) -> None:
        record = {"format": FORMAT, "spec": asdict(self._spec), "state": state}
        self._files.commit(record | {"seconds": round(self.recording.seconds, 3)} | environment() | facts)
        if state == "done" or facts["diverged"]:  # any other failure is tried again, from where it was
            self._folder.resume_file.unlink(missing_ok=True)
        self.ended = True


@contextmanager
def failing(members: Sequence[TrainingRun]) -> Iterator[None]:
    """List these runs as failed if the block raises, and go on."""
    try:
        yield
    except (OSError, InputError):
        raise  # a full disk or a damaged file is not the run's fault, and stops the command
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        why = f"it ran out of memory; {ADVICE}" if is_out_of_memory(error) else f"{type(error).__name__}: {cause}"
        for member in members:
            if not member.ended:
                member.fail(why)
