"""Storing what a run has measured, and then its record."""

from collections.abc import Sequence
from dataclasses import asdict

import torch
from safetensors.torch import save

from ...core.plugins.plugin import digest_of
from ...probes.probe import rows_frame
from ...probes.recorder import Recorder
from ..planning.probe_requests import ProbeRequest
from ..planning.spec import RunSpec
from .records import ProbeEntry, RunRecord, header
from .run_files import RunFiles


def write_probes(files: RunFiles, recorder: Recorder, requests: Sequence[ProbeRequest]) -> dict[str, ProbeEntry]:
    """Store rows and arrays, and return what the record must say of each probe."""
    options = {request.name: request.method for request in requests}
    entries: dict[str, ProbeEntry] = {}
    for name, probe in recorder.probes.items():
        steps = [step for step, _ in recorder.rows[name]]
        frame = rows_frame(str(name), [row for _, row in recorder.rows[name]])
        frame.insert(0, "step", steps)
        files.write(files.folder.rows(name), frame.to_parquet(index=False))
        arrays = {key: by_step for (owner, key), by_step in recorder.arrays.items() if owner == name}
        stacked = {key: torch.stack(list(by_step.values())) for key, by_step in arrays.items()}
        files.write(files.folder.arrays(name), save(stacked))
        entries[name] = {
            "steps": sorted(set(steps)),
            "options": options[name],
            "arrays": {key: list(by_step) for key, by_step in arrays.items()},
            "signals": [asdict(signal) for signal in probe.signals()],
        }
        if digest := digest_of(name):
            entries[name]["digest"] = digest
    return entries


def write_record(files: RunFiles, spec: RunSpec, seconds: float, outcome: RunRecord) -> None:
    files.commit({**header(), "spec": asdict(spec), "seconds": round(seconds, 3), **outcome})
