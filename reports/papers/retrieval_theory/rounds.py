"""Does depth act as recursive retrieval?"""

from collections import defaultdict
from collections.abc import Sequence

import pandas as pd

from ....core.phrases import count
from ...analysis.evidence import Evidence, RunEvidence, by_condition
from ...analysis.findings import Finding
from ...analysis.races.flips import SMALLEST_RANGE
from ...analysis.races.precedence import Lead
from ...analysis.selection import Rows, estimate, select
from ...analysis.trials import Trial, all_of
from ...analysis.words.numbers import NOTHING, cell, share, signed
from ...analysis.words.sites import measured_by
from ...page.blocks import GREEN, GREY, Block, Line, LinePanel, Paragraph, Section, Table, colour
from ...page.panels import BANDS, capped, title

DEPTH = "model.n_layers"
METHOD = (
    "Round 1 is retrieval on the model's embeddings. Each later round compares symbols by the table of answers that "
    "the last one filled in. If layers were rounds, three things would hold: more rounds retrieve better, deeper "
    "models generalise better, and a deeper model's mistakes are more like the last round's than the first's. "
    "Where nearly every answer is right there is nothing to improve or compare. These findings are exploratory."
)


def _final(evidence: Evidence, runs: Sequence[RunEvidence], metric: str) -> Rows:
    probe = "behaviour" if metric == "heldout_accuracy" else "rounds"
    return select(evidence, runs, probe, metric).final().where(control="none")


def _first_and_last(rows: Rows) -> list[Rows]:
    return [rows.where(round=number) for number in (1, max(rows.distinct("round")))]


def _trials(evidence: Evidence, by_depth: dict[int, list[RunEvidence]]) -> list[Trial]:
    def at_ends(metric: str) -> list[Rows]:
        return [_final(evidence, by_depth[end(by_depth)], metric) for end in (min, max)]

    def gain(before: Rows, after: Rows) -> pd.Series:
        """Nothing where both are at the ceiling, since a tie there refutes nothing."""
        room = min(before.mean(), after.mean()) < 1 - SMALLEST_RANGE
        return after.per_seed() - before.per_seed() if room else pd.Series()

    shallow, deep = (gain(*_first_and_last(rows)) for rows in at_ends("shared_errors"))
    gains = {
        "The last round's accuracy over the first's": gain(*_first_and_last(at_ends("round_accuracy")[0])),
        "The deepest model's accuracy over the shallowest's": gain(*at_ends("heldout_accuracy")),
        "The shift of shared mistakes to the last round, with depth": deep - shallow,
    }
    return [Trial(measure, "", estimate(each), 0) for measure, each in gains.items()]


def _words(trial: Trial) -> str:
    found = f"is {cell(trial.estimate, signed)}: {trial.verdict}" if trial.estimate.seeds else "cannot be measured"
    return f"{trial.measure} {found}."


def section(evidence: Evidence, leads: Sequence[Lead]) -> Section | None:
    groups = by_condition(measured_by(evidence.main, evidence, "rounds"), without=DEPTH)
    findings, panels, table = [], [], []
    for runs in groups.values():
        label, by_depth = title(runs[0], DEPTH), defaultdict(list)
        for run in runs:
            by_depth[run.point.get(DEPTH) or run.model.get("n_layers", 0)].append(run)
        if len(by_depth) > 1:
            verdict, deciding, judged = all_of(_trials(evidence, by_depth))
            summary = " ".join(map(_words, judged))
            claim = f"In {label}, depth acts as recursive retrieval."
            findings.append(Finding(f"recursion/{label}", claim, verdict, deciding.estimate, summary))
        panels.append(_panel(evidence, label, by_depth))
        table += [_row(evidence, label, *item) for item in sorted(by_depth.items())]
    if not groups:
        return None
    header = ["condition", "layers", "the model", "round 1", "last round", "shared with round 1", "with the last"]
    blocks: list[Block] = [
        Paragraph(METHOD),
        *findings,
        capped(f"Retrieval by round, from the embeddings of each depth. {BANDS}", panels),
        Table("Final held-out accuracy, and the share of common mistakes that are the same answer.", header, table),
    ]
    return Section("rounds", "Depth and rounds of retrieval", blocks)


def _panel(evidence: Evidence, label: str, by_depth: dict[int, list[RunEvidence]]) -> LinePanel:
    lines = [
        Line(count(depth, "layer"), _final(evidence, runs, "round_accuracy").curves("round"), colour(place))
        for place, (depth, runs) in enumerate(sorted(by_depth.items()))
    ]
    rows = select(evidence, by_depth[min(by_depth)], "rounds", "round_accuracy")
    untrained, data_only = rows.untrained().where(control="none"), rows.final().where(control="data-only")
    lines.append(Line("control: untrained embeddings", untrained.curves("round"), GREY, "--", band=False))
    lines.append(Line("control: from the data alone", data_only.curves("round"), GREEN, "-.", band=False))
    return LinePanel(f"rounds {label}", label, "round", "retrieval accuracy", lines, limits=(0, 1))


def _row(evidence: Evidence, label: str, depth: int, runs: Sequence[RunEvidence]) -> list[str]:
    cells = [_final(evidence, runs, "heldout_accuracy")]
    for metric in ("round_accuracy", "shared_errors"):
        cells += _first_and_last(_final(evidence, runs, metric))
    means = (each.estimate().mean for each in cells[1:])
    return [label, str(depth), cell(cells[0].estimate(), share), *(NOTHING if m is None else share(m) for m in means)]
