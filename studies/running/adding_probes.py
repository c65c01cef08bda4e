"""Which runs of a finished folder get which further probes, and with what options."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

from ...core.errors import InputError, suggest
from ..loading.stored import StoredRun, StoredStudy
from ..planning.probe_requests import ProbeRequest
from ..source.reading import PART, within
from ..store.damage import unmet

Changes = dict[tuple[str | None, str], dict[str, Any]]
"""Options by part and probe. Those under None are for every experiment."""


def _changes(overrides: Mapping[str, Any], names: Sequence[str], parts: Sequence[str]) -> Changes:
    changes: Changes = {}
    for key, value in overrides.items():
        part, rest = None, key.replace('"', "")
        if rest.startswith(f"{PART}."):
            part, _, rest = rest.removeprefix(f"{PART}.").partition(".")
            if part not in parts:
                raise InputError(f"{key}: there is no part {part!r}; {suggest(part, parts) if parts else 'drop it'}")
        table, _, option = rest.rpartition(".")
        if (name := next((name for name in names if table == f"probe.{name}"), None)) is None:
            raise InputError(
                f"{key}: only an option of a probe that is named here can be set; write probe.{names[0]}.KEY"
            )
        changes.setdefault((part, name), {})[option] = value
    return changes


def _check_changed(request: ProbeRequest, run: StoredRun, stored: StoredStudy) -> None:
    name, wanted = request.name, request.options.checkpoints
    if isinstance(wanted, list) and (absent := set(wanted) - set(steps := run.spec.training().stored_steps())):
        raise InputError(f"probe.{name}.checkpoints: step {min(absent)} is not stored; use some of {steps}")
    if name in stored.listed_for(run) and unmet(run.record, run.spec, [request]):
        raise InputError(
            f"probe.{name}: the study lists this probe, with options of its own; change them there, and run it again"
        )
    if name in run.probes and not request.steps(run.spec) and run.probes[name].get("options", {}) != request.method:
        raise InputError(f"probe.{name}.main_only: the control runs would keep rows of other options; use false")


def requests_by_run(
    stored: StoredStudy, names: Sequence[str], overrides: Mapping[str, Any], say: Callable[[str], None]
) -> dict[str, tuple[ProbeRequest, ...]]:
    """A probe skips an experiment whose task or model it does not fit, unless it fits none."""
    changes = _changes(overrides, names, list(stored.study.get(PART, {})))
    wanted: dict[str, dict[str, ProbeRequest]] = {run.spec.id: {} for run in stored.runs}
    for name in names:
        refusals, experiments = [], [part for part in stored.experiments if stored.runs_of(part)]
        for part in experiments:
            runs, changed = stored.runs_of(part), changes.get((None, name), {}) | changes.get((part, name), {})
            usual = stored.added_probes(part).get(name, stored.experiments[part].get("probe", {}).get(name, {}))
            request = ProbeRequest(name, usual | changed, stored_only=True, renews=bool(changed))
            for run in runs if changed else ():
                _check_changed(request, run, stored)
            kinds = {
                repr((run.spec.task, run.spec.model)): run for run in runs if unmet(run.record, run.spec, [request])
            }
            models = [stored.buildable(run.spec).architecture() for run in kinds.values()]
            try:
                with within(part) if part else nullcontext():
                    for model in models:
                        request.create(model)
            except InputError as refusal:
                refusals.append((part, refusal))
                continue
            for run in runs:
                wanted[run.spec.id].setdefault(name, request)
        if refusals and len(refusals) == len(experiments):
            raise refusals[0][1]
        for part, why in refusals:
            say(f"{name} skips {f'the part {part}' if part else 'the main experiment'}. {why}")
    return {run: tuple(requests.values()) for run, requests in wanted.items()}
