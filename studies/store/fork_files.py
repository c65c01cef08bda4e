"""A run's forks on disk. They lie apart from the runs, so that nothing can take one for a run."""

from pathlib import Path
from typing import Any, Literal, TypedDict

from ..planning.forks import Fork
from .files import read_record, reading, remove, sealed, write_json
from .folder import Folder
from .records import FORMAT, RunRecord


class ForkRecord(TypedDict, total=False):
    outcome: Literal["trained", "diverged", "flipped before"]
    parts: list[str]  # those that it edited
    steps: list[int]
    curves: dict[str, list[float | None]]  # by metric or signal, at each of the steps
    seconds: float


class ForkFiles:
    """Whoever writes holds the run's lock."""

    def __init__(self, results: Folder, run_id: str) -> None:
        self._run = results.run(run_id)
        self.path = results.forks(run_id)

    def state_file(self, step: int) -> Path:
        """The run's own weights and optimiser there."""
        return self.path / f"step{step}.safetensors"

    def resume_file(self, name: str) -> Path:
        return self.path / f"{name}.resume.safetensors"

    def record_file(self, fork: Fork) -> Path:
        return self.path / f"{fork.id}.json"

    def owner(self, name: str, run: RunRecord) -> str:
        """A run that was trained again and came out otherwise, as on a GPU, no longer owns its earlier forks."""
        last = self._run.checkpoint(run["stored_steps"][-1]).relative_to(self._run.path).as_posix()
        return f"{self.path.name} {name} {run.get('files', {}).get(last)}"

    def record(self, fork: Fork, run: RunRecord) -> ForkRecord | None:
        """None unless this fork of this finished run has ended."""
        if not self.record_file(fork).exists():
            return None
        with reading(self.record_file(fork)) as path:
            held: Any = read_record(path)
            return held if held["owner"] == self.owner(fork.id, run) else None

    def write(self, fork: Fork, run: RunRecord, record: ForkRecord) -> None:
        edit = {"edit": fork.edit.changed(), "is_matched": fork.is_matched} if fork.edit else {}
        what = {"format": FORMAT, "owner": self.owner(fork.id, run), "step": fork.step, "copy": fork.copy, **edit}
        write_json(self.record_file(fork), sealed(what | record))
        remove(self.resume_file(fork.id))
