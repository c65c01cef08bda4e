"""The dry run: what a study would do, and its time, memory and disk, mostly from a few timed steps of each model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from time import perf_counter
from typing import Any

import pandas as pd

from ...core.plugins.plugin import briefly
from ...models.training.trainer import Trainer, keep_freed_memory, one_thread
from ...probes import ALWAYS_MEASURED
from ...probes.checkpoint import Examples, at_weights
from ..planning.devices import check_machine, slow_settings
from ..planning.plan import PlannedRun
from ..planning.probe_requests import ProbeRequest
from ..source.reading import StudySource
from ..store.damage import needs_training
from .capacity import allocate, check_disk, first_stage_bytes
from .footprint import checkpoint_bytes
from .runner import check_counts, output_folder, plan_into
from .stacking import stack_key, stacks, with_work
from .workers import default_jobs

TIMING_SECONDS = 0.5
SLOW_PROBE_SECONDS = 5.0
START_AND_REPORT_SECONDS = 20  # a typical allowance; it is not timed
BYTES_PER_ROW = 20  # in the run's own table and in the merged one


@dataclass(frozen=True)
class Estimate:
    runs: pd.DataFrame
    """A row per run: its id, seed, regime and sweep values, and whether it is still `to_train`."""
    seconds: float
    disk_bytes: int
    workers: int
    notes: list[str]
    memory_bytes: int
    """At its peak, of the command and its workers together."""


@briefly
def estimate(
    study: StudySource,
    out: str | PathLike[str] | None = None,
    *,
    overrides: Mapping[str, Any] | None = None,
    jobs: int | None = None,
    device: str | None = None,
    stack: int | None = None,
) -> Estimate:
    """What `run` would do with these arguments on this machine. It writes nothing."""
    check_counts(jobs=jobs, stack=stack)
    folder = output_folder(study, out)
    planned = plan_into(folder, study, overrides, device)
    devices = set(planned.devices)
    check_machine(run.spec.train for run in planned.runs)
    to_train = [needs_training(folder, run.spec, run.probes) for run in planned.runs]
    due = [run for run, is_due in zip(planned.runs, to_train, strict=True) if is_due]
    allocation, lowered = allocate(due, jobs, stack)
    check_disk(folder, due)
    training: dict[str, float] = {}
    probing: dict[tuple[str, str], dict[bool, tuple[float, int]]] = {}
    loads, disk = [0.0], first_stage_bytes(folder, due)
    for members, work in with_work(stacks(due, allocation.workers, allocation.stack)):
        key = stack_key(members[0], steps=False)
        if key not in training:
            training[key] = _seconds_per_step(members)
            probing |= {(key, request.name): _cost_per_checkpoint(members[0], request) for request in members[0].probes}
        loads.append(0.0)
        for run in members:
            stored = set(run.spec.training().stored_steps())
            costs = [probing[key, each.name][step in stored] for each in run.probes for step in each.steps(run.spec)]
            loads[-1] += training[key] * sum(work) + sum(seconds for seconds, _ in costs)
            disk += checkpoint_bytes(run) + sum(size for _, size in costs)
    rows = [{"run": run.spec.id, "seed": run.spec.seed, "regime": run.spec.regime} | run.point for run in planned.runs]
    seconds = max(*loads, sum(loads) / min(allocation.workers, default_jobs(devices))) + START_AND_REPORT_SECONDS
    notes = planned.notes + lowered + slow_settings(run.spec.train for run in planned.runs)
    if any(run.spec.train["compile"] for run in planned.runs):
        notes.append("The estimate is for train.compile=false; compiling takes up to a minute per shape of stack.")
    return Estimate(
        pd.DataFrame(rows).assign(to_train=to_train), seconds, disk, allocation.workers, notes, allocation.memory_bytes
    )


@one_thread()
def _seconds_per_step(members: Sequence[PlannedRun]) -> float:
    options, runs = members[0].spec.training(), [member.spec.architecture() for member in members]
    keep_freed_memory()
    trainer = Trainer(runs, options.stages, replace(options.execution, compile=False))
    trainer.advance(1)
    began, steps = perf_counter(), 0
    while trainer.step < options.steps and perf_counter() - began < TIMING_SECONDS:
        trainer.advance(trainer.step + 1)
        steps += 1
    return (perf_counter() - began) / max(steps, 1) / len(runs)


@one_thread()
def _cost_per_checkpoint(run: PlannedRun, request: ProbeRequest) -> dict[bool, tuple[float, int]]:
    """Seconds and bytes, by whether the checkpoint is stored."""
    architecture, training = run.spec.architecture(), run.spec.training()
    probe, examples = request.create(architecture), Examples(architecture.task)
    weights, execution = architecture.initial_weights(0), replace(training.execution, compile=False)
    costs = {}
    # A second pass replaces the first, which pays for one-off tables. A probe that takes seconds hardly notices them.
    for stored in (True, False, True):
        checkpoint = at_weights(examples, architecture, weights, execution, stored=stored)
        if request.name != ALWAYS_MEASURED:
            _ = checkpoint.train, checkpoint.queries  # all probes share these
        began = perf_counter()
        found = probe.measure(checkpoint)
        size = BYTES_PER_ROW * len(found.rows) + sum(array.nbytes for array in found.arrays.values())
        costs[stored] = (perf_counter() - began, size)
        if costs[stored][0] > SLOW_PROBE_SECONDS:
            break
    return {False: costs[True]} | costs
