"""An unfinished run's state. One file holds the optimiser and the measurements, so that they stay in step."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from ...core.plugins.plugin import digest_of
from ...core.records.runs import StartFacts
from ...probes.probe import Row
from ..planning.probe_requests import ProbeRequest
from ..planning.spec import RunSpec
from .files import reading
from .folder import RunFolder
from .run_files import RunFiles
from .sealed_tensors import read_sealed, write_sealed

OLDER_NOTES = frozenset({"step", "seconds", "probes", "rows"})


@dataclass(frozen=True)
class ResumeState:
    step: int
    """Training has come this far, and every checkpoint up to it is measured."""
    seconds: float
    purpose: str
    trainer: dict[str, Tensor]
    rows: dict[str, list[tuple[int, Row]]]
    arrays: dict[tuple[str, str], dict[int, Tensor]]
    files: RunFiles
    """Of the checkpoints that are stored so far."""
    start: StartFacts | None
    """What the regime said of the first weights. An earlier release did not save it."""

    def save(self) -> None:
        tensors = {json.dumps([key]): value for key, value in self.trainer.items()}
        for (probe, key), by_step in self.arrays.items():
            tensors |= {json.dumps([probe, key, at]): array.contiguous() for at, array in by_step.items()}
        notes = {"step": self.step, "seconds": self.seconds, "rows": self.rows, "start": self.start}
        notes |= {"files": self.files.checksums, "arrays": list(self.arrays)}
        texts = {key: json.dumps(value) for key, value in notes.items()} | {"probes": self.purpose}
        write_sealed(self.files.folder.resume_file, self.files.folder.path.name, tensors, texts)


def purpose(spec: RunSpec, probes: Sequence[ProbeRequest]) -> str:
    """What a saved state was measuring. A probe with its default options is just its name, or its hash."""
    due = sorted((request for request in probes if request.steps(spec)), key=lambda request: request.name)
    given = [
        (digest_of(request.name) or request.name, request.options.model_dump(exclude_defaults=True)) for request in due
    ]
    return json.dumps([[name, options] if options else name for name, options in given])


def load_resume_state(folder: RunFolder, spec: RunSpec, probes: Sequence[ProbeRequest]) -> ResumeState | None:
    """What an interrupted run saved, if it did so with these probes. Its checkpoints so far are checked too."""
    if not folder.resume_file.exists():
        return None
    tensors, texts = read_sealed(folder.resume_file, spec.id, older_notes=OLDER_NOTES)
    if texts["probes"] != purpose(spec, probes):
        return None
    with reading(folder.resume_file):
        notes = {key: json.loads(text) for key, text in texts.items()}
        rows = {probe: [(step, Row(*row)) for step, row in each] for probe, each in notes["rows"].items()}
        # In the order of an unbroken run, which is the order of `run.arrays`.
        arrays: dict[tuple[str, str], dict[int, Tensor]] = {(probe, key): {} for probe, key in notes.get("arrays", ())}
        trainer = {}
        for address in sorted(map(json.loads, tensors)):
            tensor = tensors[json.dumps(address)]
            if len(address) == 1:
                trainer[address[0]] = tensor
            else:
                arrays.setdefault((address[0], address[1]), {})[address[2]] = tensor.clone()
    files = RunFiles(folder, notes.get("files"))
    for step in (step for step in spec.training().stored_steps() if step <= notes["step"]):
        files.adopt(folder.checkpoint(step))
    return ResumeState(
        notes["step"], notes["seconds"], texts["probes"], trainer, rows, arrays, files, notes.get("start")
    )
