"""Running jobs to their end while showing, on standard error, how far they are and how long is left."""

import shutil
from collections.abc import Collection, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from time import monotonic

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from ..store.folder import Folder
from .jobs import Job
from .workers import Workers

POLL_SECONDS = 1.0
LOG_EVERY_SECONDS = 15.0  # when standard error is not a terminal


def progress_console(quiet: bool) -> Console:
    return Console(stderr=True, quiet=quiet, markup=False, highlight=False, emoji=False, soft_wrap=True)


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def _time_left(share: float, since: tuple[float, float] | None) -> str:
    if since is None or share <= since[1]:
        return "estimating the time left"
    return f"about {duration((monotonic() - since[0]) * (1 - share) / (share - since[1]))} left"


def _next_jobs(waiting: Sequence[Job], running: Collection[Job], at_once: int) -> list[Job]:
    """A job waits for an earlier one with the same claim. In a race, it could redo what the other saved half of."""
    ready: list[Job] = []
    claimed = {claim for job in running for claim in job.claims()}
    for job in waiting:
        if len(running) + len(ready) >= at_once:
            break
        if claimed.isdisjoint(claims := job.claims()):
            ready.append(job)
        claimed |= claims
    return ready


def complete(jobs: Sequence[Job], workers: Workers, folder: Folder, console: Console) -> None:
    shutil.rmtree(folder.progress, ignore_errors=True)
    total_cost, total_runs = sum(job.cost for job in jobs), sum(len(job.specs) for job in jobs)
    waiting, at_once = list(jobs), len(jobs) if workers.takes_backlog else workers.count
    running: dict[Future[None], Job] = {}
    done_cost, done_runs, logged = 0.0, 0, monotonic()
    since = None  # the time and share at the first sign of work, so that start-up does not count as pace
    columns = (BarColumn(), TextColumn("{task.description}"))
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as display:
        bar = display.add_task("starting", total=1)
        while running or waiting:
            for job in _next_jobs(waiting, running.values(), at_once):
                waiting.remove(job)
                running[workers.submit(job)] = job
            for future in wait(running, POLL_SECONDS, FIRST_COMPLETED).done:
                future.result()
                job = running.pop(future)
                done_cost, done_runs = done_cost + job.cost, done_runs + len(job.specs)
            share = (done_cost + sum(job.cost * job.read_progress() for job in running.values())) / total_cost
            line = f"{share:4.0%}  {done_runs} of {total_runs} runs finished, {_time_left(share, since)}"
            since = since or ((monotonic(), share) if share else None)
            display.update(bar, completed=share, description=line)
            if (running or waiting) and not console.is_terminal and monotonic() - logged > LOG_EVERY_SECONDS:
                console.print(line)
                logged = monotonic()
    shutil.rmtree(folder.progress, ignore_errors=True)
