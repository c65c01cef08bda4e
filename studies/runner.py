"""Running a study into a folder, and adding probes to one."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import AbstractContextManager
from os import PathLike
from pathlib import Path
from typing import Any

from rich.console import Console

from ..probes import PROBES
from ..reports.wording import count, listed
from ..tasks.errors import InputError
from .devices import check_machine, slow_settings
from .extension import check_extends
from .folder import Folder
from .jobs import Job, ProbeJob, needs_training
from .manifest import read_manifest, write_plan
from .parts import PART
from .plan import plan
from .progress import complete
from .requests import Request
from .results import Results, publish
from .source import StudySource, study_name
from .spec import RunSpec
from .stacking import training_jobs
from .workers import Workers, cluster_workers, default_jobs, local_workers


def output_folder(study: StudySource, out: str | PathLike[str] | None) -> Folder:
    return Folder(Path(Path("results", study_name(study)) if out is None else out).resolve())


def check_counts(**counts: int | None) -> None:
    for name, number in counts.items():
        if number is not None and (not isinstance(number, int) or number < 1):
            raise InputError(f"--{name}: got {number!r}; use a whole number, 1 or more")


def run(
    study: StudySource,
    out: str | PathLike[str] | None = None,
    *,
    overrides: Mapping[str, Any] | None = None,
    jobs: int | None = None,
    device: str | None = None,
    scheduler: str | None = None,
    stack: int | None = None,
    quiet: bool = False,
) -> Results:
    """Train and probe whatever `out` still lacks of `study`, then write the report.

    `overrides` maps dotted keys to values, as `--set` does. Runs that fail are listed in `Results.failed`.
    """
    check_counts(jobs=jobs, stack=stack)
    planned, folder, console = plan(study, overrides, device), output_folder(study, out), _console(quiet)
    check_extends(folder, planned)
    workers = _workers([each.spec for each in planned.runs], folder, jobs, scheduler, console.print)
    with folder.exclusively():
        check_extends(folder, planned)  # another command may have finished since the first look
        to_do = [each for each in planned.runs if needs_training(folder, each.spec, each.probes)]
        for note in planned.notes + ([] if scheduler else slow_settings(each.spec.train for each in to_do)):
            console.print(note)
        where = f"on {listed(planned.devices)}, in {folder.path}"
        console.print(f"{count(len(planned.runs), 'run')}, {len(to_do)} to train {where}")
        if to_do:
            with workers as pool:
                write_plan(folder, planned)
                (folder.path / "findings.json").unlink(missing_ok=True)  # it would describe fewer runs
                _complete(training_jobs(folder, to_do, pool.count, stack), pool, folder, console)
        else:
            write_plan(folder, planned)
        # What `probe` gave the earlier runs, the new ones get too.
        finished = Results(folder.path)
        added = tuple(Request(name, stored_only=True) for name in finished._added_probes())
        wanted = {each.spec.id: each.probes + (() if PART in each.point else added) for each in planned.runs}
        _add_probes(finished, wanted, jobs, scheduler, console)
        console.print("Writing the report")
        return publish(folder)


def probe(
    out: str | PathLike[str], probes: str | Sequence[str], *, jobs: int | None = None, quiet: bool = False
) -> Results:
    """Add probes to the main experiment's finished runs, on their stored checkpoints, and write the report again."""
    check_counts(jobs=jobs)
    names = (probes,) if isinstance(probes, str) else tuple(dict.fromkeys(probes))
    for name in names:
        PROBES.load(name)
    folder, console = Folder(Path(out).resolve()), _console(quiet)
    read_manifest(folder)
    with folder.exclusively():
        results = Results(folder.path)
        requests = [Request(name, results.study.get("probe", {}).get(name, {}), stored_only=True) for name in names]
        _add_probes(results, {run.id: tuple(requests) for run in results._runs_of(None)}, jobs, None, console)
        console.print("Writing the report")
        return publish(folder)


def _add_probes(
    results: Results, probes: dict[str, tuple[Request, ...]], jobs: int | None, scheduler: str | None, console: Console
) -> None:
    """`probes` are by run id."""
    folder = results._folder
    specs = [
        run._spec
        for run in results.runs
        if not all(each.is_met(run._spec, run._record) for each in probes.get(run.id, ()))
    ]
    if not specs:
        return
    console.print(f"{count(len(specs), 'run')} to probe")
    for spec in specs:
        architecture = spec.architecture()
        for request in probes[spec.id]:
            request.create(architecture)
    with _workers(specs, folder, jobs, scheduler, console.print) as pool:
        _complete([ProbeJob(folder, (spec,), probes[spec.id]) for spec in specs], pool, folder, console)


def _console(quiet: bool) -> Console:
    return Console(stderr=True, quiet=quiet, markup=False, highlight=False, emoji=False, soft_wrap=True)


def _workers(
    specs: Sequence[RunSpec],
    folder: Folder,
    jobs: int | None,
    scheduler: str | None,
    say: Callable[[str], None],
) -> AbstractContextManager[Workers]:
    trainings = [spec.train for spec in specs]
    if scheduler is not None:
        return cluster_workers(scheduler, folder, trainings, say)
    check_machine(trainings)
    devices = {train["device"] for train in trainings}
    return local_workers(min(jobs or default_jobs(devices), len(specs)))


def _complete(jobs: Sequence[Job], workers: Workers, folder: Folder, console: Console) -> None:
    try:
        complete(jobs, workers, folder, console)
    except BrokenExecutor as error:
        raise ChildProcessError(
            "a worker died, perhaps for lack of memory; run the same command to go on, or lower --jobs or --stack"
        ) from error
