"""A report knows sites by their depth. Here a user's modules take the names that a transformer has at theirs."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from ...core.phrases import listed
from ...reports.analysis.evidence import EMBEDDING, Evidence, RunEvidence, StoredArrays
from ...reports.analysis.words.sites import site_words
from .stored import StoredRun


def by_depth(sites: Sequence[str]) -> dict[str, str]:
    """Nothing for hooks, which keep their names. A lone module counts as a layer."""
    if all("hook" in site.rpartition(".")[2] for site in sites):
        return {}
    layers = [f"blocks.{layer}.hook_resid_post" for layer in range(max(len(sites) - 1, 1))]
    return dict(zip(sites, [EMBEDDING, *layers][-len(sites) :], strict=True))


def _renamed(array: str, names: Mapping[str, str]) -> str:
    """An array's name is `probe/kind/site`, with maybe more after it."""
    parts = array.split("/")
    return "/".join([*parts[:2], *(names.get(site, site) for site in parts[2:3]), *parts[3:]])


class _RenamedArrays:
    def __init__(self, whole: StoredArrays, names: Mapping[str, str]) -> None:
        self._whole, self._own = whole, {_renamed(array, names): array for array in whole}

    def __getitem__(self, name: str) -> np.ndarray:
        return self._whole[self._own[name]]

    def __iter__(self) -> Iterator[str]:
        return iter(self._own)

    def steps(self, name: str) -> list[int]:
        return self._whole.steps(self._own[name])


def _run_by_depth(run: RunEvidence, names: Mapping[str, str]) -> RunEvidence:
    signals = {
        name: replace(each, site=each.site and names[each.site], array=each.array and _renamed(each.array, names))
        for name, each in run.signals.items()
    }
    return replace(run, signals=signals, arrays=_RenamedArrays(run.arrays, names))


def with_sites_by_depth(evidence: Evidence, runs: Sequence[StoredRun]) -> Evidence:
    """With a note that says which module is which."""
    names = {run.spec.id: own for run in runs if (own := by_depth(run.record.get("sites", ())))}
    if not names:
        return evidence
    rows = evidence.measurements
    sites = [names.get(run, {}).get(site, site) for run, site in zip(rows["run"], rows["site"], strict=True)]
    keys = dict.fromkeys(listed([f"{each} (“{site_words(own[each])}”)" for each in own]) for own in names.values())
    return replace(
        evidence,
        measurements=rows.assign(site=sites).astype({"site": "str"}).astype({"site": "category"}),
        runs=[_run_by_depth(run, names[run.id]) if run.id in names else run for run in evidence.runs],
        notes=[*evidence.notes, *(f"The sites are the outputs of the modules {key}." for key in keys)],
    )
