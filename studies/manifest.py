"""The manifest: which runs a folder's study has, and what they ran on."""

import os
import platform
from importlib.metadata import version
from typing import Any

import tomli_w

from .folder import FORMAT, Folder, write_file, write_json
from .plan import Plan

LIBRARIES = ("reachlens", "torch", "transformer-lens", "numpy", "pandas")


def write_plan(folder: Folder, plan: Plan, *, training: bool) -> None:
    """Record the study. A command that trains nothing keeps the account of what trained the runs."""
    earlier = folder.manifest() if folder.holds_study() else {}
    environment: dict[str, Any] = {
        "versions": {name: version(name) for name in LIBRARIES} | {"python": platform.python_version()},
        "machine": f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores",
    }
    if not training:
        environment = {key: earlier.get(key, value) for key, value in environment.items()}
    runs = [
        {
            "id": run.spec.id,
            "seed": run.spec.seed,
            "regime": run.spec.regime,
            "point": run.point,
            "state": "pending",
        }
        for run in plan.runs
    ]
    manifest = {
        "format": FORMAT,
        "name": earlier.get("name", plan.name),
        **environment,
        "device": ", ".join(sorted({run.spec.train["device"] for run in plan.runs})),
        "notes": path_notes(plan),
        "amount": plan.amount,
        "study": plan.study,
        "runs": runs,
    }
    write_json(folder.manifest_file, manifest)
    write_file(folder.path / "study.toml", tomli_w.dumps(plan.study))


def path_notes(plan: Plan) -> list[str]:
    """A sentence for each setting that the training path cannot honour."""
    notes = set()
    for run in plan.runs:
        tuned = run.spec.train["tuned"]
        if tuned and run.untuned_because:
            notes.add(f"Training uses the plain TransformerLens path, because {run.untuned_because}.")
        if run.spec.train["compile"] and (run.untuned_because or not tuned):
            notes.add("train.compile has no effect on the plain path.")
    return sorted(notes)
