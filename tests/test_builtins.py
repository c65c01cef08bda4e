"""Every built-in study runs to its report, at the size that tiny_sizes.toml gives it."""

import re

import pytest

from reachlens import studies
from reachlens.studies.source.reading import builtins

# Drawing is most of their time, and the other studies draw the same kinds of figure.
UNDRAWN = ("quickstart", "stronger-test", "grokking", "forecast-benchmark")


@pytest.mark.parametrize("name", builtins())
def test_a_built_in_study_runs_to_its_report(name, small, tiny_size, tmp_path, in_process, request):
    if name in UNDRAWN:
        request.getfixturevalue("no_figures")
        results = studies.run(name, tmp_path, overrides=tiny_size(name), quiet=True)
    else:
        results = small(name)
    assert (results.failed, results.pending) == ([], [])
    assert set(results.study["probes"]) <= set(results.measurements.probe)
    assert 0 < len(results.findings) == len({finding["id"] for finding in results.findings})
    assert not re.search(r"\b(nan|None|inf)\b", (results.path / "report.md").read_text(encoding="utf-8"))
