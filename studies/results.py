"""A results folder, opened. The table, findings and report are all rebuilt from the per-run files."""

import re
from functools import cached_property
from itertools import product
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import tomli_w

from ..reports.evidence import Evidence, Missing, RunEvidence, Signal, Stage
from ..reports.wording import count, listed
from .display import Findings, results_html
from .files import read_json, write_file, write_json
from .folder import Folder
from .manifest import read_manifest, with_records
from .parts import PART
from .plugins import Trust, without_stale_rows
from .stored_run import Run

__all__ = ["Results", "Run", "load", "publish", "report"]

COLUMNS = ["run", "seed", "regime", "step", "probe", "metric", "site", "position", "variable", "control", "value"]


class Results:
    """`runs` are the finished runs. `failed` and `pending` list the others, as in the manifest."""

    def __init__(self, path: Path, trust: Trust | None = None) -> None:
        self.path, self._folder, self._trust = path, Folder(path), trust or Trust()
        manifest = read_manifest(self._folder)
        self._plugins: dict[str, Any] = manifest.get("plugins", {})
        stored = (self._folder.run(entry["id"]).record() for entry in manifest["runs"])
        records = [without_stale_rows(record, self._plugins) for record in stored]
        self._manifest = with_records(manifest, records)
        self.study: dict[str, Any] = manifest["study"]
        self.runs = [
            Run(self._folder.run(entry["id"]), record, entry["point"], self._plugin)
            for entry, record in zip(manifest["runs"], records, strict=True)
            if record["state"] == "done"
        ]
        self.failed, self.pending = (
            [entry for entry in self._manifest["runs"] if entry["state"] == state] for state in ("failed", "pending")
        )

    def __repr__(self) -> str:
        counts = f"{len(self.runs)} runs, {len(self.failed)} failed, {len(self.pending)} pending"
        return f"Results({str(self.path)!r}: {counts})"

    def _repr_html_(self) -> str:
        tally = f"{count(len(self.runs), 'run')} finished, {len(self.failed)} failed, {len(self.pending)} pending"
        return results_html(self._manifest["name"], tally, self.findings, self.failed, self.report_path)

    def _plugin(self, role: str, name: str, digest: str) -> str:
        home = self._plugins.get(name, {}).get("folder")
        return self._trust.plugin(role, name, digest, [self.path, *([Path(home)] if home else [])])

    @property
    def report_path(self) -> Path:
        return self.path / "report.html"

    @cached_property
    def measurements(self) -> pd.DataFrame:
        """A row per aggregate, with a column for each swept key."""
        parts = self.study.get(PART, {})
        swept = list(dict.fromkeys(key for each in (self.study, *parts.values()) for key in each["sweep"]))
        swept = [PART, *swept] if parts else swept
        tables, owners = [], []
        for place, run in enumerate(self.runs):
            for probe in sorted(run.probes):
                with run._ledger.reading(run._folder.rows(probe)) as path:
                    tables.append(pq.read_table(path))
                owners.append(place)
        if not tables:
            return pd.DataFrame(columns=COLUMNS + swept)
        table = pa.concat_tables(tables, promote_options="permissive")
        further = [name for name in table.column_names if name not in COLUMNS]
        whole = [name for name in further if pa.types.is_integer(table[name].type)]
        rows = table.to_pandas().astype(dict.fromkeys(whole, "Int64"))
        runs = pd.DataFrame(
            [
                {"run": run.id, "seed": run.seed, "regime": run.regime} | {key: _setting(run, key) for key in swept}
                for run in self.runs
            ]
        )
        runs = runs.assign(
            **{key: runs[key].convert_dtypes() for key in runs.select_dtypes(float) if runs[key].hasnans}
        )
        # A key such as model.d_mlp can mix numbers and words, which no column type holds.
        runs = runs.astype({name: "str" for name in runs if runs[name].dtype == object})
        runs = runs.astype({name: "category" for name in runs if runs[name].dtype == "str"})
        runs = runs.take(pd.Index(owners).repeat([len(table) for table in tables])).reset_index(drop=True)
        return runs.join(rows)[COLUMNS + further + swept]

    @cached_property
    def findings(self) -> list[dict[str, Any]]:
        """What findings.json holds: `id`, `claim`, `verdict`, `estimate`, `interval`, `seeds` and more."""
        if (stored := self._folder.findings_file).exists():
            return Findings(read_json(stored))
        from ..reports.report import Report

        return Findings(Report(self._evidence()).findings())

    def _runs_of(self, part: str | None) -> list[Run]:
        """None is the main experiment."""
        points = self._points_in(part)
        return [run for run in self.runs if run.id in points]

    def _points_in(self, part: str | None) -> dict[str, dict[str, Any]]:
        """By run id, for the experiment's own runs and those that it shares with an earlier one."""
        points = {}
        for entry in self._manifest["runs"]:
            if entry["point"].get(PART) == part:
                points[entry["id"]] = {key: value for key, value in entry["point"].items() if key != PART}
            elif part in entry.get("shared", {}):
                points[entry["id"]] = entry["shared"][part]
        return points

    def _added_probes(self) -> tuple[str, ...]:
        """Those that `reachlens probe` measured, and that the study does not list."""
        tables, runs = self.study.get(PART, {}), {run.id: run for run in self._runs_of(None)}
        held = {
            name
            for entry in self._manifest["runs"]
            if entry["id"] in runs
            for name in runs[entry["id"]].probes
            if not any(name in tables[part]["probes"] for part in entry.get("shared", {}))
        }
        return tuple(sorted(held - {"behaviour", *self.study["probes"]}))

    def _commands(self) -> list[str]:
        if any(run._spec.is_outside for run in self.runs):
            return [
                'studies.analyse("study.toml", checkpoints, "again")  # in Python, with the same controls and task_seed'
            ]
        added, trust = self._added_probes(), " --trust" * any(run._spec.plugins for run in self.runs)
        return [
            "reachlens run study.toml --out again",
            *[f"reachlens probe again {' '.join(added)}{trust}"] * bool(added),
        ]

    def _plugin_notes(self) -> list[str]:
        named = [f"the {held['role']} {name} (hash {held['digest']})" for name, held in self._plugins.items()]
        mend = "Put each module beside study.toml; a name without a module comes from a script or a notebook."
        return [f"This folder does not hold the code of {listed(named)}. {mend}"] if named else []

    def _evidence(self) -> Evidence:
        manifest = self._manifest
        common = {"primary": self.study["primary"], "scorecard": self.study.get("scorecard", False)}
        return Evidence(
            name=manifest["name"],
            measurements=self._measurements_of(None),
            runs=self._evidence_of(None),
            amount=manifest["amount"],
            missing=[
                Missing(*(entry[key] for key in ("id", "seed", "regime", "point", "state", "error")))
                for entry in self.failed + self.pending
            ],
            study=tomli_w.dumps(self.study),
            commands=self._commands(),
            environment={"device": manifest["device"], "machine": manifest["machine"]} | manifest["versions"],
            notes=manifest["notes"] + self._plugin_notes(),
            **common,
            parts={
                name: Evidence(name, self._measurements_of(name), self._evidence_of(name), amount=amount, **common)
                for name, amount in manifest.get("part_amounts", {}).items()
            },
        )

    def _measurements_of(self, part: str | None) -> pd.DataFrame:
        rows = self.measurements
        return rows[rows["run"].isin(self._points_in(part))] if PART in self.study else rows

    def _evidence_of(self, part: str | None) -> list[RunEvidence]:
        points = self._points_in(part)
        return [self._run_evidence(run, points[run.id]) for run in self._runs_of(part)]

    def _run_evidence(self, run: Run, point: dict[str, Any]) -> RunEvidence:
        signals = {
            signal["name"]: Signal(**signal | {"array": signal["array"] and f"{probe}/{signal['array']}"})
            for probe, held in run._record["probes"].items()
            for signal in held["signals"]
        }
        words = run._ledger.json(run._folder.words_file)
        # Only a built-in model's options say how deep it is.
        foreign = run._spec.is_outside or "model" in run._spec.plugins
        depth = {"n_layers": len(run._record["sites"]) - 1} if foreign else {}
        return RunEvidence(
            *(run.id, run.seed, run.regime, point, run.audit, signals, run.arrays, run._spec.task, words),
            cooldown=run._spec.train["cooldown"],
            model=run._spec.model | depth,
            # Where the record does not say, the only regime beside the main one was random labels.
            should_fail=run._record.get("should_fail", True),
            start=run._record.get("start", {}),
            stages=[Stage(**{key: each[key] for key in Stage._fields}) for each in run._record.get("stages", ())],
            has_model="behaviour" in run.probes,
        )


def _setting(run: Run, key: str) -> Any:
    """A run's value of a key that another part may be the one to sweep. None where it has no such setting."""
    section, _, option = key.partition(".")
    return run.point.get(key, getattr(run._spec, section, {}).get(option))


def load(path: str | PathLike[str], *, trust: bool = False) -> Results:
    """Open a results folder, finished or not. Nothing is written, and no plug-in is imported.

    With `trust`, a run's `.task` and `.model()` may import and run the plug-ins that the folder names.
    """
    return Results(Path(path).resolve(), Trust(all=trust))


def report(path: str | PathLike[str]) -> Results:
    """Write a folder's table, findings and report again, from its stored measurements."""
    folder = Folder(Path(path).resolve())
    read_manifest(folder)
    with folder.exclusively():
        return publish(folder)


def _figures(folder: Folder) -> set[str]:
    """The stems of the figures that the stored report shows. Any other file beside them is the user's."""
    page = folder.path / "report.md"
    text = page.read_text(encoding="utf-8", errors="replace") if page.exists() else ""
    return set(re.findall(r"\(figures/([a-z0-9.-]+)\.svg\)", text))


def publish(folder: Folder, trust: Trust | None = None) -> Results:
    """The caller holds the folder's lock."""
    from ..reports.report import Report

    results = Results(folder.path, trust)
    write_json(folder.manifest_file, results._manifest)
    write_file(folder.path / "measurements.parquet", results.measurements.to_parquet(index=False))
    written = Report(results._evidence())
    drawn_before = _figures(folder)
    for name, content in written.files():
        write_file(folder.path / name, content)
    for stem, kind in product(drawn_before - _figures(folder), ("svg", "pdf")):
        (folder.path / "figures" / f"{stem}.{kind}").unlink(missing_ok=True)
    write_json(folder.findings_file, written.findings())
    return results
