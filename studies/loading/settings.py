"""The settings of a run that may change when it flips. A forecast holds all of them against its history's."""

import json
import re
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

from ...core.files import KEPT_NAME
from ...core.records.logs import LOGGED_TASK
from ..planning.spec import NEWER_DEFAULTS, ResolvedStudy, RunSpec, is_external, without_name
from ..source.reading import PART
from ..source.task_files import FILE_OPTION
from ..store.records import ExamplesEntry

EXAMPLES = "task.examples"
NO_DIFFERENCE = re.compile(
    r"train\.(stage\d+\.)?(checkpoints|keep|spacing|stop|transplant_step|tuned|compile|device|host|hostname|gpu|node"
    r"|((max|num|n|total|train|training|planned)_)*(steps|epochs|iters|iterations)"
    r"|(eval|val|log|logging|save|checkpoint|ckpt)_(every|interval|freq|frequency|steps))",
    re.IGNORECASE,
)
"""How long a run was to train, where, and how often it was measured; also as a log or a `condition` may name those."""


def settings_of(
    spec: RunSpec, point: Mapping[str, Any], study: ResolvedStudy, examples: ExamplesEntry | None = None
) -> dict[str, Any]:
    """By keys such as `train.lr`. Of a run that was trained elsewhere, only what its user has said is known."""
    tables = {"task": dict(spec.task), "model": spec.model, "train": NEWER_DEFAULTS | spec.train}
    if is_external(spec.model):
        architecture = dict(study["model"].get("architecture", {}))
        named = {"architecture": architecture.pop("name")} if "name" in architecture else {}
        tables |= {"model": spec.model | named | architecture, "train": {}}
        if spec.task["name"] == LOGGED_TASK:
            tables |= {"task": without_name(study["task"]), "train": study["train"]}  # a log names no task
    found = {f"{table}.{key}": value for table, options in tables.items() for key, value in options.items()}
    found |= {f"{role}.code": digest for role, digest in spec.plugins.items()} | dict(point)
    # A file may have moved, and the one that holds given tensors is named after their split.
    if (path := found.pop(f"task.{FILE_OPTION}", None)) and not KEPT_NAME.fullmatch(name := PurePath(path).name):
        found[f"task.{FILE_OPTION}"] = name
    if examples and examples["form"]:
        found |= {"task.form": examples["form"], EXAMPLES: f"those with the checksum {examples['digest']:x}"}
    kept = {key: value for key, value in found.items() if key != PART and not NO_DIFFERENCE.fullmatch(key)}
    return dict(json.loads(json.dumps(kept)))  # as they are stored


def shared(settings: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
    """Of a history's runs, by id. Examples that each seed draws for itself are no setting."""
    if 2 * len({each.get(EXAMPLES) for each in settings.values()}) <= len(settings):
        return settings
    return {run: {key: value for key, value in each.items() if key != EXAMPLES} for run, each in settings.items()}
