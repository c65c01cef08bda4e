"""An unfinished run's measurements, in a file that only grows, so that anyone can read it while it is written.

An entry is a line, with a checksum and JSON, and then its arrays as safetensors. The first is the heading. Each
checksum covers the entries before it too, so a reader always gets a true beginning of one journal.
"""

from __future__ import annotations

import json
import os
import time
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple, NotRequired, TypedDict
from zlib import crc32

from ...core.plugins.plugin import digest_of
from ...core.records.audit import Audit, accuracy_bar
from ...core.records.rows import Row
from ..planning.spec import RunSpec
from .files import patiently, reading, remove
from .folder import RunFolder
from .locks import flock
from .records import ExamplesEntry, ProbeEntry

if TYPE_CHECKING:
    from torch import Tensor

    from ...probes.probe import Measurement
    from ...probes.recorder import Recorder

READER_SECONDS = 1.0


class Heading(TypedDict):
    spec: dict[str, Any]  # the fields of its `RunSpec`
    probes: dict[str, ProbeEntry]  # with only `signals` and `digest`
    bar: float  # the held-out accuracy at which it flips
    plateaus: NotRequired[list[float]]  # the loss on each, for a flip that is a step of the loss
    sites: NotRequired[list[str]]  # of a watched run
    examples: NotRequired[ExamplesEntry]  # likewise


class Mark(NamedTuple):
    """A place between two entries."""

    size: int = 0
    checksum: int = 0


class Entry(NamedTuple):
    """What was measured at one step, by probe. `notes` are the writer's own."""

    step: int
    rows: dict[str, list[Row]]
    arrays: dict[str, dict[str, Tensor]]
    notes: dict[str, Any]

    def measured(self) -> dict[str, Measurement]:
        from ...probes.probe import Measurement  # reading rows must not import torch

        return {
            name: Measurement(self.rows.get(name, []), self.arrays.get(name, {})) for name in self.rows | self.arrays
        }


@dataclass(frozen=True)
class SoFar:
    """A journal as it was read. `entries` are in the order written, and a step may come more than once."""

    heading: Heading
    entries: list[Entry] = field(repr=False)
    mark: Mark
    written_at: float
    """When it last grew, in seconds since 1970."""

    def rows(self, probe: str) -> list[tuple[int, Row]]:
        """In step order. A step that came again replaces its first showing."""
        latest = {entry.step: entry.rows[probe] for entry in self.entries if probe in entry.rows}
        return [(step, row) for step in sorted(latest) for row in latest[step]]

    def restore(self, recorder: Recorder) -> None:
        """Give a recorder all of it, as if it had just measured it."""
        for entry in self.entries:
            recorder.keep(entry.step, entry.measured())


def heading_of(spec: RunSpec, recorder: Recorder, audit: Audit) -> Heading:
    probes = {}
    for name, probe in recorder.probes.items():
        probes[name] = ProbeEntry(signals=[asdict(signal) for signal in probe.signals()])
        if digest := digest_of(name):
            probes[name]["digest"] = digest
    plateaus = [each["loss"] for each in audit.get("plateaus", ())]
    return {"spec": asdict(spec), "probes": probes, "bar": accuracy_bar(audit), "plateaus": plateaus}


class Journal:
    """The writer, who holds the run's lock. It starts afresh, or goes on from `mark` and drops what lies beyond.

    Until it is closed, or its process ends, `is_being_written` is true.
    """

    def __init__(self, folder: RunFolder, heading: Heading, mark: Mark | None = None) -> None:
        self._path, self._mark = folder.journal_file, mark or Mark()
        folder.path.mkdir(parents=True, exist_ok=True)
        if mark is None:
            remove(self._path)
        self._file = self._path.open("xb" if mark is None else "r+b", buffering=0)
        # A reader holds it only between two system calls. A killed loop's child may keep it, and writes nothing.
        deadline = time.monotonic() + READER_SECONDS
        while flock(self._file, "exclusive") is False and time.monotonic() < deadline:
            time.sleep(0.005)
        if mark is None:
            self._write({"heading": heading})
        else:
            self._file.truncate(mark.size)

    def append(self, step: int, measured: Mapping[str, Measurement], **notes: Any) -> None:
        """Add what `Recorder.observe` returned. `notes` must be JSON."""
        from safetensors.torch import save

        arrays = {(probe, key): array for probe, found in measured.items() for key, array in found.arrays.items()}
        # Copied, because safetensors refuses views and tensors that share memory.
        copies = {str(place): array.detach().cpu().contiguous().clone() for place, array in enumerate(arrays.values())}
        rows = {probe: found.rows for probe, found in measured.items()}
        self._write({"step": step, "rows": rows, "arrays": list(arrays), "notes": notes}, save(copies))

    def forget_from(self, step: int) -> None:
        """Take back that step and all later ones, for a loop that goes on from an earlier checkpoint."""
        self._write({"forget_from": step})

    def sync(self) -> Mark:
        """Make all so far outlast a power cut. Without this, it outlasts only a kill."""
        try:
            os.fsync(self._file.fileno())
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(self._path)) from None
        return self._mark

    def close(self) -> None:
        if not self._file.closed:
            flock(self._file, "unlock")  # a forked child, such as a DataLoader's, would keep it
        self._file.close()

    def discard(self) -> None:
        """For a run whose record is written."""
        self.close()
        remove(self._path)

    def _write(self, content: dict[str, Any], arrays: bytes = b"") -> None:
        text = json.dumps(content | {"follows": [len(arrays), crc32(arrays)]}).encode()
        checksum = crc32(text, self._mark.checksum)
        left = memoryview(b"%08x %b\n%b" % (checksum, text, arrays))
        try:
            self._file.seek(self._mark.size)
            while left:
                left = left[self._file.write(left) :]
        except OSError as error:
            self._file.truncate(self._mark.size)
            raise OSError(error.errno, error.strerror, str(self._path)) from None
        self._mark = Mark(self._file.tell(), checksum)


def is_being_written(folder: RunFolder) -> bool | None:
    """Whether a living process has the journal open to write. Without `flock`, as on Windows, nobody can say."""
    try:
        with patiently(lambda: folder.journal_file.open("rb")) as file:
            is_free = flock(file, "shared")
    except FileNotFoundError:
        return False
    return None if is_free is None else not is_free


def read_rows(folder: RunFolder) -> SoFar | None:
    """The rows so far, without arrays, up to the first entry that is not whole. It takes no lock."""
    try:
        with patiently(lambda: folder.journal_file.open("rb")) as file:
            return _gathered(file, _contents(file, with_arrays=False), folder)
    except FileNotFoundError:
        return None


def read_whole(folder: RunFolder, until: Mark | None = None) -> SoFar | None:
    """Rows and arrays, for whoever goes on writing or finishes the run.

    Only a last entry that was cut short is passed over. Other damage raises, and so does a journal without `until`.
    """
    if until is None and not folder.journal_file.exists():
        return None
    with reading(folder.journal_file) as path, path.open("rb") as file:
        found = _gathered(file, _contents(file, with_arrays=True, until=until), folder)
        if until is None:
            file.seek(found.mark.size if found else 0)
            is_damaged = sum(b'"follows": [' in line for line in file) > 1
        else:
            is_damaged = found is None or found.mark != until
        if is_damaged:
            raise ValueError("its checksum differs")
    return found


def _contents(
    file: BinaryIO, *, with_arrays: bool, until: Mark | None = None
) -> Iterator[tuple[dict[str, Any], bytes, Mark]]:
    mark = Mark()
    while mark != until and (line := file.readline()).endswith(b"\n"):
        checksum = crc32(line[9:-1], mark.checksum)
        if line[:9] != b"%08x " % checksum:
            return
        content = json.loads(line[9:])
        (size, of_arrays), arrays = content["follows"], b""
        if not with_arrays:
            file.seek(size, os.SEEK_CUR)
        elif crc32(arrays := file.read(size)) != of_arrays or len(arrays) != size:
            return
        mark = Mark(file.tell(), checksum)
        yield content, arrays, mark


def _gathered(
    file: BinaryIO, contents: Iterator[tuple[dict[str, Any], bytes, Mark]], folder: RunFolder
) -> SoFar | None:
    first, _, mark = next(contents, ({}, b"", Mark()))
    if not first or first["heading"]["spec"]["id"] != folder.path.name:
        return None
    entries: list[Entry] = []
    for content, arrays, mark in contents:  # noqa: B007 (the last mark is the journal's)
        if "forget_from" in content:
            entries = [entry for entry in entries if entry.step < content["forget_from"]]
        else:
            rows = {probe: [Row(*row) for row in each] for probe, each in content["rows"].items()}
            entries.append(Entry(content["step"], rows, _arrays(content["arrays"], arrays), content["notes"]))
    return SoFar(first["heading"], entries, mark, os.fstat(file.fileno()).st_mtime)


def _arrays(names: list[list[str]], content: bytes) -> dict[str, dict[str, Tensor]]:
    arrays: dict[str, dict[str, Tensor]] = {}
    if content:
        from safetensors.torch import load

        tensors = load(content)
        for place, (probe, key) in enumerate(names):
            arrays.setdefault(probe, {})[key] = tensors[str(place)]
    return arrays
