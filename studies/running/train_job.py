"""Training a stack of runs: probing each at every checkpoint, and saving their state as time passes."""

from collections.abc import Collection, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from typing import cast

from safetensors.torch import save

from ...core.records.audit import Audit, accuracy_bar
from ...models.protocols import Weights
from ...models.training.schedule import AS_PLANNED, Course
from ...models.training.stage import Stage, old_subtasks
from ...models.training.trainer import Trainer
from ...probes import ALWAYS_MEASURED
from ...probes.recorder import AtWeights, DivergedError
from ..planning.probe_requests import ProbeRequest, recorder_for, set_course
from ..planning.spec import RunSpec
from ..store.damage import needs_training
from ..store.files import remove
from ..store.folder import Folder
from ..store.fork_files import ForkFiles
from ..store.journal import Journal, heading_of
from ..store.records import RunRecord, StageEntry
from ..store.run_files import RunFiles
from ..store.training_state import FirstStage, ResumeState, SavedState, load_resume_state
from .flip_watch import FlipWatch
from .jobs import Job, write_probes
from .lockstep import StackedRun, failing, train

SAVE_EVERY_SECONDS = 30.0


@dataclass(frozen=True)
class TrainJob(Job):
    first_stages: dict[str, str] = field(default_factory=dict)
    """By run id, where other runs may share it."""
    fork_states: dict[str, set[int]] = field(default_factory=dict)
    """By run id, the steps at which forks need its state."""
    save_every: float = field(default_factory=lambda: SAVE_EVERY_SECONDS)

    def claims(self) -> set[str]:
        names, spec = self.first_stages.values(), self.specs[0]
        return {name for name in names if not FirstStage(self.folder, name, spec.training()).is_trained}

    def work(self) -> None:
        with ExitStack() as held:
            self._train(held)

    def _train(self, held: ExitStack) -> None:
        runs = []
        for spec in self.specs:
            if needs_training(self.folder, spec, self.probes):
                run = TrainingRun(self.folder, spec, self.probes, self.first_stages.get(spec.id))
                run.keep_states(ForkFiles(self.folder, spec.id), self.fork_states.get(spec.id, ()))
                with failing([run]):
                    run.begin(held)
                    runs.append(run)
        train(runs, self.save_every, self.show_progress)


class TrainingRun(StackedRun):
    """One run within a stack: what it stores as it trains, and how it ends."""

    def __init__(self, results: Folder, spec: RunSpec, probes: Sequence[ProbeRequest], first_stage: str | None) -> None:
        self._spec, self._probes, self._folder = spec, probes, results.run(spec.id)
        self.architecture, self.training = spec.architecture(), spec.training()
        self._recorder = recorder_for(spec, self.architecture, probes)
        self.first_stage = FirstStage(results, first_stage, self.training) if first_stage else None
        self._files, self._regime = RunFiles(self._folder), spec.load_regime()
        self.course = AS_PLANNED
        self._watch: FlipWatch | None = None
        self._opened = ExitStack()
        self._planned = self.stops = self.training.measured_steps()
        self._state_files: dict[int, Path] = {}

    def keep_states(self, files: ForkFiles, steps: Collection[int]) -> None:
        """For its forks, which would else have to train it again. A first stage that is read has no optimiser."""
        self._state_files = {} if self.first_stage else {step: files.state_file(step) for step in steps}
        self.stops = sorted({*self._planned, *self._state_files})

    def begin(self, held: ExitStack) -> None:
        """Take up what an interrupted command saved, if anything. The journal stays open as long as `held`."""
        saved = load_resume_state(self._folder, self._spec, self._probes)
        if saved is None:
            remove(self._folder.resume_file)  # one of other probes, whose journal is about to go
        heading = heading_of(self._spec, self._recorder, self._audit)
        self._journal = Journal(self._folder, heading, saved.mark if saved else None)
        held.enter_context(self._opened).callback(self._journal.close)
        if saved is None or saved.start is None:
            self.start, self._start_facts = self._regime.start(self.architecture, self.training)
        else:  # the saved weights replace these, and a regime may have to train to find its own
            self.start, self._start_facts = self.architecture.initial_weights(0), saved.start
        if saved is not None:
            self.resumed_at, self.saved_state, self._files = saved.step, saved.trainer, saved.files
            self.seconds = saved.seconds
            for entry in saved.entries:
                self._recorder.keep(entry.step, entry.measured())
                if saved.mark is None:
                    self._journal.append(entry.step, entry.measured())
        self._recorder.first = cache(lambda: self.start if saved is None else self._files.weights(0))
        by_loss = "validation" in self.architecture.task.splits  # its accuracy's flip is not what is judged
        if len(self.training.stages) == 1 and ALWAYS_MEASURED in self._recorder.probes and not by_loss:
            self._watch, rows = FlipWatch(accuracy_bar(self._audit)), self._recorder.rows[ALWAYS_MEASURED]
            for step, row in rows:
                self._watch.see(step, row)
            added = {step for step, _ in rows} - set(self.training.measured_steps())
            self._take(Course(added=tuple(sorted(added))))

    @cached_property
    def _audit(self) -> Audit:
        return self._spec.true_task().audit()

    @property
    def latest(self) -> tuple[str, float] | None:
        rows = (row for _, row in reversed(self._recorder.rows.get(ALWAYS_MEASURED, [])))
        accuracies = (row.value for row in rows if (row.metric, row.control) == ("heldout_accuracy", "none"))
        return next(((self._spec.regime, value) for value in accuracies), None)

    @property
    def is_over(self) -> bool:
        return bool(self.course.stopped_at)

    def _take(self, course: Course) -> None:
        self.course = course
        set_course(self._recorder, self._spec, self._probes, course)

    def checkpoint(self, trainer: Trainer, row: int) -> None:
        step, weights = trainer.step, trainer.weights(row)
        if step in self._state_files:
            SavedState.of(trainer, row).write(self._state_files[step])
        if step not in self._planned:
            return
        with failing([self]):
            if trainer.diverged(row):
                raise DivergedError(step)
            self._measure(step, weights)
            if self.first_stage:
                self.first_stage.offer(step, weights)
            if self._watch:
                is_last = step == self.training.steps
                while steps := self._watch.steps_to_add(len(self.course.added), ended=is_last):
                    self._fill_in(steps)
                if self.training.stop == "flip" and self._watch.is_past(step) and not is_last:
                    self._take(self.course._replace(stopped_at=step))
                    self._measure(step, weights)  # again, now as the last: stored, and by every probe

    def _measure(self, step: int, weights: Weights) -> None:
        measured = self._recorder.observe(step, AtWeights(self.architecture, weights, self.training.execution))
        self._journal.append(step, measured)
        if self._watch:
            for row in measured[ALWAYS_MEASURED].rows:
                self._watch.see(step, row)
        if step in self._recorder.stored:
            self._files.write(self._folder.checkpoint(step), save(weights))

    def _fill_in(self, steps: list[int]) -> None:
        """Measure earlier steps on a replay from the first checkpoint, which leaves the stack's trainer alone."""
        self._take(Course(added=tuple(sorted([*self.course.added, *steps]))))
        execution = replace(self.training.execution, compile=False)
        replay = Trainer([self.architecture], self.training.stages, execution, [self._files.weights(0)])
        for step in steps:
            replay.advance(step)
            self._measure(step, replay.weights(0))

    def save(self, trainer: Trainer, row: int) -> None:
        mark = self._journal.sync()
        state = ResumeState(trainer.step, self.seconds, trainer.state(row), mark, self._files, self._start_facts)
        state.save(self._spec, self._probes)

    def finish(self) -> None:
        task, before = self._spec.true_task(), self._folder.record()
        self._files.write_json(self._folder.audit_file, self._audit)
        self._files.write_json(self._folder.words_file, task.words())
        held = before.get("files", {})
        # Where a replay is not bit-identical, as on a GPU, other probes' rows are of weights that are gone.
        checkpoints = (item for item in self._files.checksums.items() if item[0].endswith(".safetensors"))
        is_same = all(held.get(name, checksum) == checksum for name, checksum in checkpoints)
        probes = (before["probes"] if is_same else {}) | write_probes(self._files, self._recorder, self._probes)
        stored = self.training.stored_steps(self.course)
        done = RunRecord(state="done", stored_steps=stored, sites=list(self.architecture.sites), probes=probes)
        if self.course.stopped_at:
            done["stopped_at"] = self.course.stopped_at
        if self.course.added:
            done["added_steps"] = list(self.course.added)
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
        self._files.write_record(self._spec, self.seconds, outcome)
        self._opened.close()
        if outcome["state"] == "done" or outcome["diverged"]:  # any other failure is tried again, from where it was
            remove(self._folder.resume_file)
            remove(self._folder.journal_file)
        self.ended = True
