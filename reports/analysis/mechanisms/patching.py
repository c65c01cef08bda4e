"""Where a variable takes effect: patching by layer and position, through training."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

import numpy as np
import pandas as pd

from ....core.phrases import listed
from ...page.blocks import BLACK, Block, Figure, HeatPanel, Line, LinePanel, Paragraph, Section, colour
from ...page.panels import BANDS, gather
from ..evidence import Evidence, RunEvidence
from ..findings import Finding
from ..races.flips import flip_step
from ..races.precedence import Lead
from ..selection import Rows, best_of, estimate, select
from ..statistics import exceeds, over_seeds
from ..words.numbers import cell, plain, span, with_interval
from ..words.own_words import context_is_token, in_own_words
from ..words.sites import (
    conditions,
    first_run,
    last_layer_before,
    layer_of,
    n_layers,
    position_of,
    position_words,
    site_words,
    the,
    varying,
)

QUESTION = "How does the context reach the answer?"
DIRECTIONS = {"to-heldout": "held-out source into trained base", "to-trained": "trained source into held-out base"}
MOST = 0.5
METHOD = (
    "Two examples differ in one variable and in their answer; one is in training and the other is held out. An "
    "activation of the source is patched into the base. Recovery is the share of the logit difference between the "
    "two answers that this moves: 0 is the base's, and 1 the source's. It is null (–) where the two runs' logit "
    "differences cannot be told apart. The control patches from an unrelated example with the base's value of the "
    "variable: an edit that only destroys the base's answer recovers about a half. These findings are exploratory."
)
STREAM = (
    "Patching the context in the residual stream. Read downward: where the blue leaves the context's column, attention "
    "has read it. The answer is read at B. Cells are mean recovery over seeds, from 0 (white) to 1 (blue)."
)
KEYED = (
    "Patching the context, which is a key, in its angles and in the residual stream. The two runs have the same "
    "tokens. Cells are mean recovery over seeds, from 0 (white) to 1 (blue)."
)
CHECKS = "The same in the other direction, and the control, which shows what disturbing a cell recovers by itself."
PARTS = "Patching the context in what each attention layer and each MLP adds, in both directions."


def section(evidence: Evidence, leads: Sequence[Lead]) -> Section | None:
    shown, left_out = conditions(evidence, "patching")
    recoveries = {label: select(evidence, runs, "patching", "recovery") for label, runs in shown.items()}
    recoveries = {label: rows.where(head=None) for label, rows in recoveries.items() if rows}
    if not shown:
        return None
    words = first_run(shown).words
    routed = (label for label in recoveries if context_is_token(shown[label][0].words))
    routes = [Route(evidence, label, shown[label], recoveries[label]) for label in routed]
    routes = [route for route in routes if route.shares]
    blocks: list[Block] = [Paragraph(METHOD + left_out), Paragraph(" ".join(_pairs(evidence, shown)))]
    blocks += [route.finding() for route in routes]
    blocks += [each for label, rows in recoveries.items() for each in _key_findings(label, shown[label][0], rows)]

    def maps(variables: Sequence[str], stream: bool, *views: tuple[str, str]) -> list[HeatPanel]:
        panels = (
            _map(label, shown[label][0], rows, variable, stream, *view)
            for variable in variables
            for view in views
            for label, rows in recoveries.items()
        )
        return [panel for panel in panels if panel]

    real, back, control = ("to-heldout", "none"), ("to-trained", "none"), ("to-heldout", "unrelated-source")
    for caption, stream, views in (
        (in_own_words(STREAM, words) if not words.get("keyed") else KEYED, True, [real]),
        (CHECKS, True, [back, control]),
        (PARTS, False, [real, back]),
    ):
        if panels := maps(["context"], stream, *views):
            blocks.append(Figure(caption, panels))
    if routes:
        caption = f"The share of the context's effect that each layer reads from its token, through training. {BANDS}"
        blocks.append(Figure(caption, [route.panel() for route in routes]))
    others = list(dict.fromkeys(name for rows in recoveries.values() for name in rows.distinct("variable")))
    others = [name for name in others if name != "context"]
    for stream, where in ((True, "the residual stream"), (False, "what attention and the MLPs add")):
        if panels := maps(others, stream, real, *([back] if stream else [])):
            blocks.append(
                Figure(f"Patching {listed(the(name, first_run(shown)) for name in others)} in {where}.", panels)
            )
    answers = [f"Where: {' '.join(route.where() for route in routes)}"] if routes else []
    answers += [f"When: {' '.join(route.when() for route in routes)}"] if routes else []
    return Section("patching", "Patching", blocks, question=QUESTION, answers=answers)


def _pairs(evidence: Evidence, shown: Mapping[str, Sequence[RunEvidence]]) -> Iterator[str]:
    for label, runs in shown.items():
        rows = select(evidence, runs, "patching", "pairs")
        names = varying(runs[0], rows.distinct("variable")) or rows.distinct("variable")
        sizes = {name: rows.where(variable=name).frame.value.astype(int) for name in names}
        told = listed(f"{span(each)} for {the(name, runs[0])}" for name, each in sizes.items())
        unpaired = " Without a pair, a variable is not patched." * any(not each.all() for each in sizes.values())
        yield f"In {label}, the pairs in a seed number {told}.{unpaired}"


def _key_findings(label: str, run: RunEvidence, rows: Rows) -> Iterator[Finding]:
    """For a variable that has both a key and a token. The context has only its key, which must carry all of it."""
    rows = rows.where(direction="to-heldout", position=None).final()
    for variable in rows.distinct("variable"):
        own = rows.where(variable=variable, control="none")
        key, token = (own.where(site=site).estimate() for site in (f"keys.{variable}.hook_angles", "hook_embed"))
        if key.mean is not None:
            claim = f"In {label}, the key, and not the token, carries most of {the(variable, run)} to the answer."
            summary = (
                f"Patching the key's angles recovers {with_interval(key)}, and the token's embedding {cell(token)}."
            )
            yield Finding(f"patching/key/{variable}/{label}", claim, exceeds(key, MOST), key, summary)


def _map(
    label: str, run: RunEvidence, rows: Rows, variable: str, stream: bool, direction: str, control: str
) -> HeatPanel | None:
    rows = rows.where(variable=variable, direction=direction, control=control)
    sites = [site for site in rows.distinct("site") if site.endswith("_out") != stream]
    # A layer's input is the site before it, and is drawn only where that was not patched.
    before = ("_post",) if run.words.get("keyed") else ("_post", "hook_embed")  # a key turns the embedding
    repeats = {f"blocks.{layer_of(s) + 1}.hook_resid_pre" for s in sites if s.endswith(before)}
    sites = [site for site in sites if site not in repeats]
    if not sites:
        return None
    positions = range(len(run.words["positions"]))
    kind = "" if control == "none" else ", control"
    return HeatPanel(
        f"patching {variable} {'stream' if stream else 'parts'} {direction} {control} {label}",
        f"{label}: patching {the(variable, run)}{kind}",
        "position patched",
        DIRECTIONS[direction] if control == "none" else "unrelated source into trained base",
        list(map(site_words, sites)),
        [position_words(run, position) for position in positions],
        rows.grid([{"site": site} for site in sites], [{"position": position} for position in positions]),
    )


class Route:
    """What patching the context's own position recovers falls, layer by layer, as attention reads it."""

    def __init__(self, evidence: Evidence, label: str, runs: Sequence[RunEvidence], rows: Rows) -> None:
        self._evidence, self._label, self._runs = evidence, label, runs
        own = position_of(runs[0], "context")
        rows = rows.where(variable="context", direction="to-heldout", control="none", position=own)
        stream = (site for site in rows.distinct("site") if site.endswith(("hook_embed", "_pre", "_post")))
        sites = {last_layer_before(site): site for site in stream}
        left = {k: rows.where(site=site).frame.set_index(["run", "seed", "step"]).value for k, site in sites.items()}
        self.shares = {
            after: Rows((left[before] - left[after]).reset_index())
            for before, after in pairwise(sorted(left))
            if after == before + 1
        }
        finals = {layer: rows.final().per_seed() for layer, rows in self.shares.items()}
        self._layer, self._estimate, self._verdict = best_of(finals, MOST)
        self._partial = len(self.shares) < n_layers(runs[0])
        if self._layer is not None and n_layers(runs[0]) == 1:
            self._verdict = "void"
        elif self._partial and self._verdict == "refuted":
            self._verdict = "inconclusive"

    def where(self) -> str:
        if self._layer is None:
            return f"In {self._label}, the outputs do not tell the contexts apart, so there is no route to trace."
        share = with_interval(self._estimate)
        if self._verdict == "void":
            return f"In {self._label}, the only layer must read all of the context's effect, so this shows nothing."
        if self._verdict == "supported":
            return f"In {self._label}, layer {self._layer}'s attention reads most of the context's effect: {share}."
        return (
            f"In {self._label}, no layer is shown to read most of the context; layer {self._layer} reads {share}."
            + " Not every layer was patched." * self._partial
        )

    def _onsets(self) -> pd.Series:
        """For each seed, the first measured step from which the layer's share stays above a half."""
        onsets = {}
        if self._layer is not None:
            for seed, rows in self.shares[self._layer].frame.sort_values("step").groupby("seed"):
                stays = np.logical_and.accumulate((rows.value > MOST).to_numpy()[::-1])[::-1]
                onsets[seed] = rows.step[stays].min()
        return pd.Series(onsets, dtype=float).dropna()

    def when(self) -> str:
        onsets = self._onsets()
        flips = ((run.seed, flip_step(self._evidence.accuracy(run), run.bar)) for run in self._runs)
        flip = over_seeds((seed, step) for seed, step in flips if step is not None).mean
        model = "the model never flips" if flip is None else f"the model flips at step {flip:,.0f} on average"
        if onsets.empty:
            return f"In {self._label}, no such route is seen, and {model}."
        return (
            f"In {self._label}, that route is in place by step {span(map(int, onsets))} in {len(onsets)} of "
            f"{len(self._runs)} seeds, and {model}."
        )

    def finding(self) -> Finding:
        gap = select(self._evidence, self._runs, "patching", "logit_gap").where(variable="context").final().estimate()
        shares = listed(f"{cell(rows.final().estimate())} for layer {layer}" for layer, rows in self.shares.items())
        steps = sorted(next(iter(self.shares.values())).distinct("step"))
        summary = (
            f"{self.where()} The shares are {shares}, of a gap of {plain(gap.mean or 0, 1)} logits. Over all layers "
            f"they must add up to 1, so the finding is only which layer it is. {self.when()} "
            f"It was patched at steps {listed(f'{step:,}' for step in steps)}."
        )
        claim = f"In {self._label}, one layer's attention reads most of the context from its token."
        details = {"layer": self._layer, "logit_gap": gap.mean, "onset": estimate(self._onsets()).mean}
        return Finding(
            f"patching/route/{self._label}", claim, self._verdict, self._estimate, summary, False, details, True
        )

    def panel(self) -> LinePanel:
        lines = [Line(f"read by layer {k}", rows.curves(), colour(k)) for k, rows in self.shares.items()]
        lines.append(Line("the model's held-out accuracy", gather(self._runs, self._evidence.accuracy), BLACK, ":"))
        title = f"{self._label}, {DIRECTIONS['to-heldout']}"
        return LinePanel(f"route {self._label}", title, "training step", "share", lines, {"": 0.0}, (-0.1, 1.1))
