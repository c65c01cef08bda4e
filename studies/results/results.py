"""A results folder, opened. The table, findings and report are all rebuilt from the per-run files."""

from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from ...probes import ALWAYS_MEASURED
from ...reports.analysis.evidence import Evidence
from ...core.phrases import count
from .display import Findings, results_html
from ..store.files import read_json
from ..store.folder import Folder
from ..store.manifest import read_manifest, with_records
from ..planning.moved_files import present_path
from ..source.parts import PART
from ..source.plugins import Trust, without_stale_rows
from ..planning.spec import RunSpec
from .evidence import evidence
from .run import Run

__all__ = ["Results", "Run", "load"]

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
            Run(self._folder.run(entry["id"]), record, entry["point"], self._present)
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

    def _present(self, spec: RunSpec, section: str) -> dict[str, Any]:
        """A stored run's section as it can be built now: with its plug-in, if that is trusted, or its file found."""
        settings = getattr(spec, section)
        if section in spec.plugins:
            name = settings["name"]
            home = self._plugins.get(name, {}).get("folder")
            folders = [self.path, *([Path(home)] if home else [])]
            settings = settings | {"name": self._trust.plugin(section, name, spec.plugins[section], folders)}
        if section == "task" and "path" in settings:
            settings = settings | {"path": present_path(settings["path"], self.path)}
        return settings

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
                with run._files.reading(run._folder.rows(probe)) as path:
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
        from ...reports.report import Report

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
        return tuple(sorted(held - {ALWAYS_MEASURED, *self.study["probes"]}))

    def _evidence(self) -> Evidence:
        return evidence(self)


def _setting(run: Run, key: str) -> Any:
    """A run's value of a key that another part may be the one to sweep. None where it has no such setting."""
    section, _, option = key.partition(".")
    return run.point.get(key, getattr(run._spec, section, {}).get(option))


def load(path: str | PathLike[str], *, trust: bool = False) -> Results:
    """Open a results folder, finished or not. Nothing is written, and no plug-in is imported.

    With `trust`, a run's `.task` and `.model()` may import and run the plug-ins that the folder names.
    """
    return Results(Path(path).resolve(), Trust(all=trust))
