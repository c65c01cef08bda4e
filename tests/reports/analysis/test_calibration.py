"""A quick, seeded part of benchmarks/calibration.py."""

import pytest
from calibration import passes
from scipy.stats import binom


@pytest.mark.parametrize(
    ("layout", "studies"), [("timing", 30), ("spacing", 60), ("looks", 60), ("examples", 8), ("runs", 8)]
)
def test_a_test_rarely_passes_what_it_should_reject_and_finds_what_was_planted(layout, studies):
    counts = passes(layout, studies, seed=1)
    planted = {case: number for case, number in counts.items() if case[1].startswith("planted")}
    rejected = {case: number for case, number in counts.items() if not case[1].startswith(("planted", "limit"))}
    assert planted and rejected
    assert {case for case in rejected if rejected[case] > binom.ppf(0.99, studies, 0.05)} == set()
    assert {case for case in planted if planted[case] < binom.ppf(0.01, studies, 0.9)} == set()
