"""What a worker does. A job locks its runs and skips those that are finished, so it can be repeated."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, field
from time import perf_counter
from typing import Any

from safetensors.torch import save

from ..models.stage import Stage, old_subtasks
from ..models.training import Trainer, keep_freed_memory, one_thread, stacks_exactly
from ..tasks.errors import InputError
from .environment import environment
from .first_stage import FirstStage, claiming
from .folder import FORMAT, Folder, write_file, write_json
from .recording import Recording, midway_step
from .regimes import regime
from .requests import Request
from .spec import RunSpec

SAVE_EVERY_SECONDS = 30.0


def needs_training(folder: Folder, spec: RunSpec, probes: Sequence[Request]) -> bool:
    """A finished run is replayed if a probe that joins the study needs checkpoints that are not stored."""
    record = folder.run(spec.id).record()
    if record["state"] != "done":
        return not record.get("diverged", False)
    unmet = (request for request in probes if not request.is_met(spec, record))
    return any(set(request.steps(spec)) - set(record["stored_steps"]) for request in unmet)


@dataclass(frozen=True)
class Job:
    folder: Folder
    specs: tuple[RunSpec, ...]
    probes: tuple[Request, ...]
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
            for run_id in sorted(spec.id for spec in self.specs):
                held.enter_context(self.folder.run(run_id).lock())
            self.work()

    def work(self) -> None:
        raise NotImplementedError


class ProbeJob(Job):
    """Measure finished runs on their stored checkpoints."""

    def work(self) -> None:
        for spec in self.specs:
            folder = self.folder.run(spec.id)
            record = folder.record()
            missing = [request for request in self.probes if not request.is_met(spec, record)]
            recording = Recording(spec, spec.architecture(), missing)
            for place, step in enumerate(record["stored_steps"], 1):
                recording.measure(step, folder.weights(step), stored=True)
                write_file(self.folder.progress / self.name, str(place / len(record["stored_steps"])))
            record["probes"] |= recording.write(folder)
            write_json(folder.record_file, record)


@dataclass(frozen=True)
class TrainJob(Job):
    """Train a stack of runs, probing each at every checkpoint."""

    first_stages: dict[str, str] = field(default_factory=dict)
    """By run id, where other runs may share it."""

    def work(self) -> None:
        by_start = defaultdict(list)
        for spec in self.specs:
            if needs_training(self.folder, spec, self.probes):
                by_start[midway_step(self.folder.run(spec.id), spec, self.probes)].append(spec)
        for start, specs in by_start.items():
            self._train_or_fail([_Member(self, spec) for spec in specs], start)

    def _train_or_fail(self, members: list["_Member"], start: int | None) -> None:
        for member in members:
            with _failing([member]):
                member.begin()
        members, stacks = [member for member in members if not member.ended], []
        with _failing(members):
            stacks = _stacks(members) if members else []
        for stack in stacks:
            with _failing(stack), claiming([each.first_stage for each in stack if each.first_stage]) as claim:
                self._train(stack, start, claim)

    def _train(self, members: list["_Member"], start: int | None, claim: ExitStack) -> None:
        options = members[0].spec.training()
        runs, starts = [member.architecture for member in members], [member.start for member in members]
        trainer = Trainer(runs, options.stages, options.execution, starts)
        if start is not None:
            trainer.restore([member.recording.load_midway(member.folder) for member in members], start)
        measured, stored = options.measured_steps(), set(options.stored_steps())
        shared = [each.first_stage for each in members if each.first_stage and each.first_stage.is_trained]
        saved = perf_counter()
        for place, step in enumerate(measured, 1):
            alive = [(row, member) for row, member in enumerate(members) if not member.ended]
            if not alive or (start is not None and step <= start):
                continue
            began = perf_counter()
            is_read = len(shared) == len(members) and step <= options.steps
            if is_read:
                trainer.skip_to(step, [stage.read(step) for stage in shared])
            if step > options.steps:
                claim.close()
            trainer.advance(step)
            for row, member in alive:
                member.checkpoint(trainer, row, step in stored)
            for _, member in alive:
                member.recording.seconds += (perf_counter() - began) / len(alive)
            if perf_counter() - saved > SAVE_EVERY_SECONDS and step < measured[-1] and not is_read:
                for row, member in alive:
                    if not member.ended:
                        member.recording.save_midway(member.folder, step, trainer.state(row))
                saved = perf_counter()
            if len(members) == len(self.specs):
                # Training is about two thirds of a typical run's time, and probing the rest.
                share = (2 * step / max(measured[-1], 1) + place / len(measured)) / 3
                write_file(self.folder.progress / self.name, str(share))
        for member in members:
            if not member.ended:
                member.finish(sorted(stored))


@contextmanager
def _failing(members: list["_Member"]) -> Iterator[None]:
    """List these runs as failed if the block raises, and go on."""
    try:
        yield
    except (OSError, InputError):
        raise  # a full disk or a damaged file is not the run's fault, and stops the command
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        for member in members:
            if not member.ended:
                member.fail(f"{type(error).__name__}: {cause}")


def _stacks(members: list["_Member"]) -> list[list["_Member"]]:
    """One stack, unless that would change a result that is promised to be bit-identical."""
    options = members[0].spec.training()
    promised = options.device == "cpu" and options.precision == "float32" and not options.compile
    runs = [member.architecture for member in members]
    if len(members) > 1 and promised and not stacks_exactly(runs, options, options.execution):
        return [[member] for member in members]
    return [members]


class _Member:
    """One run within a stack."""

    def __init__(self, job: TrainJob, spec: RunSpec) -> None:
        self.spec, self.folder = spec, job.folder.run(spec.id)
        self.architecture = spec.architecture()
        self.recording = Recording(spec, self.architecture, job.probes)
        self.regime, self.ended = regime(spec.regime), False
        shared = job.first_stages.get(spec.id)
        self.first_stage = FirstStage.of(job.folder, shared, spec.training()) if shared else None

    def begin(self) -> None:
        self.start, self._start_facts = self.regime.start(self.architecture, self.spec.training())

    def checkpoint(self, trainer: Trainer, row: int, stored: bool) -> None:
        weights = trainer.weights(row)
        with _failing([self]):
            try:
                if trainer.diverged(row):
                    raise FloatingPointError
                self.recording.measure(trainer.step, weights, stored)
            except FloatingPointError:
                self.fail(f"diverged by step {trainer.step}: weights or logits are not finite; lower train.lr", True)
                return
            if self.first_stage:
                self.first_stage.offer(trainer.step, weights)
            if stored:
                write_file(self.folder.checkpoint(trainer.step), save(weights))

    def finish(self, stored_steps: list[int]) -> None:
        task = self.spec.true_task()
        write_json(self.folder.path / "audit.json", task.audit())
        write_json(self.folder.path / "words.json", task.words())
        probes = self.folder.record()["probes"] | self.recording.write(self.folder)
        facts = {"should_fail": self.regime.should_fail, "start": self._start_facts, "stages": self._stages()}
        self._end("done", stored_steps=stored_steps, sites=self.architecture.sites, probes=probes, **facts)

    def _stages(self) -> list[dict[str, Any]]:
        """For the report, which cannot resolve them."""
        training = self.spec.training()
        return [
            {"start": start, "old": old_subtasks(training.stages, place)}
            | stage.model_dump(include=set(Stage.model_fields))
            for place, (start, stage) in enumerate(zip(training.starts, training.stages, strict=True))
        ]

    def fail(self, why: str, diverged: bool = False) -> None:
        if self.folder.record()["state"] == "done":
            raise ChildProcessError(
                f"run {self.spec.id}: replaying it for new probes failed ({why}); it is kept as it was"
            )
        self._end("failed", error=why, diverged=diverged, probes={})

    def _end(self, state: str, **facts: Any) -> None:
        record = {"format": FORMAT, "spec": asdict(self.spec), "state": state}
        record |= {"seconds": round(self.recording.seconds, 3)} | environment()
        write_json(self.folder.record_file, record | facts)
        if state == "done" or facts["diverged"]:  # any other failure is tried again, from where it was
            self.folder.resume_file.unlink(missing_ok=True)
        self.ended = True
