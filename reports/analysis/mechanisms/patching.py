"""Where a variable takes effect: patching by layer and position, through training."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import pandas as pd

from ....core.phrases import listed
from .. import Analysis, Band, Finding, Grid, Reason, Verdict
from ..races.flips import accuracy_flip
from ..selection import Rows
from ..statistics import over_seeds
from ..verdicts import best_of, exceeds, holds
from ..words.numbers import Cell, plain, span, with_interval
from ..words.own_words import context_is_token
from ..words.sites import last_layer_before, layer_of, n_layers, position_of, position_words, site_words, the, varying

MOST = 0.5


class Patching(Analysis):
    probe = "patching"

    def __post_init__(self) -> None:
        self._recovery = self.rows("recovery").where(head=None)
        self.variables = self._recovery.distinct("variable")
        route = Route(self, self._recovery) if self._recovery and context_is_token(self.first.words) else None
        self.route = route if route and route.shares else None
        self.claims = [*([self.route.finding()] if self.route else []), *self._keys()]
        self.pairs = self._pairs()
        self.findings += [*self.claims, self.pairs]

    def _pairs(self) -> Finding:
        rows = self.rows("pairs")
        names = varying(self.first, rows.distinct("variable")) or rows.distinct("variable")
        sizes = {name: rows.where(variable=name).frame.set_index("seed").value.astype(int) for name in names}
        told = listed(f"{span(each)} for {the(name, self.first)}" for name, each in sizes.items())
        fewest = pd.concat(sizes.values()).groupby("seed").min()
        summary = f"In {self.label}, the pairs in a seed number {told}."
        summary += " Without a pair, a variable is not patched." * (not fewest.all())
        claim = f"In {self.label}, every variable has a pair of examples to patch between."
        return Finding(f"pairs/{self.label}", claim, holds(fewest.all()), over_seeds(fewest), summary)

    def _keys(self) -> Iterator[Finding]:
        """For a variable that has both a key and a token. The context has only its key, which must carry all of it."""
        rows = self._recovery.where(direction="to-heldout", position=None).final()
        for variable in rows.distinct("variable"):
            own, carried = rows.where(variable=variable, control="none"), the(variable, self.first)
            key, token = (own.where(site=site).estimate() for site in (f"keys.{variable}.hook_angles", "hook_embed"))
            if key.mean is not None:
                claim = f"In {self.label}, the key, and not the token, carries most of {carried} to the answer."
                summary = f"Patching the key's angles recovers {with_interval(key)}, "
                summary += f"and the token's embedding {Cell(token)}."
                yield Finding(
                    f"patching/key/{variable}/{self.label}", claim, exceeds(key, MOST), key, summary, bounds=[MOST]
                )

    def by_place(self, variable: str, stream: bool, direction: str, control: str) -> Grid:
        """Recovery by site and position: in the residual stream, or else in what each layer's parts add."""
        rows, run = self._recovery.where(variable=variable, direction=direction, control=control), self.first
        sites = [site for site in rows.distinct("site") if site.endswith("_out") != stream]
        # A layer's input is the site before it, and is given only where that was not patched.
        before = ("_post",) if run.words.get("keyed") else ("_post", "hook_embed")  # a key turns the embedding
        repeats = {f"blocks.{layer_of(s) + 1}.hook_resid_pre" for s in sites if s.endswith(before)}
        sites, positions = [site for site in sites if site not in repeats], range(len(run.words["positions"]))
        frames = rows.grid([{"site": site} for site in sites], [{"position": position} for position in positions])
        return Grid(list(map(site_words, sites)), [position_words(run, position) for position in positions], frames)


class Route:
    """What patching the context's own position recovers falls, layer by layer, as attention reads it."""

    def __init__(self, patching: Analysis, rows: Rows) -> None:
        self._patching, self._label, run = patching, patching.label, patching.first
        own = position_of(run, "context")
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
        self._obstacle = Reason.SITES_LEFT_OUT if len(self.shares) < n_layers(run) else None
        if self._layer is not None and n_layers(run) == 1:
            self._verdict = Verdict.VOID
        elif self._obstacle and self._verdict is Verdict.REFUTED:
            self._verdict = Verdict.INCONCLUSIVE

    def bands(self) -> dict[int, Band]:
        return {layer: rows.band() for layer, rows in self.shares.items()}

    def where(self) -> str:
        if self._layer is None:
            return f"In {self._label}, the outputs do not tell the contexts apart, so there is no route to trace."
        share = with_interval(self._estimate)
        if self._verdict is Verdict.VOID:
            return f"In {self._label}, the only layer must read all of the context's effect, so this shows nothing."
        if self._verdict is Verdict.SUPPORTED:
            return f"In {self._label}, layer {self._layer}'s attention reads most of the context's effect: {share}."
        return (
            f"In {self._label}, no layer is shown to read most of the context; layer {self._layer} reads {share}."
            + " Not every layer was patched." * bool(self._obstacle)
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
        onsets, runs = self._onsets(), self._patching
        flip = runs.per_run(lambda run: accuracy_flip(runs.evidence, run)).mean
        model = "the model never flips" if flip is None else f"the model flips at step {flip:,.0f} on average"
        if onsets.empty:
            return f"In {self._label}, no such route is seen, and {model}."
        return (
            f"In {self._label}, that route is in place by step {span(map(int, onsets))} in {len(onsets)} of "
            f"{len(runs.runs)} seeds, and {model}."
        )

    def finding(self) -> Finding:
        gap = self._patching.rows("logit_gap").where(variable="context").final().estimate()
        shares = listed(f"{Cell(rows.final().estimate())} for layer {layer}" for layer, rows in self.shares.items())
        steps = sorted(next(iter(self.shares.values())).distinct("step"))
        return Finding(
            id=f"patching/route/{self._label}",
            claim=f"In {self._label}, one layer's attention reads most of the context from its token.",
            verdict=self._verdict,
            estimate=self._estimate,
            summary=f"{self.where()} The shares are {shares}, of a gap of {plain(gap.mean or 0, 1)} logits. Over all "
            f"layers they must add up to 1, so the finding is only which layer it is. {self.when()} "
            f"It was patched at steps {listed(f'{step:,}' for step in steps)}.",
            details={"layer": self._layer, "logit_gap": gap.mean, "onset": over_seeds(self._onsets()).mean},
            headline=self._patching.featured,
            obstacle=self._obstacle,
            bounds=[MOST],
        )
