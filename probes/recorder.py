"""What one run's probes have measured so far, and how it is stored."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import torch
from safetensors.torch import save
from torch import Tensor

from ..core.plugins.plugin import digest_of
from ..models.architecture import Architecture, Weights
from ..studies.planning.probe_requests import ProbeRequest
from ..studies.planning.spec import RunSpec
from ..studies.store.run_files import RunFiles
from .checkpoint import Checkpoint, Examples, at_weights
from .probe import Row, rows_frame


class Recording:
    def __init__(self, spec: RunSpec, architecture: Architecture, probes: Sequence[ProbeRequest]) -> None:
        self._architecture, self._execution = architecture, spec.training().execution
        self._requests = {request.name: request for request in probes if request.steps(spec)}
        self._steps = {name: set(request.steps(spec)) for name, request in self._requests.items()}
        self.examples = Examples(architecture.task)
        self._probes = {name: request.create(architecture) for name, request in self._requests.items()}
        self.rows_so_far: dict[str, list[tuple[int, Row]]] = {name: [] for name in self._probes}
        self.arrays_so_far: dict[tuple[str, str], dict[int, Tensor]] = {}
        self.seconds = 0.0

    def measure(self, step: int, weights: Weights, stored: bool) -> None:
        if any(step in steps for steps in self._steps.values()):
            self.add(step, at_weights(self.examples, self._architecture, weights, self._execution, stored=stored))

    def add(self, step: int, checkpoint: Checkpoint) -> None:
        due = {name: probe for name, probe in self._probes.items() if step in self._steps[name]}
        if not checkpoint.train.logits.isfinite().all():
            raise FloatingPointError
        for name, probe in due.items():
            found = probe.measure(checkpoint)
            self.rows_so_far[name].extend((step, row) for row in found.rows)
            for key, array in found.arrays.items():
                self.arrays_so_far.setdefault((name, key), {})[step] = array

    def rows(self, probe: str) -> list[Row]:
        return [row for _, row in self.rows_so_far[probe]]

    def write(self, files: RunFiles) -> dict[str, Any]:
        """Store rows and arrays, and return what `run.json` says about each probe."""
        summary = {}
        for name, probe in self._probes.items():
            steps = [step for step, _ in self.rows_so_far[name]]
            frame = rows_frame(str(name), self.rows(name))
            frame.insert(0, "step", steps)
            files.write(files.folder.rows(name), frame.to_parquet(index=False))
            arrays = {key: by_step for (owner, key), by_step in self.arrays_so_far.items() if owner == name}
            stacked = {key: torch.stack(list(by_step.values())) for key, by_step in arrays.items()}
            files.write(files.folder.arrays(name), save(stacked))
            summary[name] = {
                "steps": sorted(set(steps)),
                "options": self._requests[name].method,
                "arrays": {key: list(by_step) for key, by_step in arrays.items()},
                "signals": [asdict(signal) for signal in probe.signals()],
            } | ({"digest": digest} if (digest := digest_of(name)) else {})
        return summary
