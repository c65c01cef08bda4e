"""Whether a study may go into a folder that already holds one."""

from typing import Any

from ..tasks.errors import InputError
from .folder import Folder
from .manifest import NoStudyError, read_manifest
from .parts import PART, within
from .plan import Plan, PlannedRun
from .regimes import MAIN
from .requests import SCOPE, study_requests
from .source import SECTIONS


def check_extends(folder: Folder, plan: Plan) -> None:
    """More seeds, controls, probes, probed checkpoints or sweep values extend a folder. Any other change is refused."""
    if folder.is_vacant():
        return
    try:
        manifest = read_manifest(folder)
    except NoStudyError:
        raise InputError(f"--out: {folder.path} holds no reachlens study; name a new or empty folder") from None
    _check_experiment(folder, manifest["study"], plan.study, [run for run in plan.runs if PART not in run.point])
    for name, part in manifest["study"].get(PART, {}).items():
        if name not in plan.study.get(PART, {}):
            raise InputError(f"part.{name}: {folder.path} holds this part; keep it, or name another --out")
        with within(name):
            runs = [run for run in plan.runs if run.point.get(PART) == name]
            _check_experiment(folder, manifest["study"] | part, plan.study | plan.study[PART][name], runs)
    planned = {run.spec.id for run in plan.runs}
    # Control runs may drop out of the plan, when a higher density joins the sweep.
    if any(run["regime"] == MAIN and run["id"] not in planned for run in manifest["runs"]):
        raise InputError(f"--out: {folder.path} holds runs with other settings or data; name another folder")


def _check_experiment(folder: Folder, stored: dict[str, Any], study: dict[str, Any], runs: list[PlannedRun]) -> None:
    held, wanted = _choices(stored), _choices(study)
    for key, values in held.items():
        if any(value not in wanted.get(key, ()) for value in values):
            raise InputError(
                f"{key}: {folder.path} holds a study with {_show(values)}, and this one has "
                f"{_show(wanted.get(key, []))}; keep what it holds, or name another --out"
            )
    now = {request.name: request for request in study_requests(study)}
    for before in study_requests(stored):
        if any(set(before.steps(run.spec)) - set(now[before.name].steps(run.spec)) for run in runs):
            raise InputError(
                f"probe.{before.name}: {folder.path} holds checkpoints or runs that these options leave out; "
                "keep what it holds, or name another --out"
            )


def _choices(study: dict[str, Any]) -> dict[str, list[Any]]:
    """Each key with the values it takes. `primary` counts as one value: it is fixed before training."""
    choices = {key: study[key] for key in ("seeds", "controls", "probes")}
    limit = study.get("control_seeds", "all")
    choices["control_seeds"] = study["seeds"][: None if limit == "all" else limit] if study["controls"] else []
    choices["primary"] = [sorted(study["primary"])]
    choices |= {f"{section}.{key}": [value] for section in SECTIONS for key, value in study[section].items()}
    for name, options in study.get("probe", {}).items():
        choices |= {f"probe.{name}.{key}": [value] for key, value in options.items() if key not in SCOPE}
    return choices | study["sweep"]


def _show(values: list[Any]) -> str:
    return ", ".join(map(str, values)) or "none"
