"""Does the model use what can be decoded from it?"""

from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

from ....core.phrases import listed
from ...page.blocks import GREY, Block, Figure, IntervalPanel, Paragraph, Section, Table, colour
from ..evidence import Evidence, RunEvidence
from ..findings import Finding
from ..races.precedence import Lead
from ..selection import Rows, best_of, beyond, estimate, select
from ..statistics import Estimate, exceeds, stays_under
from ..words.numbers import cell, plain, with_interval
from ..words.sites import (
    at_site,
    conditions,
    covers_stream,
    hides_values,
    position_words,
    site_words,
    the,
    variable_words,
    varying,
)
from .decoding import SELECTIVE, selectivity

TOLERANCE = 0.03
PERMUTED = ", and for a hidden value, that value permuted among the symbols"
THERE = " at the sites that were chosen"
CONTROLS = ("random-subspace", "permuted-labels")
USED, UNUSED, DECODABLE = "used", "unused", "decodable but unused"
UNSPECIFIC, UNCLEAR = "costly, like its controls", "cannot tell"
METHOD = (
    "LEACE removes what a linear probe could read of a variable, at one position or at all. The variable is used "
    f"if that costs over {TOLERANCE} more held-out accuracy than its controls: a random subspace of the same rank "
    "and variance{permuted}. It is unused at a site if erasing "
    f"it at all positions there costs under {TOLERANCE}, in a model that passes the bar. Where the erased rank is "
    "over half the width, the drop is null. A variable that fills its position cannot be told from its control, "
    "and one that is stored non-linearly survives erasure. These findings are exploratory."
)


class Use(NamedTuple):
    word: str
    place: tuple[str, int | None] | None
    excess: Estimate
    """The drop beyond the controls', where that is clearest."""


def _drops(evidence: Evidence, runs: Sequence[RunEvidence]) -> Rows:
    """A cell that is null in one seed is null in all, since the seeds that remain are those of low rank."""
    frame = select(evidence, runs, "erasure", "accuracy_drop").final().frame
    cells = frame.value.isna().groupby(
        [frame[key] for key in ("variable", "site", "position", "control")], dropna=False
    )
    return Rows(frame.assign(value=frame.value.mask(cells.transform("any"))))


def use(evidence: Evidence, runs: Sequence[RunEvidence], drops: Rows, variable: str, sites: Sequence[str]) -> Use:
    drops = drops.where(variable=variable)
    excesses = {}
    for place in ((site, position) for site in sites for position in (*drops.distinct("position"), None)):
        there = drops.where(site=place[0], position=place[1])
        excesses[place] = beyond(*(there.where(control=control).per_seed() for control in ("none", *CONTROLS)))
    best, excess, verdict = best_of(excesses, TOLERANCE)
    if verdict == "supported":
        return Use(USED, best, excess)
    bars = pd.Series({run.seed: run.bar for run in runs})
    able = exceeds(estimate(select(evidence, runs, "erasure", "unedited_accuracy").final().per_seed() - bars))
    whole = [drops.where(site=site, position=None, control="none").estimate() for site in sites]
    if any(exceeds(each, TOLERANCE) == "supported" for each in whole):
        return Use(UNSPECIFIC, best, excess)
    if able != "supported" or any(stays_under(each, TOLERANCE) != "supported" for each in whole):
        return Use(UNCLEAR, best, excess)
    decoded = {place: values for place, values in selectivity(evidence, runs, variable).items() if place[0] in sites}
    return Use(DECODABLE if best_of(decoded, SELECTIVE)[2] == "supported" else UNUSED, best, excess)


def section(evidence: Evidence, leads: Sequence[Lead]) -> Section | None:
    shown, left_out = conditions(evidence, "erasure")
    if not shown:
        return None
    controls = CONTROLS if any(hides_values(runs[0]) for runs in shown.values()) else CONTROLS[:1]
    findings, table, sentences, panels = [], [], [], []
    for label, runs in shown.items():
        drops, ranks = _drops(evidence, runs), select(evidence, runs, "erasure", "erased_rank").final()
        sites = drops.distinct("site")
        variables = varying(runs[0], drops.distinct("variable")) or drops.distinct("variable")
        uses = {variable: use(evidence, runs, drops, variable, sites) for variable in variables}
        if not covers_stream(runs[0], sites):
            uses |= {name: u._replace(word=u.word + THERE) for name, u in uses.items() if u.word in (UNUSED, DECODABLE)}
        findings += [_finding(label, runs[0], variable, found) for variable, found in uses.items()]
        sentences.append(_sentence(label, runs[0], uses))
        panels += [_panel(label, runs[0], site, drops) for site in sites[:-1] or sites]
        for variable, site in ((variable, site) for variable in uses for site in sites):
            whole = {"variable": variable, "site": site, "position": None}
            cells = [cell(drops.where(**whole, control=control).estimate()) for control in ("none", *controls)]
            word, rank = use(evidence, runs, drops, variable, [site]).word, ranks.where(**whole, control="none").mean()
            table.append([label, variable_words(variable, runs[0]), site_words(site), word, plain(rank, 0), *cells])
    caption = "The verdict site by site, and the accuracy that is lost by erasing at all positions (95% intervals)."
    header = ["condition", "variable", "site", "verdict", "rank", "drop"]
    header += ["random subspace", "permuted"][: len(controls)]
    blocks: list[Block] = [
        Paragraph(METHOD.format(permuted=PERMUTED * (controls == CONTROLS)) + left_out),
        Paragraph(" ".join(sentences)),
        Figure(
            "Accuracy lost by erasing a variable at all positions, each above its random subspace in grey. A "
            "variable whose rank is over half the width is left out. Diamonds are means with 95% intervals.",
            panels,
        ),
        Table(caption, header, table),
    ]
    return Section("erasure", "Erasure", blocks, findings)


def _told(run: RunEvidence, names: Sequence[str], word: str) -> str:
    those = listed(the(name, run) for name in names)
    if word == UNSPECIFIC:
        return f"erasing {those} costs accuracy, but not clearly more than the controls do"
    return f"erasure cannot tell for {those}" if word == UNCLEAR else f"{those} {'are' if names[1:] else 'is'} {word}"


def _sentence(label: str, run: RunEvidence, uses: dict[str, Use]) -> str:
    words = (USED, DECODABLE, DECODABLE + THERE, UNUSED, UNUSED + THERE, UNSPECIFIC, UNCLEAR)
    names = {word: [name for name, found in uses.items() if found.word == word] for word in words}
    return f"In {label}, {'; '.join(_told(run, each, word) for word, each in names.items() if each)}."


def _finding(label: str, run: RunEvidence, variable: str, found: Use) -> Finding:
    summary = _sentence(label, run, {variable: found})
    if found.place and found.word == USED:
        where = f"{at_site(found.place[0])}, at position {position_words(run, found.place[1])}"
        summary += f" Erasing it costs most beyond its controls {where}: {with_interval(found.excess)}."
    verdict = {USED: "supported", UNUSED: "refuted", DECODABLE: "refuted"}.get(found.word, "inconclusive")
    claim = f"In {label}, the model uses {the(variable, run)}."
    return Finding(f"erasure/{variable}/{label}", claim, verdict, found.excess, summary, details={"use": found.word})


def _panel(label: str, run: RunEvidence, site: str, drops: Rows) -> IntervalPanel:
    rows = []
    for variable in varying(run, drops.distinct("variable")):
        real, random = (
            drops.where(variable=variable, site=site, position=None, control=control).estimate()
            for control in ("none", CONTROLS[0])
        )
        if real.seeds:
            rows += [(variable_words(variable, run), real, colour(0)), ("", random, GREY)]
    title = f"{label}: erased {at_site(site)}"
    return IntervalPanel(
        f"erasure {title}", title, "held-out accuracy lost", rows, {"": 0.0}, (-0.25, 1.02), spacing=0.24
    )
