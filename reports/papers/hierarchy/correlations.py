"""How a hierarchy's correlations fall with depth, and how many sentences it takes to see them."""

from collections.abc import Sequence
from math import log

import numpy as np
import pandas as pd

from ...analysis.evidence import Evidence
from ...analysis.findings import Finding
from ...analysis.races.precedence import Lead
from ...analysis.selection import Rows, estimate
from ...analysis.statistics import within
from ...analysis.words.numbers import NOTHING, cell, with_interval
from ...page.blocks import GREY, Block, Line, LinePanel, Paragraph, Section, Table, colour
from ...page.panels import BANDS, capped
from .thresholds import factor

CLOSE = 2
STYLES = {"exact": "--", "formula": ":"}
METHOD = (
    "The covariance of the last token with an earlier token, or with a whole tuple, as a root mean square over "
    "symbols. A level is that of their common ancestor. The exact value is each grammar's own, and the formula is "
    "Cagnetta and Wyart's for large grammars. An estimate from P sentences has a sampling floor, and shows a level "
    "only once that floor is below it. No model is involved."
)


def section(evidence: Evidence, leads: Sequence[Lead]) -> Section | None:
    grammars: dict[str, dict[int, pd.DataFrame]] = {}
    for run in (run for run in evidence.main if "correlations" in run.audit):
        label = ", ".join(f"{key} {run.task[key]}" for key in ("v", "m", "s", "L"))
        if run.seed not in grammars.setdefault(label, {}):
            grammars[label][run.seed] = pd.DataFrame(run.audit["correlations"]).assign(seed=run.seed, run=run.id)
    if not grammars:
        return None
    findings, table, panels = [], [], []
    for label, by_seed in grammars.items():
        for kind, records in pd.concat(by_seed.values()).groupby("kind"):
            panels.append(_panel(label, kind, records))
            for level, rows in records[records.samples == records.samples.max()].groupby("level"):
                rows = rows.set_index("seed")
                usable = (rows.exact > 1e-12) & (rows.formula > 0)
                ratio = estimate(np.log(rows.exact[usable] / rows.formula[usable]))
                verdict = within(ratio, -log(CLOSE), log(CLOSE))
                claim = (
                    f"At {label}, the {kind} covariance of level {level} is within a factor of {CLOSE} of the formula."
                )
                summary = f"The exact value over the formula is {with_interval(ratio, factor)}."
                name, details = f"correlation/{kind}/{level}/{label}", {"unit": "log ratio"}
                findings.append(Finding(name, claim, verdict, ratio, summary, details=details))
                sizes = (f"{rows[key].mean():.2e}" for key in ("measured", "exact", "formula", "floor"))
                table.append(
                    [label, kind, str(level), *sizes, cell(ratio, factor), verdict if ratio.seeds else NOTHING]
                )
    caption = (
        f"Means over the seeds' grammars, with the largest sample. The claim is a ratio between 1/{CLOSE} and "
        f"{CLOSE}; intervals are 95%."
    )
    header = ["grammar", "of a", "level", "measured", "exact", "formula", "floor", "exact / formula", "verdict"]
    blocks: list[Block] = [
        Paragraph(METHOD),
        capped(
            "Estimates (solid) follow the sampling floor down until they meet the exact value (dashed). The formula "
            f"is dotted. {BANDS}",
            panels,
        ),
        Table(caption, header, table),
    ]
    return Section("correlations", "Correlations", blocks, findings)


def _panel(label: str, kind: str, records: pd.DataFrame) -> LinePanel:
    def curves(rows: pd.DataFrame, key: str) -> list:
        return Rows(rows.assign(value=rows[key].where(rows[key] > 1e-12))).curves("samples")

    lines = []
    for level, rows in records.groupby("level"):
        lines.append(Line(f"level {level}", curves(rows, "measured"), colour(level - 1)))
        lines += [Line("", curves(rows, key), colour(level - 1), style, False) for key, style in STYLES.items()]
    lines.append(Line("sampling floor", curves(records, "floor"), GREY, "-", band=False))
    title = f"{kind}s, {label}"
    return LinePanel(
        f"correlations {title}", title, "sentences sampled", "RMS covariance", lines, log_x=True, log_y=True
    )
