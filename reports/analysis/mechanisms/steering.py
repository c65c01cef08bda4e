"""Can one direction steer a variable, and how many does it take?"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pandas as pd

from ....core.phrases import listed
from ...page.blocks import BLACK, GREEN, GREY, Block, Figure, Line, LinePanel, Paragraph, Section, Table, colour
from ...page.panels import BANDS
from ..evidence import Evidence, RunEvidence
from ..findings import Finding
from ..races.precedence import Lead
from ..selection import Rows, best_of, beyond, select
from ..words.numbers import NOTHING, cell, plain, share, with_interval
from ..words.own_words import context_is_token, in_own_words
from ..words.sites import at_site, conditions, first_run, site_words, the, variable_words

MOST = 0.5
VECTOR, SUBSPACE = "mean-difference", "subspace"
CONTROLS = {
    "random-direction": ("random direction, as long", GREY, "--"),
    "wrong-constituent": ("another constituent's direction", GREY, ":"),
    "arbitrary-target": ("subspace trained for an arbitrary target", GREY, ":"),
    "positive": ("the token itself, at the embedding", GREEN, "-."),
}
CHANGES = ("logit_margin_change", "target_margin_change", "retrieval_margin_change")
METHOD = (
    "A trained example is edited toward its held-out partner, which differs in one variable, and the edit succeeds "
    "if the model then gives the partner's answer. {context}A mean-difference "
    "vector is added at several doses; for {constituents}, each pair of symbols has its own, so it is not one "
    "direction. A learned subspace takes the partner's coordinates; it is fitted on training pairs, and since it can "
    "fit much, it stands beside one trained for an arbitrary target and one in the untrained model. These findings "
    "are exploratory, and intervals are corrected for the number of edits tried."
)


class Edit(NamedTuple):
    site: str
    method: str
    size: float
    """A dose or a rank."""

    @property
    def words(self) -> str:
        kind = (
            f"the mean difference at dose {self.size:g}" if self.method == VECTOR else f"a learned rank {self.size:g}"
        )
        return f"{kind} {at_site(self.site)}"

    def of(self, rows: Rows) -> Rows:
        size = {"dose" if self.method == VECTOR else "rank": self.size}
        return rows.where(site=self.site, method=self.method, position=None, **size)


def _edits(rows: Rows) -> Iterator[Edit]:
    for method, size in ((VECTOR, "dose"), (SUBSPACE, "rank")):
        real = rows.where(method=method, control="none")
        yield from (Edit(site, method, each) for site in real.distinct("site") for each in real.distinct(size) if each)


def _gain(rows: Rows, edit: Edit) -> pd.Series:
    """Final success, less that of its strongest control."""
    own = edit.of(rows)
    final, untrained = own.final(), own.untrained().where(control="none")
    controls = [final.where(control=name).per_seed() for name in CONTROLS]
    controls += [untrained.per_seed()] if len(own.distinct("step")) > 1 else []
    return beyond(final.where(control="none").per_seed(), *controls)


def section(evidence: Evidence, leads: Sequence[Lead]) -> Section | None:
    shown, left_out = conditions(evidence, "steering")
    findings, table = [], []
    figures: dict[str, list[list[LinePanel]]] = {}
    for label, runs in shown.items():
        success = select(evidence, runs, "steering", "success")
        if evidence.scorecard and [edit[1:] for edit in _edits(success)] == [(VECTOR, 1.0)]:
            continue  # the scorecard judges that one edit, in every setting
        for variable in success.distinct("variable"):
            rows = success.where(variable=variable)
            gains = {edit: _gain(rows, edit) for edit in _edits(rows)}
            findings.append(_finding(label, runs[0], variable, rows, gains))
            table += [_row(evidence, label, runs, variable, edit) for edit in _tabled(gains)]
            figures.setdefault(variable, []).append(_panels(label, runs[0], variable, rows))
    if not findings:
        return None
    first = first_run(shown)
    method = METHOD.format(
        context="Edits leave the context's own position alone. " * context_is_token(first.words),
        constituents="the operation" if "operation" in figures else in_own_words("A and B", first.words),
    )
    blocks: list[Block] = [Paragraph(method + left_out), *findings]
    for variable, by_condition in figures.items():
        caption = (
            f"Steering {the(variable, first)} from a trained base toward a held-out source: by dose, by rank, and "
            f"through training. A control is drawn at the site where it does best. {BANDS}"
        )
        panels = [panel for kind in zip(*by_condition, strict=True) for panel in kind]
        blocks.append(Figure(caption, [panel for panel in panels if any(line.curves for line in panel.lines)]))
    caption = (
        "At the last checkpoint: success, and the mean change of three margins toward the source's answer, the "
        "last two at the last layer. Transfer is success when the donor shares only the variable with the source; "
        "a subspace that succeeds without transfer carries the finished answer, and not the variable."
    )
    header = ["condition", "variable", "edit", "success", "transfer", "logit", "target", "retrieval"]
    blocks.append(Table(caption, header, table))
    answers = [each.details["answer"] for each in findings if each.headline]
    return Section("steering", "Steering", blocks, answers=[f"One direction: {' '.join(answers)}"] if answers else [])


def _tabled(edits: dict[Edit, pd.Series]) -> list[Edit]:
    """Every rank, and the dose nearest to 1."""
    dose = min((edit.size for edit in edits if edit.method == VECTOR), key=lambda size: abs(size - 1), default=None)
    return [edit for edit in edits if edit.method == SUBSPACE or edit.size == dose]


def _row(evidence: Evidence, label: str, runs: Sequence[RunEvidence], variable: str, edit: Edit) -> list[str]:
    def final(metric: str) -> Rows:
        return edit.of(select(evidence, runs, "steering", metric)).where(variable=variable, control="none").final()

    cells = [cell(final(metric).estimate(), share) for metric in ("success", "transfer")]
    changes = [final(metric).estimate().mean for metric in CHANGES]
    cells += [NOTHING if change is None else plain(change) for change in changes]
    return [label, variable_words(variable, runs[0]), edit.words, *cells]


def _finding(label: str, run: RunEvidence, variable: str, rows: Rows, gains: dict[Edit, pd.Series]) -> Finding:
    vectors = {edit: gain for edit, gain in gains.items() if edit.method == VECTOR}
    single = {edit: gain for edit, gain in gains.items() if (edit.method, edit.size) == (SUBSPACE, 1)}
    if variable == "context":  # its two values differ along one line; a constituent's pairs each have their own
        single, vectors = vectors | single, {}
    best, gain, verdict = best_of(single, MOST)
    steered = the(variable, run)
    answer = summary = f"In {label}, no single direction was tried."
    details = {}
    if best is not None:
        real = best.of(rows).where(control="none")
        opening = {"supported": "one direction steers", "refuted": "no single direction that we tried steers"}
        answer = (
            f"In {label}, {opening.get(verdict, 'no single direction is shown to steer')} {steered}: the best, "
            f"{best.words}, succeeds on {cell(real.final().estimate(), share)} of pairs."
        )
        course = listed(f"{plain(real.where(step=step).mean())} at step {step:,}" for step in real.distinct("step"))
        answer += f" Through training, that is {course}."
        summary = f"{answer} At the end it is {with_interval(gain)} beyond its controls."
        details = {"edit": best._asdict(), "success": real.final().mean()}
    for rank in sorted({edit.size for edit in gains if edit.method == SUBSPACE} - {1}):
        same = {edit: each for edit, each in gains.items() if (edit.method, edit.size) == (SUBSPACE, rank)}
        if (wider := best_of(same, MOST)[0]) is not None:
            success = wider.of(rows).where(control="none").final().estimate()
            summary += f" Rank {rank:g} reaches {cell(success, share)} {at_site(wider.site)}."
    by_pair, excess, _ = best_of(vectors, MOST)
    if by_pair is not None:
        success = by_pair.of(rows).where(control="none").final().estimate()
        summary += (
            f" With a direction for each pair of symbols, {by_pair.words} reaches {cell(success, share)}, which is "
            f"{with_interval(excess)} beyond its controls."
        )
    claim = f"In {label}, one of the directions tried steers {steered} in most pairs, beyond its controls."
    details |= {"answer": answer}
    return Finding(f"steering/{variable}/{label}", claim, verdict, gain, summary, False, details, variable == "context")


def _panels(label: str, run: RunEvidence, variable: str, rows: Rows) -> list[LinePanel]:
    def strongest(candidates: Rows) -> Rows:
        sites = [candidates.where(site=site) for site in candidates.distinct("site")]
        return max(sites, key=Rows.mean, default=candidates)

    def named(view: str) -> tuple[str, str]:
        """The file's name leaves out a task's own names, two of which could give the same one."""
        return f"steering {label}: {the(variable)}, {view}", f"{label}: {the(variable, run)}, {view}"

    joint = rows.where(position=None)
    sites = joint.where(control="none").distinct("site")
    panels = []
    for method, x, x_label in ((VECTOR, "dose", "dose, in mean differences"), (SUBSPACE, "rank", "learned rank")):
        own = joint.where(method=method)
        real = own.where(control="none")
        lines = [Line(site_words(s), real.final().where(site=s).curves(x), colour(k)) for k, s in enumerate(sites)]
        for control, (words, ink, style) in CONTROLS.items():
            found = (rows.where(method=method) if control == "positive" else own).where(control=control).final()
            words = "the key's own angles" if control == "positive" and run.words.get("keyed") else words
            lines.append(Line(f"control: {words}", strongest(found).curves(x), ink, style, band=False))
        lines.append(Line("control: the untrained model", strongest(real.untrained()).curves(x), BLACK, ":", False))
        panels.append(LinePanel(*named(f"by {x}"), x_label, "success", lines, {}, (0, 1), x == "rank"))
    chosen = [Edit(site, VECTOR, 1.0) for site in sites] + [Edit(site, SUBSPACE, 1) for site in sites]
    lines = [
        Line(edit.words, edit.of(rows).where(control="none").curves(), colour(sites.index(edit.site)), style)
        for edit in chosen
        for style in ["-" if edit.method == VECTOR else "--"]
    ]
    return [*panels, LinePanel(*named("through training"), "training step", "success", lines, {}, (0, 1))]
