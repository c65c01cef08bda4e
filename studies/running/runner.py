"""Running a study into a folder, and adding probes to one."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from os import PathLike
from pathlib import Path
from typing import Any

from rich.console import Console

from ...core.errors import InputError
from ...core.phrases import count, listed
from ...core.plugins.finder import Finder
from ...core.plugins.plugin import Definition, Plugin, briefly
from ...probes import PROBES
from ..planning.devices import check_machine, slow_settings
from ..planning.moved_files import with_first_paths
from ..planning.plan import Plan, PlannedRun, plan
from ..planning.probe_requests import ProbeRequest
from ..planning.spec import RunSpec
from ..results.publishing import publish
from ..results.results import Results, Run
from ..source.parts import PART
from ..source.plugins import Trust, check_distinct
from ..source.reading import StudySource, study_name
from ..store.damage import clear_damage, intact_record, needs_training, unmet
from ..store.extension import check_extends, checked_edits
from ..store.folder import Folder
from ..store.manifest import add_plugins, read_manifest, write_plan
from .capacity import allocate, check_disk
from .jobs import ProbeJob
from .progress import complete
from .stacking import training_jobs
from .workers import Workers, cluster_workers, default_jobs, local_workers


def output_folder(study: StudySource, out: str | PathLike[str] | None) -> Folder:
    return Folder(Path(Path("results", study_name(study)) if out is None else out).resolve())


def check_counts(**counts: int | None) -> None:
    for name, number in counts.items():
        if number is not None and (not isinstance(number, int) or number < 1):
            raise InputError(f"--{name}: got {number!r}; use a whole number, 1 or more")


def plan_into(folder: Folder, study: StudySource, overrides: Mapping[str, Any] | None, device: str | None) -> Plan:
    planned = with_first_paths(plan(study, overrides, device), folder)
    check_extends(folder, planned)
    return planned


@briefly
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
    folder, console = output_folder(study, out), progress_console(quiet)
    planned = plan_into(folder, study, overrides, device)
    to_do, notes = _to_train(folder, planned), planned.notes
    if scheduler is None:
        check_machine(each.spec.train for each in planned.runs)
        allocation, lowered = allocate(to_do or _to_probe(folder, planned), jobs, stack)
        jobs, stack = (allocation.workers, allocation.stack) if lowered else (jobs, stack)
        notes += lowered + slow_settings(each.spec.train for each in to_do)
    check_disk(folder, to_do)
    with folder.exclusively():
        check_extends(folder, planned)  # another command may have finished since the first look
        clear_damage(folder, planned.runs, console.print)
        to_do, where = _to_train(folder, planned), f"on {listed(planned.devices)}, in {folder.path}"
        for line in (*notes, f"{count(len(planned.runs), 'run')}, {len(to_do)} to train {where}"):
            console.print(line)
        if begun := sum(folder.run(each.spec.id).resume_file.exists() for each in to_do):
            console.print(f"Going on with {count(begun, 'run')} from a saved state")
        specs = [each.spec for each in to_do]
        with _workers(specs, folder, jobs, scheduler, console.print) if to_do else nullcontext() as pool:
            write_plan(folder, planned)
            added = Results(folder.path)._added_probes()  # now, since a replay may drop them
            if pool:
                complete(training_jobs(folder, to_do, pool.count, stack), pool, folder, console)
        # What `probe` gave the earlier runs, the new ones get too; but not a plug-in that only the folder names.
        for name in (name for name in added if name not in PROBES.summaries):
            console.print(f"This study does not list the probe {name}; `reachlens probe` brings its rows up to date.")
        again = tuple(ProbeRequest(name, stored_only=True) for name in added if name in PROBES.summaries)
        wanted = {each.spec.id: each.probes + (() if PART in each.point else again) for each in planned.runs}
        present = {each.spec.id: each.spec for each in planned.runs}
        _add_probes(Results(folder.path), wanted, lambda run: present[run.id], jobs, scheduler, console)
        console.print("Writing the report")
        return publish(folder, Trust(planned.plugins))


def _to_train(folder: Folder, planned: Plan) -> list[PlannedRun]:
    return [each for each in planned.runs if needs_training(folder, each.spec, each.probes)]


def _to_probe(folder: Folder, planned: Plan) -> list[PlannedRun]:
    return [each for each in planned.runs if unmet(intact_record(folder.run(each.spec.id)), each.spec, each.probes)]


@briefly
def probe(
    out: str | PathLike[str],
    probes: str | Definition | Sequence[str | Definition],
    *,
    jobs: int | None = None,
    quiet: bool = False,
    trust: bool = False,
) -> Results:
    """Add probes to the main experiment's finished runs, on their stored checkpoints, and write the report again.

    If the folder's task or model is a plug-in, building it needs `trust`.
    """
    check_counts(jobs=jobs)
    find, given = Finder(), [probes] if isinstance(probes, str) or callable(probes) else probes
    names = list(dict.fromkeys(find(PROBES, each) for each in given))
    for name in names:
        PROBES.load(name)
    folder, console = Folder(Path(out).resolve()), progress_console(quiet)
    read_manifest(folder)
    with folder.exclusively():
        plugins, trusted = [name for name in names if isinstance(name, Plugin)], Trust(all=trust)
        results = Results(folder.path, trusted)
        checked_edits(folder, results._manifest, plugins)
        requests = [
            ProbeRequest(name, results.study.get("probe", {}).get(name, {}), stored_only=True) for name in names
        ]
        wanted = {run.id: tuple(requests) for run in results._runs_of(None)}
        _add_probes(results, wanted, lambda run: run._buildable, jobs, None, console)
        console.print("Writing the report")
        return publish(folder, trusted)


def _add_probes(
    results: Results,
    probes: dict[str, tuple[ProbeRequest, ...]],
    buildable: Callable[[Run], RunSpec],
    jobs: int | None,
    scheduler: str | None,
    console: Console,
) -> None:
    """`probes` are by run id."""
    folder = results._folder
    runs = [run for run in results.runs if unmet(intact_record(run._folder), run._spec, probes.get(run.id, ()))]
    if not runs:
        return
    specs = list(map(buildable, runs))
    console.print(f"{count(len(specs), 'run')} to probe")
    for run, spec in zip(runs, specs, strict=True):
        architecture, names = spec.architecture(), [request.name for request in probes[run.id]]
        held = {name: each["signals"] for name, each in run._record["probes"].items() if name not in names}
        signals = {name: [signal["name"] for signal in each] for name, each in held.items()}
        signals |= {
            each.name: [signal.name for signal in each.create(architecture).signals()] for each in probes[run.id]
        }
        check_distinct(signals)
    folder.findings_file.unlink(missing_ok=True)
    add_plugins(folder, {each.name for run in runs for each in probes[run.id] if isinstance(each.name, Plugin)})
    with _workers(specs, folder, jobs, scheduler, console.print) as pool:
        complete([ProbeJob(folder, (spec,), probes[spec.id]) for spec in specs], pool, folder, console)


def progress_console(quiet: bool) -> Console:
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
