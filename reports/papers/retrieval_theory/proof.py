"""The proof check: the error of snapping to a grid, beside its bound and the reference figures."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from ....core.phrases import count
from ...analysis.evidence import Curve, Evidence, RunEvidence
from ...analysis.findings import Finding
from ...analysis.races.precedence import Lead
from ...analysis.selection import Rows, select
from ...analysis.statistics import over_seeds
from ...analysis.words.numbers import NOTHING, cell, plain, share, span
from ...analysis.words.sites import measured_by
from ...page.blocks import BLACK, GREEN, GREY, Block, Figure, Line, LinePanel, Paragraph, Section, Table, colour
from .references import PROOF, as_published

METHOD = (
    "Nothing is learnt here. A query is two numbers from 0 to 1, and retrieval snaps each to a grid of m points. "
    "That moves the query's features by at most √2/(m − 1), and the query is solved if they move by at most the "
    "tolerance. So success appears at a threshold, although the error falls smoothly."
)
CONTROLS = {"wrong-context": ("wrong context", "--"), "random": ("random grid points", ":")}
SMALL_SAMPLE = 1000  # queries; the reference does not say how many it drew
ROUNDING = 0.0005  # of the reference figures


def section(evidence: Evidence, leads: Sequence[Lead]) -> Section | None:
    owner = next((each for each in evidence.experiments if measured_by(each.runs, each, "proof")), None)
    if owner is None:
        return None
    runs = measured_by(owner.runs, owner, "proof")
    grids = {run.id: run.task["grid"] for run in runs}
    rows = {}
    for metric in ("mean_error", "error_deviation", "max_error", "bound", "solved"):
        frame = select(owner, runs, "proof", metric).frame
        rows[metric] = Rows(frame.assign(grid=[grids[run] for run in frame.run]))
    reference = PROOF if all(map(as_published, runs)) else {metric: {} for metric in PROOF}
    finding = _bound(runs, rows)
    blocks: list[Block] = [Paragraph(METHOD), finding, *_agreement(rows, reference)]
    blocks += [_figure(rows, reference), _table(rows, reference)]
    answer = f"Proof check: the bound is {'never ' * (finding.verdict == 'supported')}exceeded. {finding.summary}"
    return Section("proof", "The proof check", blocks, question="Does the proof's bound hold?", answers=[answer])


def _bound(runs: Sequence[RunEvidence], rows: dict[str, Rows]) -> Finding:
    errors, bounds = (rows[m].where(control="none").frame.set_index("run").value for m in ("max_error", "bound"))
    worst: dict[int, float] = defaultdict(float)
    for run in runs:
        worst[run.seed] = max(worst[run.seed], errors[run.id] / bounds[run.id])
    queries = span(run.audit["heldout"] for run in runs)
    summary = f"The largest error in {count(len(runs), 'run')} of {queries} queries is "
    summary += f"{plain(max(worst.values()), 3)} of its bound."
    verdict = "supported" if max(worst.values()) <= 1 else "refuted"
    claim = "No query's error exceeds √2/(m − 1)."
    return Finding("proof/bound", claim, verdict, over_seeds(worst.items()), summary, headline=True)


def _agreement(rows: dict[str, Rows], reference: dict[str, dict[int, float]]) -> list[Block]:
    gaps, samples = defaultdict(list), []
    for metric, published in reference.items():
        for grid in set(published) & set(rows[metric].distinct("grid")):
            ours, deviation = (rows[m].where(control="none", grid=grid).mean() for m in (metric, "error_deviation"))
            variance = ours * (1 - ours) if metric == "solved" else deviation**2
            gaps[metric].append(gap := abs(ours - published[grid]))
            samples += [4 * variance / (gap - ROUNDING) ** 2] if gap > ROUNDING else []
    if not gaps:
        return []
    text = (
        f"We differ from the reference by at most {share(max(gaps['mean_error']))} in mean error, and "
        f"{share(max(gaps['solved']))} in the share solved."
    )
    if samples and min(samples) < SMALL_SAMPLE:
        text += f" That is more than two standard errors of even {SMALL_SAMPLE:,} queries, so we do not agree."
    elif samples:
        text += (
            " The reference does not give its number of queries. We agree within two standard errors of any "
            f"number up to {min(samples):,.0f}."
        )
    return [Paragraph(text)]


def _figure(rows: dict[str, Rows], reference: dict[str, dict[int, float]]) -> Figure:
    def curves(metric: str, control: str = "none") -> list[tuple[int, Curve]]:
        means = rows[metric].where(control=control).frame.groupby(["seed", "grid"]).value.mean()
        return [(seed, Curve(means[seed].index.to_numpy(), means[seed].to_numpy())) for seed in means.index.levels[0]]

    def lines(metric: str) -> list[Line]:
        published = [(0, Curve(*np.array(list(reference[metric].items())).T))] if reference[metric] else []
        controls = [Line(f"control: {w}", curves(metric, c), GREY, s, band=False) for c, (w, s) in CONTROLS.items()]
        return [
            Line("reference", published, colour(1), "--", band=False),
            Line("ours", curves(metric), BLACK),
            *controls,
        ]

    errors = [*lines("mean_error"), Line("the bound", curves("bound"), GREEN, "-.", band=False)]
    panels = [
        LinePanel("proof error", "Error", "grid points, m", "mean error", errors, log_x=True, log_y=True),
        LinePanel("proof solved", "Success", "grid points, m", "share solved", lines("solved"), {}, (0, 1), True),
    ]
    return Figure("Error and success by the grid's size. The reference was published by others.", panels)


def _table(rows: dict[str, Rows], reference: dict[str, dict[int, float]]) -> Table:
    table = []
    for grid in sorted(rows["bound"].distinct("grid")):
        own = {metric: each.where(grid=grid, control="none") for metric, each in rows.items()}
        row = [str(grid), plain(own["bound"].mean(), 3), plain(own["max_error"].frame.value.max(), 3)]
        for metric, published in reference.items():
            row += [cell(own[metric].estimate(), share), share(published[grid]) if grid in published else NOTHING]
        table.append(row + [share(rows["solved"].where(grid=grid, control=name).mean()) for name in CONTROLS])
    header = ["m", "bound", "largest error", "mean error", "reference", "solved", "reference"]
    caption = (
        "Ours with 95% intervals, beside the reference figures. The last two columns are the controls' shares solved."
    )
    return Table(caption, [*header, *(words for words, _ in CONTROLS.values())], table)
