"""A results folder, opened. The table, findings and report are all rebuilt from the per-run files."""

from functools import cached_property
from os import PathLike
from typing import Any

import pandas as pd

from ...reports.analysis.evidence import Evidence
from ..source.plugins import Trust
from ..store.files import read_json
from ..store.folder import Folder
from .display import Findings, results_html
from .evidence import evidence
from .run import Run
from .stored import StoredStudy


class Results:
    """`runs` are the finished runs. `failed` and `pending` list the others, as in the manifest."""

    def __init__(self, stored: StoredStudy) -> None:
        self._stored = stored
        self.study, self.failed, self.pending = stored.study, stored.failed, stored.pending
        self.path, self.report_path = stored.folder.path, stored.folder.path / "report.html"
        self.runs = [Run(stored, run) for run in stored.runs]

    def __repr__(self) -> str:
        counts = f"{len(self.runs)} runs, {len(self.failed)} failed, {len(self.pending)} pending"
        return f"Results({str(self.path)!r}: {counts})"

    def _repr_html_(self) -> str:
        return results_html(self._stored, self.findings, self.report_path)

    @cached_property
    def measurements(self) -> pd.DataFrame:
        """A row per aggregate, with a column for each swept key."""
        return self._stored.measurements

    @cached_property
    def findings(self) -> list[dict[str, Any]]:
        """What findings.json holds: `id`, `claim`, `verdict`, `estimate`, `interval`, `seeds` and more."""
        if (file := self._stored.folder.findings_file).exists():
            return Findings(read_json(file))
        from ...reports.report import Report

        return Findings(Report(self._evidence()).findings())

    def _evidence(self) -> Evidence:
        return evidence(self._stored)


def load(path: str | PathLike[str], *, trust: bool = False) -> Results:
    """Open a results folder, finished or not. Nothing is written, and no plug-in is imported.

    Args:
        path: The folder.
        trust: Let a run's `.task` and `.model()` import, and so run, the plug-ins that the folder names.

    Example:
        >>> studies.load("results/quickstart").findings  # doctest: +SKIP
    """
    return Results(StoredStudy(Folder(path), Trust(all=trust)))
