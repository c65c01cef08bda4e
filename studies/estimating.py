"""The dry run: what a study would do, and its time and disk, from a few timed steps of each model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from time import perf_counter
from typing import Any

import pandas as pd

from ..models.training import Trainer, one_thread
from ..probes import PROBES
from ..probes.checkpoint import Checkpoint, Examples
from .devices import check_machine, slow_settings
from .extension import check_extends
from .jobs import needs_training
from .plan import PlannedRun, plan
from .runner import check_counts, output_folder
from .source import StudySource
from .stacking import stack_key, stacks
from .workers import default_jobs

TIMING_SECONDS = 0.5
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
    planned, folder = plan(study, overrides, device), output_folder(study, out)
    check_extends(folder, planned)
    devices = set(planned.devices)
    check_machine(run.spec.train for run in planned.runs)
    to_train = [needs_training(folder, run.spec, planned.probes) for run in planned.runs]
    workers = jobs or default_jobs(devices)
    costs: dict[str, tuple[float, int]] = {}
    loads, disk = [0.0], 0
    for members in stacks([run for run, due in zip(planned.runs, to_train, strict=True) if due], workers, stack):
        key = stack_key(members[0])
        if key not in costs:
            costs[key] = _cost_per_run(members, planned.probes)
        loads.append(costs[key][0] * len(members))
        disk += costs[key][1] * len(members)
    rows = [{"run": run.spec.id, "seed": run.spec.seed, "regime": run.spec.regime} | run.point for run in planned.runs]
    seconds = max(*loads, sum(loads) / min(workers, default_jobs(devices))) + START_AND_REPORT_SECONDS
    notes = planned.notes + slow_settings(run.spec.train for run in planned.runs)
    if any(run.spec.train["compile"] for run in planned.runs):
        notes.append("The estimate is for train.compile=false; compiling takes up to a minute per shape of stack.")
    return Estimate(pd.DataFrame(rows).assign(to_train=to_train), seconds, disk, workers, notes)


@one_thread()
def _cost_per_run(members: Sequence[PlannedRun], probes: Sequence[str]) -> tuple[float, int]:
    options, runs = members[0].spec.training(), [member.spec.architecture() for member in members]
    execution = replace(options.execution, compile=False)
    trainer = Trainer(runs, options.stages, execution)
    weights = trainer.weights(0)
    trainer.advance(1)
    began, steps = perf_counter(), 0
    while trainer.step < options.steps and perf_counter() - began < TIMING_SECONDS:
        trainer.advance(trainer.step + 1)
        steps += 1
    seconds = (perf_counter() - began) / max(steps, 1) / len(runs) * options.steps

    n_stored = len(options.stored_steps())
    disk = 4 * members[0].n_weights * n_stored
    examples = Examples(runs[0].task)
    made = [PROBES.load(name)(runs[0].task, runs[0].sites) for name in probes]
    # The first pass counts for nothing: it pays for the probes' one-off tables.
    for stored, count in ((False, 0), (True, n_stored), (False, len(options.measured_steps()) - n_stored)):
        began = perf_counter()
        checkpoint = Checkpoint(examples, runs[0].reader(weights, execution), stored)
        for found in [probe.measure(checkpoint) for probe in made]:
            disk += count * (BYTES_PER_ROW * len(found.rows) + sum(a.nbytes for a in found.arrays.values()))
        seconds += count * (perf_counter() - began)
    return seconds, disk
