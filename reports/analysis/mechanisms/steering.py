"""Can one direction steer a variable, and how many does it take?"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import pandas as pd

from ....core.phrases import listed
from .. import Analysis, Band, Finding, Reason, Verdict
from ..selection import Rows
from ..statistics import beyond
from ..verdicts import best_of
from ..words.numbers import Cell, TableRow, plain, share, with_interval
from ..words.own_words import has_constituents
from ..words.sites import EVERYWHERE, at_site, the, variable_words

MOST = 0.5
VECTOR, SUBSPACE = "mean-difference", "subspace"
SIZES = {VECTOR: "dose", SUBSPACE: "rank"}
CONTROLS = ("random-direction", "wrong-constituent", "arbitrary-target", "positive")


class Edit(NamedTuple):
    site: str
    method: str
    size: float
    """A dose or a rank."""

    @property
    def words(self) -> str:
        kind = "the mean difference at dose" if self.method == VECTOR else "a learned rank"
        return f"{kind} {self.size:g} {at_site(self.site)}"

    def of(self, rows: Rows) -> Rows:
        return EVERYWHERE.of(rows).where(site=self.site, method=self.method, **{SIZES[self.method]: self.size})


def _edits(rows: Rows) -> Iterator[Edit]:
    for method, size in SIZES.items():
        real = rows.where(method=method, control="none")
        yield from (Edit(site, method, each) for site in real.distinct("site") for each in real.distinct(size) if each)


def _nearest_one(edits: Iterable[Edit], method: str) -> float | None:
    return min((each.size for each in edits if each.method == method), key=lambda size: abs(size - 1), default=None)


def _gain(rows: Rows, edit: Edit) -> pd.Series:
    """Final success, less that of its strongest control."""
    own = edit.of(rows)
    final, untrained = own.final(), own.untrained().where(control="none")
    controls = [final.where(control=name).per_seed() for name in CONTROLS if name != "positive"]
    controls += [untrained.per_seed()] if len(own.distinct("step")) > 1 else []
    return beyond(final.where(control="none").per_seed(), *controls)


class Steering(Analysis):
    probe = "steering"

    def __post_init__(self) -> None:
        success = self.rows("success")
        if self.evidence.scorecard and [edit[1:] for edit in _edits(success)] == [(VECTOR, 1.0)]:
            return  # the scorecard judges that one edit, in every setting
        self.success = {variable: success.where(variable=variable) for variable in success.distinct("variable")}
        for variable, rows in self.success.items():
            gains = {edit: _gain(rows, edit) for edit in _edits(rows)}
            self.add(self._finding(variable, gains))
            dose = _nearest_one(gains, VECTOR)
            for edit in (edit for edit in gains if edit.method == SUBSPACE or edit.size == dose):
                self.tabulate("edits", self._row(variable, edit))

    def _final(self, variable: str, edit: Edit, metric: str = "success") -> Rows:
        return edit.of(self.rows(metric)).where(variable=variable, control="none").final()

    def _row(self, variable: str, edit: Edit) -> TableRow:
        row: TableRow = {"condition": self.label, "variable": variable_words(variable, self.first), "edit": edit.words}
        row |= {name: Cell(self._final(variable, edit, name).estimate(), share) for name in ("success", "transfer")}
        for margin in ("logit", "target", "retrieval"):
            if self.rows(metric := f"{margin}_margin_change"):
                row[margin] = Cell(self._final(variable, edit, metric).estimate().mean)
        return row

    def _finding(self, variable: str, gains: dict[Edit, pd.Series]) -> Finding:
        def success(edit: Edit) -> Cell:
            return Cell(self._final(variable, edit).estimate(), share)

        def of_rank(rank: float) -> dict[Edit, pd.Series]:
            return {edit: gain for edit, gain in gains.items() if (edit.method, edit.size) == (SUBSPACE, rank)}

        vectors, single = {edit: gain for edit, gain in gains.items() if edit.method == VECTOR}, of_rank(1)
        # Two values differ along one line; pairs of many symbols do not.
        is_context = variable == "context" and has_constituents(self.first.words)
        if is_context or self.rows("values").where(variable=variable).mean() == 2:
            single, vectors = vectors | single, {}
        best, gain, verdict = best_of(single, MOST)
        verdict, obstacle = self.against_untrained(verdict)
        label, steered, details = self.label, the(variable, self.first), {}
        answer = summary = f"In {label}, no single direction could be scored."
        if not single:
            obstacle = Reason.NO_RANK_ONE
            answer = summary = (
                f"In {label}, no single direction was tried for {steered}: that needs a subspace of rank 1."
            )
        if best is not None:
            real = best.of(self.success[variable]).where(control="none").held()
            steps = sorted(real.distinct("step"))
            what = {Verdict.SUPPORTED: "one direction", Verdict.REFUTED: "no single direction that we tried"}
            finds = f"{what[verdict]} steers" if verdict in what else "no single direction is shown to steer"
            course = listed(f"{plain(real.where(step=step).mean())} at step {step:,}" for step in steps)
            answer = (
                f"In {label}, {finds} {steered}: the best, "
                f"{best.words}, succeeds on {success(best)} of pairs. Through training, that is {course}."
            )
            summary = f"{answer} At the end it is {with_interval(gain)} beyond its controls."
            details = {"edit": best._asdict(), "success": real.final().mean()}
        for rank in sorted({edit.size for edit in gains if edit.method == SUBSPACE} - {1}):
            if (wider := best_of(of_rank(rank), MOST)[0]) is not None:
                summary += f" Rank {rank:g} reaches {success(wider)} {at_site(wider.site)}."
        by_pair, excess, _ = best_of(vectors, MOST)
        if by_pair is not None:
            values = "symbols" if has_constituents(self.first.words) else "values"
            summary += (
                f" With a direction for each pair of {values}, {by_pair.words} reaches {success(by_pair)}, which is "
                f"{with_interval(excess)} beyond its controls."
            )
        answer = answer if single else summary  # what was tried in its place
        claim = f"In {label}, one of the directions tried steers {steered} in most pairs, beyond its controls."
        name, headline = f"steering/{variable}/{label}", is_context and self.featured
        return Finding(
            name,
            claim,
            verdict,
            gain,
            summary,
            details | {"answer": answer},
            headline=headline,
            bounds=[MOST],
            obstacle=obstacle,
        )

    def sites(self, variable: str) -> list[str]:
        return EVERYWHERE.of(self.success[variable]).where(control="none").distinct("site")

    def by_size(self, variable: str, method: str) -> tuple[dict[str, Band], dict[str, Band]]:
        """Final success against the dose or the rank: at each site, and for each control where it does best."""
        rows, x = self.success[variable].where(method=method), SIZES[method]
        real = EVERYWHERE.of(rows).where(control="none")
        # The positive control edits the variable's own position.
        controls = {name: (rows if name == "positive" else EVERYWHERE.of(rows)) for name in CONTROLS}
        controls = {name: each.where(control=name).final() for name, each in controls.items()}
        controls["untrained"] = real.untrained()
        by_site = {site: real.final().where(site=site).band(x) for site in self.sites(variable)}
        return by_site, {name: each.strongest("site").band(x) for name, each in controls.items()}

    def through_training(self, variable: str) -> dict[Edit, Band]:
        """At the dose and the rank that are nearest to 1."""
        tried = list(_edits(self.success[variable]))
        edits = [edit for edit in tried if edit.size == _nearest_one(tried, edit.method)]
        return {edit: edit.of(self.success[variable]).where(control="none").band() for edit in edits}
