"""Where each variable is linearly decodable, how the subspaces lie, and the symbols' geometry."""

from collections.abc import Sequence
from itertools import combinations, groupby
from operator import itemgetter

import numpy as np

from ....core.phrases import listed
from ...page.blocks import (
    GREY,
    Block,
    Figure,
    HeatPanel,
    Line,
    LinePanel,
    Paragraph,
    ScatterPanel,
    Section,
    Table,
    colour,
)
from ...page.panels import BANDS
from ..evidence import EMBEDDING, Evidence, RunEvidence
from ..findings import Finding
from ..races.flips import accuracy_flip
from ..races.precedence import Lead
from ..selection import Rows, best_of, select
from ..words.numbers import NOTHING, cell, plain, with_interval
from ..words.own_words import has_context, in_own_words
from ..words.sites import (
    at_site,
    conditions,
    first_run,
    hides_values,
    position_of,
    position_words,
    site_words,
    the,
    variable_words,
    varying,
)
from .decoding import SELECTIVE, convergence, selectivity

SLOTS = ("context", "a", "b")
HIDDEN = " A hidden value is scored on symbols that the probe never saw, since it could be read off a memorised token."
METHOD = (
    "A linear probe is fitted on training examples and scored on held-out ones.{hidden} Selectivity is the probe's "
    "accuracy minus that on a control task with permuted labels. That a variable is decodable does not show that it is "
    "used, or learnt: the untrained model holds {inputs} too. "
    "These findings are exploratory, and intervals are corrected for the number of places tried."
)


def section(evidence: Evidence, leads: Sequence[Lead]) -> Section | None:
    shown, left_out = conditions(evidence, "directions")
    if not shown:
        return None
    findings, table, maps = [], [], []
    for label, runs in shown.items():
        rows = select(evidence, runs, "directions", "selectivity").where(control="none")
        for variable in varying(runs[0], rows.distinct("variable")):
            finding, row = _decodable(evidence, label, runs, variable)
            findings.append(finding)
            table.append(row)
        maps += [_map(label, runs[0], rows, slot) for slot in SLOTS[1:]]
    caption = (
        f"Each variable at its most selective place, at the last checkpoint. The claim is a selectivity above "
        f"{SELECTIVE}. The last four columns are the probe's accuracy there, and that of its controls."
    )
    header = ["condition", "variable", "verdict", "place", "selectivity", "probe", "permuted", "untrained", "one-hot"]
    every = [run for runs in shown.values() for run in runs]
    first = first_run(shown)
    slots = SLOTS if any(has_context(run.words) for run in every) else SLOTS[1:]
    names = [variable_words(name, first) for name in slots]
    inputs = listed(the(name, first) for name in slots)
    method = METHOD.format(hidden=HIDDEN * any(map(hides_values, every)), inputs=inputs)
    by_position = in_own_words("Selectivity by site, at A's position and at B's.", first.words)
    blocks: list[Block] = [
        Paragraph(f"{method}{left_out} {convergence(evidence, every, 'directions')}"),
        Table(caption, header, table),
        Figure(f"{by_position} Cells are means over seeds.", maps),
        Figure(
            "The symbols' embeddings in their first two principal components, in the first seed. Symbols that hide "
            "the same value share a colour and a number, and are joined: short lines mean that synonyms have met.",
            [panel for label, runs in shown.items() for panel in _geometry(evidence, label, runs[0])],
        ),
        Table(
            "Subspaces at the read-out, at the last checkpoint. A rank counts the directions that hold nine tenths "
            "of a variable's own effect. An angle is the mean principal angle in degrees, with that of random "
            "subspaces in brackets; it is null (–) where a rank is 0 or over half the width. Additivity is the "
            "share of held-out variance that a sum of one vector per variable explains.",
            ["condition", "site", f"ranks: {', '.join(names)}", *map(listed, combinations(names, 2)), "additivity"],
            [row for label, runs in shown.items() for row in _subspaces(evidence, label, runs, slots)],
        ),
        Figure(
            f"The logit lens: each site's activation at the read-out, sent straight to the output. {BANDS}",
            [_lens(evidence, label, runs) for label, runs in shown.items()],
        ),
    ]
    drawn = [block for block in blocks if not isinstance(block, Figure) or block.panels]
    return Section("directions", "Directions", drawn, findings)


def _mean(rows: Rows, digits: int = 2) -> str:
    return NOTHING if np.isnan(mean := rows.mean()) else plain(mean, digits)


def _decodable(evidence: Evidence, label: str, runs: Sequence[RunEvidence], variable: str) -> tuple[Finding, list[str]]:
    place, estimate, verdict = best_of(selectivity(evidence, runs, variable), SELECTIVE)
    site, position = place or (EMBEDDING, 0)
    accuracy = select(evidence, runs, "directions", "probe_accuracy").where(variable=variable)
    there = accuracy.where(site=site, position=position)
    cases = [there.where(control=control).final() for control in ("none", "permuted-labels")]
    cases += [there.where(control="none").untrained(), accuracy.where(control="one-hot")]
    where = f"{site_words(site)}, at {position_words(runs[0], position)}"
    names = ("trained", "permuted labels", "untrained", "one-hot")
    scores = {name: case.estimate() for name, case in zip(names, cases, strict=True)}
    summary = (
        f"Its selectivity {at_site(site)}, at {position_words(runs[0], position)}'s position, is "
        f"{with_interval(estimate)}. That need not be learnt: the probe scores {cell(scores['trained'])} there, "
        f"{cell(scores['untrained'])} in the untrained model, and {cell(scores['one-hot'])} on one-hot inputs."
    )
    details = {"site": site, "position": int(position), "accuracy": {name: s.mean for name, s in scores.items()}}
    claim = f"In {label}, {the(variable, runs[0])} is linearly decodable."
    finding = Finding(f"decodable/{variable}/{label}", claim, verdict, estimate, summary, details=details)
    return finding, [label, variable_words(variable, runs[0]), verdict, where, cell(estimate), *map(_mean, cases)]


def _map(label: str, run: RunEvidence, rows: Rows, slot: str) -> HeatPanel:
    position = position_of(run, slot)
    sites, variables = rows.distinct("site"), varying(run, rows.distinct("variable"))
    title = f"{label}: at {position_words(run, position)}'s position"
    # File names leave out a task's own names, two of which could give the same one.
    return HeatPanel(
        *(f"selectivity {label}: at {slot}'s position", title, "variable", "selectivity"),
        list(map(site_words, sites)),
        [variable_words(name, run) for name in variables],
        rows.where(position=position).grid([{"site": s} for s in sites], [{"variable": v} for v in variables]),
    )


def _geometry(evidence: Evidence, label: str, run: RunEvidence) -> list[ScatterPanel]:
    """For each slot, by its first hidden value: the last checkpoint before the flip, and the last of all."""
    hidden = sorted(name.split("/")[2:] for name in run.arrays if name.startswith("directions/hidden/"))
    flip, panels = accuracy_flip(evidence, run), []
    for slot, [(_, value), *_] in groupby(hidden, key=itemgetter(0)):
        name = f"directions/class_means/hook_embed/{slot}"
        steps = run.arrays.steps(name)
        moments = {"untrained": 0, "trained, never flipped": -1}
        if flip:
            moments = {"before the flip": int(np.searchsorted(steps, flip)) - 1, "after the flip": -1}
        for moment, index in moments.items():
            points = run.arrays[name][index, position_of(run, slot)]
            seen = points.any(1)
            left, singular, _ = np.linalg.svd(points[seen] - points[seen].mean(0), full_matrices=False)
            if len(singular) < 2 or not singular.any():
                continue
            x, y = (f"component {k + 1} ({singular[k] ** 2 / (singular**2).sum():.0%} of variance)" for k in (0, 1))
            title = f"{label}: {the(slot, run)} by {the(value, run)}, {moment} (step {steps[index]:,})"
            groups = run.arrays[f"directions/hidden/{slot}/{value}"][index][seen]
            file = f"geometry {label} {slot if 'variables' in run.words else value} {moment}"
            panels.append(ScatterPanel(file, title, x, y, (left * singular)[:, :2], groups))
    return panels


def _subspaces(evidence: Evidence, label: str, runs: Sequence[RunEvidence], slots: Sequence[str]) -> list[list[str]]:
    readout = len(runs[0].words["positions"]) - 1
    ranks, angles, additivity = (
        select(evidence, runs, "directions", metric).where(position=readout).final()
        for metric in ("subspace_rank", "mean_angle", "additivity")
    )
    rows = []
    for site in ranks.distinct("site"):
        sizes = ", ".join(_mean(ranks.where(site=site, variable=name), 0) for name in slots)
        between = [
            [_mean(angles.where(site=site, variable=pair, control=each), 0) for each in ("none", "random-subspace")]
            for pair in map("-".join, combinations(slots, 2))
        ]
        summed = cell(additivity.where(site=site, control="none").estimate())
        rows.append([label, site_words(site), sizes, *(f"{real} ({chance})" for real, chance in between), summed])
    return rows


def _lens(evidence: Evidence, label: str, runs: Sequence[RunEvidence]) -> LinePanel:
    rows = select(evidence, runs, "directions", "lens_accuracy")
    sites = rows.distinct("site")
    lines = [Line(site_words(s), rows.where(site=s, control="none").curves(), colour(k)) for k, s in enumerate(sites)]
    wrong = rows.where(site=sites[-1], control="wrong-context").curves()
    lines.append(Line("control: the last layer, wrong context", wrong, GREY, "--", band=False))
    return LinePanel(f"lens {label}", f"{label}: logit lens", "training step", "held-out accuracy", lines, {}, (0, 1))
