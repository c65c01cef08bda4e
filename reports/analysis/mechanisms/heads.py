"""Which heads carry the context. A head's index means nothing in another seed, so heads are matched by rank."""

from dataclasses import replace

import pandas as pd

from ....core.phrases import listed
from .. import Analysis, Finding, Grid, Reason, Verdict
from ..statistics import over_seeds
from ..verdicts import exceeds, worst
from ..words.numbers import NOTHING, Cell, plain, with_interval
from ..words.own_words import context_is_token
from ..words.sites import layer_of, n_layers
from .patching import MOST

PLACES = ("strongest", "second", "third")


class Heads(Analysis):
    probe = "patching"

    def __post_init__(self) -> None:
        every = self.rows("recovery").where(variable="context", position=None)
        if not every.distinct("head") or not context_is_token(self.first.words):
            return
        self._heads = replace(every, frame=every.frame.dropna(subset="head"))
        ranked = self._ranked()
        self.add(self._finding(ranked))
        for seed, own in ranked.groupby("seed"):
            cells = [f"{head.label}: {plain(head.value)} ({plain(head.control)})" for head in own.itertuples()]
            top = dict.fromkeys(PLACES, NOTHING) | dict(zip(PLACES, cells, strict=False))
            self.tabulate("heads", {"condition": self.label, "seed": int(seed), **top})

    def _ranked(self) -> pd.DataFrame:
        def values(direction: str, control: str) -> pd.Series:
            rows = self._heads.final().where(direction=direction, control=control)
            return rows.frame.set_index(["seed", "site", "head"]).value

        columns = {"order": values("to-trained", "none"), "value": values("to-heldout", "none")}
        frame = pd.DataFrame(columns | {"control": values("to-heldout", "unrelated-source")}).dropna().reset_index()
        frame = frame.sort_values(["seed", "order"], ascending=[True, False])
        names = [f"L{layer_of(site)}H{head}" for site, head in zip(frame.site, frame["head"], strict=True)]
        return frame.assign(label=names, place=frame.groupby("seed").cumcount())

    def _finding(self, ranked: pd.DataFrame) -> Finding:
        first, second = (ranked[ranked.place == place].set_index("seed") for place in (0, 1))
        strongest, gain, label = over_seeds(first.value), over_seeds(first.value - first.control), self.label
        obstacle = Reason.SITES_LEFT_OUT if len(self._heads.distinct("site")) < n_layers(self.first) else None
        verdict = worst(exceeds(strongest, MOST), exceeds(gain))
        verdict = Verdict.INCONCLUSIVE if obstacle and verdict is Verdict.REFUTED else verdict
        answer = summary = f"In {label}, no head can be scored, since the outputs do not tell the contexts apart."
        if strongest.seeds:
            layers = " or ".join(map(str, sorted({layer_of(site) for site in first.site})))
            who = {Verdict.SUPPORTED: "one head carries", Verdict.REFUTED: "no single head carries"}
            answer = (
                f"In {label}, {who.get(verdict, 'no single head is shown to carry')} most of it: each seed's "
                f"strongest, in layer {layers}, recovers {with_interval(strongest)}."
            ) + " Not every layer's heads were patched." * bool(obstacle)
            summary = (
                f"{answer} An unrelated source recovers {Cell(over_seeds(first.control))} there, and the second head "
                f"{Cell(over_seeds(second.value))}. Seed by seed, the strongest heads are {listed(first.label)}."
            )
        claim = f"In {label}, one head recovers over half of the context's effect, and more than its control."
        name, details = f"patching/head/{label}", {"answer": answer, "heads": first.label.rename(str).to_dict()}
        return Finding(
            name, claim, verdict, strongest, summary, details, headline=self.featured, obstacle=obstacle, bounds=[MOST]
        )

    def by_head(self) -> Grid:
        """Recovery in the first seed."""
        rows = self._heads.where(seed=self.first.seed, direction="to-heldout", control="none")
        sites, heads = rows.distinct("site"), rows.distinct("head")
        frames = rows.grid([{"site": site} for site in sites], [{"head": head} for head in heads])
        return Grid([f"layer {layer_of(site)}" for site in sites], list(map(str, heads)), frames)

    def patterns(self) -> dict[int, Grid]:
        """The same seed's mean attention, by layer."""
        grids, arrays, words = {}, self.first.arrays, self.first.words["positions"]
        names = [name for name in arrays if name.startswith("patching/attention/")]
        for layer, name in sorted((layer_of(name.rpartition("/")[2]), name) for name in names):
            patterns = arrays[name].mean(1)[:, :, 1:]  # step, head, query, key
            rows = [f"head {head} at {word}" for head in range(patterns.shape[1]) for word in words[1:]]
            frames = zip(arrays.steps(name), patterns.reshape(len(patterns), -1, len(words)), strict=True)
            grids[layer] = Grid(rows, words, dict(frames))
        return grids
