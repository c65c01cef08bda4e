"""What one run's probes have measured so far, and how it is stored."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import save
from torch import Tensor

from ..models.architecture import Architecture, Weights
from ..probes.checkpoint import Checkpoint, Examples, at_weights
from ..probes.probe import Row, rows_frame
from ..tasks.plugin import digest_of
from .folder import RunFolder, reading, write_file
from .requests import Request
from .spec import RunSpec


class Recording:
    def __init__(self, spec: RunSpec, architecture: Architecture, probes: Sequence[Request]) -> None:
        self._architecture, self._execution = architecture, spec.training().execution
        self._requests = {request.name: request for request in probes if request.steps(spec)}
        self._steps = {name: set(request.steps(spec)) for name, request in self._requests.items()}
        self.examples = Examples(architecture.task)
        self._probes = {name: request.create(architecture) for name, request in self._requests.items()}
        self._rows: dict[str, list[tuple[int, Row]]] = {name: [] for name in self._probes}
        self._arrays: dict[tuple[str, str], dict[int, Tensor]] = defaultdict(dict)
        self._purpose, self.seconds = _purpose(spec, probes), 0.0

    def measure(self, step: int, weights: Weights, stored: bool) -> None:
        if any(step in steps for steps in self._steps.values()):
            self.add(step, at_weights(self.examples, self._architecture, weights, self._execution, stored=stored))

    def add(self, step: int, checkpoint: Checkpoint) -> None:
        due = {name: probe for name, probe in self._probes.items() if step in self._steps[name]}
        if not checkpoint.train.logits.isfinite().all():
            raise FloatingPointError
        for name, probe in due.items():
            found = probe.measure(checkpoint)
            self._rows[name].extend((step, row) for row in found.rows)
            for key, array in found.arrays.items():
                self._arrays[name, key][step] = array

    def rows(self, probe: str) -> list[Row]:
        return [row for _, row in self._rows[probe]]

    def write(self, folder: RunFolder) -> dict[str, Any]:
        """Store rows and arrays, and return what `run.json` says about each probe."""
        summary = {}
        for name, probe in self._probes.items():
            steps = [step for step, _ in self._rows[name]]
            frame = rows_frame(str(name), self.rows(name))
            frame.insert(0, "step", steps)
            write_file(folder.rows(name), frame.to_parquet(index=False))
            arrays = {key: by_step for (owner, key), by_step in self._arrays.items() if owner == name}
            stacked = {key: torch.stack(list(by_step.values())) for key, by_step in arrays.items()}
            write_file(folder.arrays(name), save(stacked))
            summary[name] = {
                "steps": sorted(set(steps)),
                "options": self._requests[name].method,
                "arrays": {key: list(by_step) for key, by_step in arrays.items()},
                "signals": [asdict(signal) for signal in probe.signals()],
            } | ({"digest": digest} if (digest := digest_of(name)) else {})
        return summary

    def save_midway(self, folder: RunFolder, step: int, trainer_state: dict[str, Tensor]) -> None:
        """One file holds the optimiser and the measurements, so they cannot fall out of step."""
        tensors = {json.dumps([key]): value for key, value in trainer_state.items()}
        for (probe, key), by_step in self._arrays.items():
            tensors |= {json.dumps([probe, key, at]): array.contiguous() for at, array in by_step.items()}
        notes = {
            "step": str(step),
            "seconds": str(self.seconds),
            "probes": self._purpose,
            "rows": json.dumps(self._rows),
        }
        write_file(folder.resume_file, save(tensors, notes))

    def load_midway(self, folder: RunFolder) -> dict[str, Tensor]:
        """Take up the saved measurements, and return the trainer's state."""
        trainer_state = {}
        with reading(folder.resume_file) as path, safe_open(path, "pt") as saved:
            self.seconds = float(saved.metadata()["seconds"])
            for probe, rows in json.loads(saved.metadata()["rows"]).items():
                self._rows[probe] = [(step, Row(*row)) for step, row in rows]
            for address in sorted(map(json.loads, saved.keys())):
                tensor = saved.get_tensor(json.dumps(address)).clone()
                if len(address) == 1:
                    trainer_state[address[0]] = tensor
                else:
                    self._arrays[address[0], address[1]][address[2]] = tensor
        return trainer_state


def _purpose(spec: RunSpec, probes: Sequence[Request]) -> str:
    """What a saved state was measuring. A probe with its default options is just its name, or its hash."""
    due = sorted((request for request in probes if request.steps(spec)), key=lambda request: request.name)
    given = [
        (digest_of(request.name) or request.name, request.options.model_dump(exclude_defaults=True)) for request in due
    ]
    return json.dumps([[name, options] if options else name for name, options in given])


def midway_step(folder: RunFolder, spec: RunSpec, probes: Sequence[Request]) -> int | None:
    """The step that an interrupted run can go on from, if it saved one with these probes."""
    if not folder.resume_file.exists():
        return None
    with reading(folder.resume_file) as path, safe_open(path, "pt") as saved:
        notes = saved.metadata()
        return int(notes["step"]) if notes["probes"] == _purpose(spec, probes) else None
