"""The intervals on simulated five-seed studies in which many runs never flip. STUDIES sets how many."""

import os
from math import log

import numpy as np
import pytest
from scipy.stats import binom

from reachlens.reports.analysis.differences.cases import Case
from reachlens.reports.analysis.differences.contrasts import lead_contrast, mean_contrast

STUDIES = int(os.environ.get("STUDIES", "40"))
MOST_ERRORS = binom.ppf(0.99, STUDIES, 0.05)
THREE, ONE = (-0.3, 0, 0.3), (0,)  # what another swept key adds to the log of the flip step


def simulate(rng, shift, end, others=THREE, leads=None, skewed=False, paired=True):
    """Two groups. Log steps are counted from the first's median flip, and runs stop at `end`."""
    groups, paces = [], rng.normal(0, 0.2, 10)
    for side in (0, 1):
        groups.append([])
        for seed in range(5) if paired or not side else range(5, 10):
            for other in others:
                noise = 0.3 * (rng.exponential() - 1 if skewed else rng.normal())
                flips = [side * shift + other + paces[seed] + noise]
                if leads:
                    flips.insert(0, flips[0] + log(1 - leads[side]) + rng.normal(0, 0.1))
                values, seen = tuple(min(each, end) for each in flips), tuple(each < end for each in flips)
                groups[-1].append(Case(seed, str(other), values, seen))
    return groups


def misses(contrasts, truth):
    return sum(low > truth or high < truth for low, high in (each.limits for each in contrasts))


def measure(name, contrast, truth, **design):
    rng, paired = np.random.default_rng(0), design.get("paired", True)
    studies = [simulate(rng, **design) for _ in range(STUDIES)]
    found = [contrast(*groups, paired=paired) for groups in studies]
    dropping = [[[case for case in own if all(case.seen)] for own in groups] for groups in studies]
    at_end = [[[case._replace(seen=(True,) * len(case.seen)) for case in own] for own in groups] for groups in studies]
    counts = {
        "censored": sum(1 - each.seen[1] / each.runs[1] for each in found),
        "silent": sum(np.isnan(each.limits[0]) for each in found),
        "wrong": misses(found, truth),
        "excludes zero": misses(found, 0),
        "wrong if dropped": misses((contrast(*groups, paired=paired) for groups in dropping), truth),
        "wrong at the last step": misses((contrast(*groups, paired=paired) for groups in at_end), truth),
    }
    print(f"\n{name}: " + ", ".join(f"{key} {number / STUDIES:.1%}" for key, number in counts.items()))
    return counts


def test_a_planted_delay_is_covered_and_found_where_the_shortcuts_miss_it():
    counts = measure("three times as late", mean_contrast, log(3), shift=log(3), end=1.0)
    assert counts["wrong"] <= MOST_ERRORS < min(counts["wrong if dropped"], counts["wrong at the last step"])
    assert counts["excludes zero"] >= 0.9 * STUDIES


FLIPS = {
    "three times as late, few flips": {"shift": log(3), "end": 0.7},
    "three times as late, one condition": {"shift": log(3), "end": 1.0, "others": ONE},
    "three times as late, skewed": {"shift": log(3), "end": 1.0, "skewed": True},
    "three times as late, other seeds": {"shift": log(3), "end": 1.0, "paired": False},
    "no effect, all flip": {"shift": 0, "end": 9},
    "no effect": {"shift": 0, "end": -0.1},
    "no effect, one condition": {"shift": 0, "end": -0.1, "others": ONE},
    "no effect, skewed": {"shift": 0, "end": -0.1, "skewed": True},
    "no effect, other seeds": {"shift": 0, "end": -0.1, "paired": False},
}


@pytest.mark.parametrize("name", FLIPS)
def test_an_interval_or_a_bound_on_the_flip_is_seldom_wrong(name):
    assert measure(name, mean_contrast, FLIPS[name]["shift"], **FLIPS[name])["wrong"] <= MOST_ERRORS


@pytest.mark.parametrize("second", [0.3, 0.6])
def test_an_interval_on_the_lead_is_seldom_wrong_where_the_setting_also_delays_the_flip(second):
    design = {"shift": log(2), "end": 0.9, "leads": (0.3, second)}
    counts = measure(f"a lead of 0.3 becomes {second}", lead_contrast, second - 0.3, **design)
    assert counts["wrong"] <= MOST_ERRORS
    assert second == 0.3 or counts["excludes zero"] >= 0.8 * STUDIES
