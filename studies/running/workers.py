"""Where jobs run: a pool of processes on this machine, or a Dask cluster."""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future
from contextlib import contextmanager
from dataclasses import dataclass
from multiprocessing import resource_tracker
from pathlib import Path
from typing import Any
from uuid import uuid4

from ...core.errors import InputError
from ..planning.devices import check_machine
from ..store.folder import Folder

CONNECT_SECONDS = 10
WORKER_WAIT_SECONDS = 600  # a batch queue can take minutes to start the first worker


@dataclass(frozen=True)
class Workers:
    executor: Executor
    count: int
    takes_backlog: bool = False
    """A cluster does, for workers that join later. loky fails to shut down cleanly while it has one."""

    def submit(self, job: Callable[[], None]) -> Future[None]:
        """A worker that this starts inherits a blocked Ctrl-C, which would else end its imports with a traceback."""
        if sys.platform == "win32":  # it has no signal masks
            return self.executor.submit(job)
        resource_tracker.ensure_running()  # now, because starting it unblocks Ctrl-C
        before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        try:
            return self.executor.submit(job)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)


def default_jobs(devices: set[str]) -> int:
    """Every core; or one worker for a GPU, where runs share it by stacking."""
    from joblib import cpu_count

    return int(cpu_count()) if devices == {"cpu"} else 1


def _serve(parent: int) -> None:
    """Leave Ctrl-C to the parent, and exit if it dies: by default a worker would outlive it."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()


@contextmanager
def local_workers(count: int) -> Iterator[Workers]:
    # loky, because plain spawn fails in notebooks and in scripts without a __main__ guard.
    from joblib.externals.loky import get_reusable_executor

    one_thread = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
    pool = get_reusable_executor(count, timeout=60, initializer=_serve, initargs=(os.getpid(),), env=one_thread)
    try:
        yield Workers(pool, count)
    except BaseException as error:
        pool.shutdown(kill_workers=True)
        if isinstance(error, BrokenExecutor):
            raise ChildProcessError(
                "a worker died, perhaps for lack of memory; run the same command to go on, or lower --jobs or --stack"
            ) from error
        raise


def _worker_problem(token: Path, trainings: list[dict[str, Any]], dask_worker: Any) -> str | None:
    """Runs on each worker. Dask fills in `dask_worker`."""
    where = f"worker {dask_worker.address}"
    if not token.exists():
        return f"--out: {where} cannot see {token.parent}; use a folder that all share"
    try:
        check_machine(trainings, where)
    except InputError as error:
        return str(error)
    return None


@contextmanager
def cluster_workers(
    address: str, folder: Folder, trainings: list[dict[str, Any]], say: Callable[[str], None]
) -> Iterator[Workers]:
    try:
        from distributed import Client, KilledWorker
    except ImportError:
        raise InputError('--scheduler: Dask is not installed; run pip install ".[cluster]" in the clone') from None
    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"--scheduler: none at {address} ({cause}); start one with `dask scheduler`") from None
    with client:
        if not client.nthreads():
            say(f"Waiting for a worker to join {address}")
            try:
                client.wait_for_workers(1, timeout=WORKER_WAIT_SECONDS)
            except TimeoutError:
                raise InputError(f"--scheduler: it has no worker; run `dask worker {address} --nthreads 1`") from None
        token = folder.path / f".shared-{uuid4().hex}"
        token.touch()
        try:
            answers = client.run(_worker_problem, token, trainings)
        except ModuleNotFoundError as error:
            raise InputError(f"--scheduler: the cluster lacks {error.name}; install reachlens there") from None
        finally:
            token.unlink()
        if problem := next(filter(None, answers.values()), None):
            raise InputError(problem)
        try:
            yield Workers(client.get_executor(pure=False), len(answers), takes_backlog=True)
        except KilledWorker:
            raise ChildProcessError(
                "workers kept dying on one job, perhaps for lack of memory; give them more, or lower --stack"
            ) from None
        except CancelledError:
            raise ConnectionError(f"lost the scheduler at {address}; run the same command to go on") from None
