"""The layout of a results folder. Every file is written by rename, so none is ever half there."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock, Timeout

from ..tasks.errors import InputError

if TYPE_CHECKING:
    from ..models.architecture import Weights

FORMAT = 1
LOCK = ".lock"


def write_file(path: Path, content: bytes | str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.tmp")  # writers hold a lock, so one name is enough
    draft.write_bytes(content.encode() if isinstance(content, str) else content)
    draft.replace(path)


def write_json(path: Path, content: Any) -> None:
    write_file(path, json.dumps(content, indent=1, ensure_ascii=False, allow_nan=False) + "\n")


@contextmanager
def reading(path: Path) -> Iterator[Path]:
    """Name the file when it cannot be read or decoded."""
    try:
        yield path
    except Exception as error:
        cause = str(error).partition("\n")[0]
        raise InputError(
            f"{path}: missing or damaged ({cause}); restore it, or delete its run's folder and run the study again"
        ) from error


def read_json(path: Path) -> Any:
    with reading(path):
        return json.loads(path.read_bytes())


def check_format(path: Path, version: int) -> None:
    if version > FORMAT:
        raise InputError(f"{path}: format {version} is newer than {FORMAT}; upgrade reachlens to open it")


def _file_name(probe: str) -> str:
    """A plug-in's name has a colon, which not every file system takes."""
    return re.sub(r"[^\w.-]", "-", probe)


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def record_file(self) -> Path:
        """Written last: a run without one is unfinished."""
        return self.path / "run.json"

    @property
    def resume_file(self) -> Path:
        return self.path / "resume.safetensors"

    def record(self) -> dict[str, Any]:
        if not self.record_file.exists():
            return {"state": "pending", "probes": {}}
        with reading(self.record_file) as path:
            record = json.loads(path.read_bytes())
            version = int(record["format"])
        check_format(self.path, version)
        return record

    def checkpoint(self, step: int) -> Path:
        return self.path / "checkpoints" / f"{step}.safetensors"

    def weights(self, step: int) -> "Weights":
        from safetensors.torch import load_file  # opening a folder must not import torch

        with reading(self.checkpoint(step)) as path:
            return load_file(path)

    def rows(self, probe: str) -> Path:
        return self.path / "rows" / f"{_file_name(probe)}.parquet"

    def arrays(self, probe: str) -> Path:
        return self.path / "arrays" / f"{_file_name(probe)}.safetensors"

    def lock(self) -> FileLock:
        self.path.mkdir(parents=True, exist_ok=True)
        return FileLock(self.path / LOCK)


@dataclass(frozen=True)
class Folder:
    path: Path

    @property
    def manifest_file(self) -> Path:
        return self.path / "manifest.json"

    @property
    def study_file(self) -> Path:
        return self.path / "study.toml"

    @property
    def progress(self) -> Path:
        """Where running jobs leave how far they are. It exists only while a command runs."""
        return self.path / ".progress"

    def run(self, run_id: str) -> RunFolder:
        return RunFolder(self.path / "runs" / run_id)

    def is_vacant(self) -> bool:
        if not self.path.is_dir():
            return not self.path.exists()
        return all(entry.name.startswith(".") for entry in self.path.iterdir())

    @contextmanager
    def exclusively(self) -> Iterator[None]:
        lock = FileLock(self.path / LOCK)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire(blocking=False)
        except Timeout:
            raise InputError(f"{self.path}: another command is writing to it; wait for that to end") from None
        except (NotADirectoryError, PermissionError) as error:
            raise InputError(f"{self.path}: cannot write there ({error.strerror}); name another folder") from None
        try:
            yield
        finally:
            lock.release()
