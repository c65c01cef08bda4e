"""Does depth act as recursive retrieval?"""

import pandas as pd

from ....core.phrases import count
from ...analysis import Analysis, Condition, Evidence, Finding
from ...analysis.conditions import main_runs
from ...analysis.races.flips import SMALLEST_RANGE
from ...analysis.selection import Rows
from ...analysis.statistics import over_seeds
from ...analysis.words.numbers import Cell, TableRow, share, signed
from ...page.blocks import GREEN, Block, Line, LinePanel, Paragraph, Section, Table, colour
from ...page.panels import BANDS, capped, control
from ...page.topics import draws, findings_of, rows_of
from .trials import Trial, all_of

DEPTH = "model.n_layers"
METHOD = (
    "Round 1 is retrieval on the model's embeddings. Each later round compares symbols by the table of answers that "
    "the last one filled in. If layers were rounds, three things would hold: more rounds retrieve better, deeper "
    "models generalise better, and a deeper model's mistakes are more like the last round's than the first's. "
    "Where nearly every answer is right there is nothing to improve or compare. These findings are exploratory."
)


def _final(runs: Condition, metric: str, probe: str = "rounds") -> Rows:
    return runs.select(probe, metric).final().where(control="none")


def _first_and_last(rows: Rows) -> list[Rows]:
    return [rows.where(round=number) for number in (1, max(rows.distinct("round")))]


def _trials(shallowest: Condition, deepest: Condition) -> list[Trial]:
    def gain(before: Rows, after: Rows) -> pd.Series:
        """Nothing where both are at the ceiling, since a tie there refutes nothing."""
        room = min(before.mean(), after.mean()) < 1 - SMALLEST_RANGE
        return after.per_seed() - before.per_seed() if room else pd.Series()

    shallow, deep = (gain(*_first_and_last(_final(runs, "shared_errors"))) for runs in (shallowest, deepest))
    accuracies = (_final(runs, "heldout_accuracy", "behaviour") for runs in (shallowest, deepest))
    gains = {
        "The last round's accuracy over the first's": gain(*_first_and_last(_final(shallowest, "round_accuracy"))),
        "The deepest model's accuracy over the shallowest's": gain(*accuracies),
        "The shift of shared mistakes to the last round, with depth": deep - shallow,
    }
    return [Trial(measure, "", over_seeds(each), 0) for measure, each in gains.items()]


def _words(trial: Trial) -> str:
    found = f"is {Cell(trial.estimate, signed)}: {trial.verdict}" if trial.estimate.seeds else "cannot be measured"
    return f"{trial.measure} {found}."


class Rounds(Analysis):
    @classmethod
    def conditions(cls, evidence: Evidence) -> list[Condition]:
        return main_runs(evidence).having("rounds").titled(without=DEPTH)

    def __post_init__(self) -> None:
        self.by_depth = dict(
            sorted(self.group(lambda run: run.point.get(DEPTH) or run.model.get("n_layers", 0)).items())
        )
        if len(ordered := list(self.by_depth.values())) > 1:
            verdict, deciding, judged = all_of(_trials(ordered[0], ordered[-1]))
            claim, summary = f"In {self.label}, depth acts as recursive retrieval.", " ".join(map(_words, judged))
            self.add(Finding(f"recursion/{self.label}", claim, verdict, deciding.estimate, summary))
        for depth, runs in self.by_depth.items():
            row: TableRow = {"condition": self.label, "layers": depth, "the model": Cell(runs.final(), share)}
            ends = (rows for m in ("round_accuracy", "shared_errors") for rows in _first_and_last(_final(runs, m)))
            columns = zip(("round 1", "last round", "shared with round 1", "with the last"), ends, strict=True)
            self.tabulate("depths", row | {name: Cell(rows.estimate().mean, share) for name, rows in columns})


@draws(Rounds)
def section(*found: Rounds) -> Section:
    figure = capped(f"Retrieval by round, from the embeddings of each depth. {BANDS}", list(map(_panel, found)))
    caption = "Final held-out accuracy, and the share of common mistakes that are the same answer."
    blocks: list[Block] = [Paragraph(METHOD), *findings_of(found), figure, Table(caption, rows_of(found, "depths"))]
    return Section("rounds", "Depth and rounds of retrieval", blocks)


def _panel(found: Rounds) -> LinePanel:
    lines = [
        Line(count(depth, "layer"), _final(runs, "round_accuracy").band("round"), colour(place))
        for place, (depth, runs) in enumerate(found.by_depth.items())
    ]
    rows = found.by_depth[min(found.by_depth)].select("rounds", "round_accuracy")
    lines.append(control("untrained embeddings", rows.untrained().where(control="none").band("round"), style="--"))
    lines.append(control("from the data alone", rows.final().where(control="data-only").band("round"), GREEN, "-."))
    return LinePanel(f"rounds {found.label}", found.label, "round", "retrieval accuracy", lines, limits=(0, 1))
