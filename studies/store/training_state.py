"""What training saves in order to go on. No `run.json` lists these files, so each carries its own checksum."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import torch
from safetensors import safe_open
from safetensors.torch import save
from torch import Tensor

from ...core.plugins.plugin import digest_of
from ...core.records.runs import StartFacts
from ...models.protocols import Weights
from ...models.training.schedule import TrainOptions
from ...models.training.trainer import Trainer
from ...probes.probe import Row
from ..planning.probe_requests import ProbeRequest
from ..planning.spec import RunSpec
from .files import CHECKSUM, reading, write_file
from .folder import Folder, RunFolder
from .journal import Entry, Mark, read_whole
from .run_files import RunFiles

OLDER_NOTES = {"step", "seconds", "probes", "rows"}
WEIGHT = "weights/"


def _checksum(owner: str, tensors: Mapping[str, Tensor], notes: Mapping[str, str]) -> str:
    digest = hashlib.sha256(json.dumps([owner, notes], sort_keys=True).encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        digest.update(tensor.detach().cpu().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()


def _write_sealed(path: Path, owner: str, tensors: dict[str, Tensor], notes: dict[str, str]) -> None:
    """`owner` enters the checksum, so that a sound file in another's place is found out too."""
    write_file(path, save(tensors, notes | {CHECKSUM: _checksum(owner, tensors, notes)}))


def _read_sealed(path: Path, owner: str, older: set[str] | None = None) -> tuple[dict[str, Tensor], dict[str, str]]:
    """The tensors and the notes. A file with just the `older` notes is an earlier release's, and has no checksum."""
    with reading(path), safe_open(path, "pt") as saved:
        notes, names = dict(saved.metadata() or {}), saved.keys()
        # Copied, or the file would stay mapped, and Windows could neither replace nor delete it.
        tensors = {name: saved.get_tensor(name).clone() for name in names}
        if notes.keys() != older and notes.pop(CHECKSUM, None) != _checksum(owner, tensors, notes):
            raise ValueError("its checksum differs")
    return tensors, notes


@dataclass(frozen=True)
class ResumeState:
    """An unfinished run's. It names a place in the journal, so that the optimiser and the measurements stay in step."""

    step: int
    """Training has come this far, and every checkpoint up to it is measured."""
    seconds: float
    trainer: dict[str, Tensor]
    mark: Mark | None
    """None in an earlier release's, which held the measurements itself."""
    files: RunFiles
    """Of the checkpoints that are stored so far."""
    start: StartFacts | None
    """What the regime said of the first weights. An earlier release did not save it."""
    entries: Sequence[Entry] = ()
    """What is measured so far. Loading fills it in."""

    def save(self, spec: RunSpec, probes: Sequence[ProbeRequest]) -> None:
        tensors = {json.dumps([key]): value for key, value in self.trainer.items()}
        notes: dict[str, Any] = {"step": self.step, "seconds": self.seconds, "mark": self.mark, "start": self.start}
        notes |= {"files": self.files.checksums}
        texts = {key: json.dumps(value) for key, value in notes.items()} | {"probes": _purpose(spec, probes)}
        _write_sealed(self.files.folder.resume_file, spec.id, tensors, texts)


def _purpose(spec: RunSpec, probes: Sequence[ProbeRequest]) -> str:
    """What a saved state was measuring. A probe with its default options is just its name, or its hash."""
    due = sorted((request for request in probes if request.steps(spec)), key=lambda request: request.name)
    given = [(digest_of(each.name) or each.name, each.options.model_dump(exclude_defaults=True)) for each in due]
    return json.dumps([[name, options] if options else name for name, options in given])


def load_resume_state(folder: RunFolder, spec: RunSpec, probes: Sequence[ProbeRequest]) -> ResumeState | None:
    """What an interrupted run saved, if it did so with these probes. Its checkpoints so far are checked too."""
    if not folder.resume_file.exists():
        return None
    tensors, texts = _read_sealed(folder.resume_file, spec.id, OLDER_NOTES)
    if texts["probes"] != _purpose(spec, probes):
        return None
    with reading(folder.resume_file):
        notes = {key: json.loads(text) for key, text in texts.items()}
        by_address = {tuple(json.loads(name)): tensor for name, tensor in tensors.items()}
        trainer = {address[0]: by_address.pop(address) for address in sorted(by_address) if len(address) == 1}
        mark = Mark(*notes["mark"]) if "mark" in notes else None
        so_far = mark and read_whole(folder, mark)
        entries = so_far.entries if so_far else _older_entries(notes, by_address)
    files = RunFiles(folder, notes.get("files"))
    for step in (step for step in spec.training().stored_steps() if step <= notes["step"]):
        files.adopt(folder.checkpoint(step))
    return ResumeState(notes["step"], notes["seconds"], trainer, mark, files, notes.get("start"), entries)


def _older_entries(notes: Mapping[str, Any], arrays: Mapping[tuple[Any, ...], Tensor]) -> list[Entry]:
    """An earlier release saved every row among the notes, and each array under its probe, name and step."""
    steps = {step for rows in notes["rows"].values() for step, _ in rows} | {step for *_, step in arrays}
    entries = {step: Entry(step, {}, {}, {}) for step in sorted(steps)}
    for probe, rows in notes["rows"].items():
        for step, row in rows:
            entries[step].rows.setdefault(probe, []).append(Row(*row))
    order = {(probe, key): place for place, (probe, key) in enumerate(notes.get("arrays", ()))}
    for probe, key, step in sorted(arrays, key=lambda address: order.get(address[:2], 0)):
        entries[step].arrays.setdefault(probe, {})[key] = arrays[probe, key, step]
    return list(entries.values())


class SavedState(NamedTuple):
    """A run's where its forks begin, or a fork's own while it trains."""

    step: int
    weights: Weights
    optimiser: dict[str, Tensor]
    notes: Any = None

    @classmethod
    def of(cls, trainer: Trainer, row: int, notes: Any = None) -> Self:
        optimiser = {name: part for name, part in trainer.state(row).items() if name != "row"}
        return cls(trainer.step, trainer.weights(row), optimiser, notes)

    def write(self, path: Path) -> None:
        notes = {"notes": json.dumps(self.notes)} if self.notes else {}  # safetensors writes several in any order
        tensors = self.optimiser | {WEIGHT + name: weight for name, weight in self.weights.items()}
        _write_sealed(path, f"{path.parent.name} {path.name}", tensors | {"step": torch.tensor(self.step)}, notes)

    @classmethod
    def read(cls, path: Path) -> Self:
        tensors, notes = _read_sealed(path, f"{path.parent.name} {path.name}")
        weights = {name.removeprefix(WEIGHT): tensors.pop(name) for name in list(tensors) if name.startswith(WEIGHT)}
        return cls(int(tensors.pop("step")), weights, tensors, json.loads(notes.get("notes", "null")))


class FirstStage:
    """Several runs share it. One of them trains it, and the others read its weights at each checkpoint."""

    def __init__(self, results: Folder, name: str, training: TrainOptions) -> None:
        self.folder, self.steps = results.stage(name), training.own_measured()

    @property
    def is_trained(self) -> bool:
        return all(self.folder.checkpoint(step).exists() for step in self.steps)

    def offer(self, step: int, weights: Weights) -> None:
        """Store them, if the stage still lacks that step."""
        if step in self.steps and not self.folder.checkpoint(step).exists():
            _write_sealed(self.folder.checkpoint(step), self._owner(step), weights, {})

    def read(self, step: int) -> Weights:
        return _read_sealed(self.folder.checkpoint(step), self._owner(step))[0]

    def _owner(self, step: int) -> str:
        return f"{self.folder.path.name} {step}"


@contextmanager
def claiming(stages: Sequence[FirstStage]) -> Iterator[None]:
    """Wait for whoever trains these stages, and hold those that are still to train until the block ends."""
    with ExitStack() as held:
        for stage in sorted(stages, key=lambda stage: stage.folder.path):
            lock = held.enter_context(stage.folder.locked())
            if stage.is_trained:
                lock.release()
        yield
