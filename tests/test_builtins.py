"""Every built-in study runs to its report, at the size that tiny_sizes.toml gives it."""

import re

import pytest

from reachlens.studies.source import builtins


@pytest.mark.parametrize("name", builtins())
def test_a_built_in_study_runs_to_its_report(name, small):
    results = small(name)
    assert (results.failed, results.pending) == ([], [])
    assert set(results.study["probes"]) <= set(results.measurements.probe)
    assert 0 < len(results.findings) == len({finding["id"] for finding in results.findings})
    assert not re.search(r"\b(nan|None|inf)\b", (results.path / "report.md").read_text(encoding="utf-8"))
