"""What the report is told of a results folder."""

from __future__ import annotations

from collections import defaultdict
from typing import TYPE_CHECKING, Any

import pandas as pd
import tomli_w

from ...probes import ALWAYS_MEASURED
from ...reports.analysis.evidence import Evidence, Missing, RunEvidence, Signal, Stage
from ...core.phrases import count, listed
from ..source.parts import PART
from ..planning.regimes import MAIN
from .run import Run

if TYPE_CHECKING:
    from .results import Results


def lacking_probes(results: Results) -> list[str]:
    """A sentence for each probe that an interrupted command left some finished runs without."""
    tables, lacking = {None: results.study, **results.study.get(PART, {})}, defaultdict[str, set[str]](set)
    for part, table in tables.items():
        for name in (*table["probes"], *(() if part else results._added_probes())):
            runs = results._runs_of(part)
            # Most probes skip the control regimes.
            regimes = {MAIN, *(run.regime for run in runs if name in run.probes)}
            lacking[name] |= {run.id for run in runs if run.regime in regimes and name not in run.probes}
    return [
        f"The probe {name} is missing from {count(len(ids), 'finished run')}; repeat the command that added it."
        for name, ids in lacking.items()
        if ids
    ]


def _commands(results: Results) -> list[str]:
    if any(run._spec.is_external for run in results.runs):
        return [
            'studies.analyse("study.toml", checkpoints, "again")  # in Python, with the same controls and task_seed'
        ]
    added, trust = results._added_probes(), " --trust" * any(run._spec.plugins for run in results.runs)
    return [
        "reachlens run study.toml --out again",
        *[f"reachlens probe again {' '.join(added)}{trust}"] * bool(added),
    ]


def _plugin_notes(results: Results) -> list[str]:
    named = [f"the {held['role']} {name} (hash {held['digest']})" for name, held in results._plugins.items()]
    mend = "Put each module beside study.toml; a name without a module comes from a script or a notebook."
    return [f"This folder does not hold the code of {listed(named)}. {mend}"] if named else []


def evidence(results: Results) -> Evidence:
    manifest = results._manifest
    common = {"primary": results.study["primary"], "scorecard": results.study.get("scorecard", False)}
    return Evidence(
        name=manifest["name"],
        measurements=_measurements_of(results, None),
        runs=_evidence_of(results, None),
        amount=manifest["amount"],
        missing=[
            Missing(*(entry[key] for key in ("id", "seed", "regime", "point", "state", "error")))
            for entry in results.failed + results.pending
        ],
        study=tomli_w.dumps(results.study),
        commands=_commands(results),
        environment={"device": manifest["device"], "machine": manifest["machine"]} | manifest["versions"],
        notes=manifest["notes"] + lacking_probes(results) + _plugin_notes(results),
        **common,
        parts={
            name: Evidence(name, _measurements_of(results, name), _evidence_of(results, name), amount=amount, **common)
            for name, amount in manifest.get("part_amounts", {}).items()
        },
    )


def _measurements_of(results: Results, part: str | None) -> pd.DataFrame:
    rows = results.measurements
    return rows[rows["run"].isin(results._points_in(part))] if PART in results.study else rows


def _evidence_of(results: Results, part: str | None) -> list[RunEvidence]:
    points = results._points_in(part)
    return [_run_evidence(run, points[run.id]) for run in results._runs_of(part)]


def _run_evidence(run: Run, point: dict[str, Any]) -> RunEvidence:
    signals = {
        signal["name"]: Signal(**signal | {"array": signal["array"] and f"{probe}/{signal['array']}"})
        for probe, held in run._record["probes"].items()
        for signal in held["signals"]
    }
    words = run._files.json(run._folder.words_file)
    # Only a built-in model's options say how deep it is.
    foreign = run._spec.is_external or "model" in run._spec.plugins
    depth = {"n_layers": len(run._record["sites"]) - 1} if foreign else {}
    return RunEvidence(
        *(run.id, run.seed, run.regime, point, run.audit, signals, run.arrays, run._spec.task, words),
        cooldown=run._spec.train["cooldown"],
        model=run._spec.model | depth,
        # Where the record does not say, the only regime beside the main one was random labels.
        should_fail=run._record.get("should_fail", True),
        start=run._record.get("start", {}),
        stages=[Stage(**{key: each[key] for key in Stage._fields}) for each in run._record.get("stages", ())],
        has_model=ALWAYS_MEASURED in run.probes,
    )
