"""Does depth act as recursive retrieval?"""

from collections import defaultdict
from collections.abc import Sequence

import pandas as pd

from ..blocks import GREEN, GREY, Block, Figure, Line, LinePanel, Paragraph, Section, Table, colour
from ..evidence import Evidence, RunEvidence, by_condition
from ..findings import Finding
from ..panels import BANDS, MOST_PANELS, title
from ..precedence import Lead
from ..selection import Rows, estimate, select
from ..sites import measured_by
from ..trials import Trial, all_of
from ..wording import cell, count, share, signed

DEPTH = "model.n_layers"
METHOD = (
    "Round 1 is retrieval on the model's embeddings. Each later round compares symbols by the table of answers that "
    "the last one filled in. If layers were rounds, three things would hold: more rounds retrieve better, deeper "
    "models generalise better, and a deeper model's mistakes are more like the last round's than the first's. "
    "Where nearly every answer is right there are too few mistakes to compare. These findings are exploratory."
)


def _final(evidence: Evidence, runs: Sequence[RunEvidence], metric: str) -> Rows:
    probe = "behaviour" if metric == "heldout_accuracy" else "rounds"
    return select(evidence, runs, probe, metric).final().where(control="none")


def _last_over_first(rows: Rows) -> pd.Series:
    return rows.where(round=max(rows.distinct("round"))).per_seed() - rows.where(round=1).per_seed()


def _trials(evidence: Evidence, by_depth: dict[int, list[RunEvidence]]) -> list[Trial]:
    shallow, deep = by_depth[min(by_depth)], by_depth[max(by_depth)]
    gains = {
        "The last round's accuracy over the first's": _last_over_first(_final(evidence, shallow, "round_accuracy")),
        "The deepest model's accuracy over the shallowest's": _final(evidence, deep, "heldout_accuracy").per_seed()
        - _final(evidence, shallow, "heldout_accuracy").per_seed(),
        "The shift of shared mistakes to the last round, with depth": _last_over_first(
            _final(evidence, deep, "shared_errors")
        )
        - _last_over_first(_final(evidence, shallow, "shared_errors")),
    }
    return [Trial(measure, "", estimate(gain), 0) for measure, gain in gains.items()]


def section(evidence: Evidence, leads: Sequence[Lead]) -> Section | None:
    groups = by_condition(measured_by(evidence.main, evidence, "rounds"), without=DEPTH)
    findings, panels, table = [], [], []
    for runs in groups.values():
        label, by_depth = title(runs[0], DEPTH), defaultdict(list)
        for run in runs:
            by_depth[run.point.get(DEPTH) or run.model.get("n_layers", 0)].append(run)
        if len(by_depth) > 1:
            verdict, deciding, judged = all_of(_trials(evidence, by_depth))
            summary = " ".join(f"{each.measure} is {cell(each.estimate, signed)}: {each.verdict}." for each in judged)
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
        Figure(f"Retrieval by round, from the embeddings of each depth. {BANDS}", panels[:MOST_PANELS]),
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
    for rows in (_final(evidence, runs, metric) for metric in ("round_accuracy", "shared_errors")):
        cells += [rows.where(round=number) for number in (1, max(rows.distinct("round")))]
    return [label, str(depth), *(cell(each.estimate(), share) for each in cells)]
