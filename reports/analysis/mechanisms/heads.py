"""Which heads carry the context. A head's index means nothing in another seed, so heads are matched by rank."""

from collections.abc import Sequence

import pandas as pd

from ....core.phrases import listed
from ...page.blocks import Block, Figure, HeatPanel, Paragraph, Section, Table
from ..evidence import Evidence, RunEvidence
from ..findings import Finding
from ..races.precedence import Lead
from ..selection import Rows, estimate, select
from ..statistics import WORST_FIRST, exceeds
from ..words.numbers import NOTHING, cell, plain, with_interval
from ..words.own_words import context_is_token
from ..words.sites import conditions, layer_of, n_layers
from .patching import DIRECTIONS, MOST

TOP = 3
METHOD = (
    "Each head's output is patched at all positions. Heads are ranked within each seed by their recovery in one "
    f"direction ({DIRECTIONS['to-trained']}) and scored in the other ({DIRECTIONS['to-heldout']}). Only ranks are "
    "averaged over seeds, and never a head's index. Heads interact, so their recoveries need not add up."
)


def section(evidence: Evidence, leads: Sequence[Lead]) -> Section | None:
    shown, left_out = conditions(evidence, "patching")
    findings, rows, maps, patterns = [], [], [], []
    for label, runs in shown.items():
        every = select(evidence, runs, "patching", "recovery").where(variable="context", position=None)
        if not every.distinct("head") or not context_is_token(runs[0].words):
            continue
        heads = Rows(every.frame.dropna(subset="head"))
        ranked = _ranked(heads.final())
        findings.append(_finding(label, ranked, len(heads.distinct("site")) < n_layers(runs[0])))
        for seed, own in ranked.groupby("seed"):
            cells = [f"{head.label}: {plain(head.value)} ({plain(head.control)})" for head in own.itertuples()]
            rows.append([label, str(seed), *(cells + [NOTHING] * TOP)[:TOP]])
        maps.append(_map(label, runs[0], heads))
        patterns += _patterns(label, runs[0])
    if not findings:
        return None
    caption = (
        f"Each seed's strongest heads, by layer (L) and head (H): recovery ({DIRECTIONS['to-heldout']}), and in "
        "brackets what an unrelated source recovers there."
    )
    blocks: list[Block] = [Paragraph(METHOD + left_out), *findings]
    blocks += [Table(caption, ["condition", "seed", "strongest", "second", "third"], rows)]
    blocks.append(Figure("Recovery of the context by head, in the first seed alone.", maps))
    if patterns:
        caption = (
            "Attention patterns in the same seed, averaged over training examples: how much each head, at each "
            "later position, attends to each position. Attention shows where a head looks, and not what it carries."
        )
        blocks.append(Figure(caption, patterns))
    answers = [f"Which heads: {' '.join(finding.details['answer'] for finding in findings)}"]
    return Section("heads", "Heads", blocks, answers=answers)


def _ranked(heads: Rows) -> pd.DataFrame:
    def values(direction: str, control: str) -> pd.Series:
        return heads.where(direction=direction, control=control).frame.set_index(["seed", "site", "head"]).value

    columns = {"order": values("to-trained", "none"), "value": values("to-heldout", "none")}
    frame = pd.DataFrame(columns | {"control": values("to-heldout", "unrelated-source")}).dropna().reset_index()
    frame = frame.sort_values(["seed", "order"], ascending=[True, False])
    names = [f"L{layer_of(site)}H{head}" for site, head in zip(frame.site, frame["head"], strict=True)]
    return frame.assign(label=names, place=frame.groupby("seed").cumcount())


def _finding(label: str, ranked: pd.DataFrame, partial: bool) -> Finding:
    first, second = (ranked[ranked.place == place].set_index("seed") for place in (0, 1))
    strongest, gain = estimate(first.value), estimate(first.value - first.control)
    verdict = min(exceeds(strongest, MOST), exceeds(gain), key=WORST_FIRST.index)
    verdict = "inconclusive" if partial and verdict == "refuted" else verdict
    answer = summary = f"In {label}, no head can be scored, since the outputs do not tell the contexts apart."
    if strongest.seeds:
        layers = sorted({layer_of(site) for site in first.site})
        opening = {"supported": "one head carries most of it", "refuted": "no single head carries most of it"}
        answer = (
            f"In {label}, {opening.get(verdict, 'no single head is shown to carry most of it')}: each seed's "
            f"strongest, in layer {' or '.join(map(str, layers))}, recovers {with_interval(strongest)}."
        ) + " Not every layer's heads were patched." * partial
        summary = (
            f"{answer} An unrelated source recovers {cell(estimate(first.control))} there, and the second head "
            f"{cell(estimate(second.value))}. Seed by seed, the strongest heads are {listed(first.label)}."
        )
    claim = f"In {label}, one head recovers over half of the context's effect, and more than its control."
    details = {"answer": answer, "heads": {str(seed): name for seed, name in first.label.items()}}
    return Finding(f"patching/head/{label}", claim, verdict, strongest, summary, details=details, headline=True)


def _map(label: str, run: RunEvidence, heads: Rows) -> HeatPanel:
    rows = heads.where(seed=run.seed, direction="to-heldout", control="none")
    sites, indices = rows.distinct("site"), rows.distinct("head")
    return HeatPanel(
        *(f"heads {label}", f"{label}, seed {run.seed}", "head patched", DIRECTIONS["to-heldout"]),
        [f"layer {layer_of(site)}" for site in sites],
        list(map(str, indices)),
        rows.grid([{"site": site} for site in sites], [{"head": head} for head in indices]),
    )


def _patterns(label: str, run: RunEvidence) -> list[HeatPanel]:
    panels, words = [], run.words["positions"]
    names = [name for name in run.arrays if name.startswith("patching/attention/")]
    for layer, name in sorted((layer_of(name.rpartition("/")[2]), name) for name in names):
        patterns = run.arrays[name].mean(1)[:, :, 1:]  # step, head, query, key
        rows = [f"head {head} at {word}" for head in range(patterns.shape[1]) for word in words[1:]]
        frames = dict(zip(run.arrays.steps(name), patterns.reshape(len(patterns), -1, len(words)), strict=True))
        title = f"{label}, seed {run.seed}, layer {layer}"
        panels.append(
            HeatPanel(f"attention {title}", title, "position attended to", "mean attention", rows, words, frames)
        )
    return panels
