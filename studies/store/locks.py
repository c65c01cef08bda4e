"""Locks that work on any file system, and that nobody waits on for ever."""

import errno
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Literal

from filelock import BaseFileLock, FileLock, SoftFileLock, Timeout

from ...core.errors import InputError
from ...core.phrases import duration

if sys.platform != "win32":
    import fcntl

LOCK = ".lock"
NO_FLOCK = {errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP, 524}  # the last is Linux's own ENOTSUPP
NOTE_SECONDS = 10.0
PATIENCE_SECONDS = 900.0


class BusyError(InputError):
    """Another command holds a lock."""


def flock(file: IO[bytes], how: Literal["exclusive", "shared", "unlock"]) -> bool | None:
    """Whether it was granted, without waiting. None on Windows, and on a file system that has no such locks."""
    if sys.platform == "win32":
        return None
    operation = {"exclusive": fcntl.LOCK_EX, "shared": fcntl.LOCK_SH, "unlock": fcntl.LOCK_UN}[how]
    try:
        fcntl.flock(file, operation | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):  # the second is how SMB says it
        return False
    except OSError as error:
        if error.errno in NO_FLOCK:
            return None
        raise
    return True


def _has_locks(folder: Path) -> bool:
    if sys.platform != "win32":
        # Where nothing can be written, the lock itself will say so.
        with suppress(OSError), TemporaryFile(dir=folder, prefix=".") as trial:
            return flock(trial, "exclusive") is not None
    return True


def lock_in(folder: Path, name: str = "") -> BaseFileLock:
    """The system's, which ends with its process; or else a file that exists while it is held.

    That has another name, since the system's file stays, and comes along when a folder is copied.
    """
    if _has_locks(folder):
        return FileLock(folder / f"{name}{LOCK}", timeout=PATIENCE_SECONDS)
    return SoftFileLock(folder / f"{name}.held{LOCK}", timeout=PATIENCE_SECONDS)


def busy(lock: BaseFileLock, what: str) -> BusyError:
    """filelock takes over a dead holder's file only on the holder's machine."""
    if isinstance(lock, SoftFileLock):
        what += f", or if none is running, delete {lock.lock_file}"
    return BusyError(what)


def _sign_of_life(folder: Path) -> int:
    """It changes when anything under the folder is written, whatever the clocks of other machines say."""
    seen = set()
    for parent, _, names in os.walk(folder):
        for name in (name for name in names if not name.endswith(LOCK)):
            with suppress(OSError):
                status = Path(parent, name).stat()
                seen.add((parent, name, status.st_size, status.st_mtime_ns))
    return hash(frozenset(seen))


@contextmanager
def waiting_for(lock: BaseFileLock, results: Path) -> Iterator[BaseFileLock]:
    """For as long as something is written to the results folder, since the holder may have hours of training left."""
    where, before = Path(lock.lock_file).parent, None
    for attempt in count():
        with suppress(Timeout):
            held = lock.acquire(timeout=PATIENCE_SECONDS if attempt else NOTE_SECONDS)
            break
        if not attempt:
            print(f"Waiting for another process, which holds {where}", file=sys.stderr)
        if before == (before := _sign_of_life(results)):
            silent = f"has written nothing for {duration(PATIENCE_SECONDS)}"
            raise busy(lock, f"{where}: another process holds it, and {silent}; end that and try again")
    with held:
        yield lock
