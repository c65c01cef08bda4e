"""Across the sweep: where the model generalises, and whether an early signal ranks the runs' fates."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from ....core.phrases import listed
from ...analysis.evidence import TRAIN_ACCURACY, Curve, Evidence, RunEvidence, by_condition, key_word
from ...analysis.races.precedence import Lead
from ...analysis.races.ranking import EARLY, FEWEST_POINTS, OUTCOMES, ranking
from ...analysis.words.numbers import percent
from ..blocks import BLACK, GREY, Block, Figure, IntervalPanel, Line, LinePanel, Paragraph, Section, colour
from ..panels import BANDS, Read, capped, headline_lines, levels, title


def section(evidence: Evidence, leads: Sequence[Lead]) -> Section | None:
    primary = [lead for lead in leads if lead.primary]
    blocks: list[Block] = []
    if evidence.amount and evidence.main and not evidence.by_loss:
        groups = list(by_condition(evidence.main, without=evidence.amount).items())
        panels = [_final_panel(evidence, evidence.amount, primary, *group) for group in groups]
        caption = (
            f"The last checkpoint, by {key_word(evidence.amount)}. Training accuracy far above held-out "
            f"accuracy means memorising. {BANDS}"
        )
        blocks += [Paragraph(_threshold(evidence, evidence.amount)), capped(caption, panels)]
    n_conditions = len(by_condition(evidence.main))
    if primary and n_conditions >= FEWEST_POINTS:
        blocks += _rankings(evidence, primary, n_conditions)
    return Section("sweep", "Across the sweep", blocks) if blocks else None


def _threshold(evidence: Evidence, amount: str) -> str:
    passed = defaultdict(list)
    for run in evidence.main:
        passed[run.point[amount]].append(evidence.accuracy(run).values[-1] > run.bar)
    tallies = [f"{sum(each)} of {len(each)} at {value}" for value, each in sorted(passed.items())]
    return f"Runs that end above the bar, by {key_word(amount)}: {listed(tallies)}."


def _final_panel(
    evidence: Evidence, amount: str, primary: Sequence[Lead], label: str, runs: Sequence[RunEvidence]
) -> LinePanel:
    def finals(read: Read) -> list[tuple[int, Curve]]:
        by_seed = defaultdict(list)
        for run in runs:
            if curve := read(run):
                by_seed[run.seed].append((run.point[amount], curve.values[-1]))
        return [(seed, Curve(*np.array(sorted(points)).T)) for seed, points in by_seed.items()]

    lines = headline_lines(evidence, primary, finals)
    training = finals(lambda run: evidence.curve(run, TRAIN_ACCURACY))
    lines.append(Line("the model's training accuracy", training, GREY, ":", band=False))
    x_label, y_label = key_word(amount), "share of examples right"
    return LinePanel(
        f"final {label}", title(runs[0], amount), x_label, y_label, lines, levels(runs), (0, 1), log_x=True
    )


def _rankings(evidence: Evidence, primary: Sequence[Lead], n_conditions: int) -> list[Block]:
    method = (
        f"Can a signal, read within the first {percent(EARLY)} of training, say which runs will do well? Within "
        f"each seed it ranks the {n_conditions} conditions, and so do the things that need no probe. Runs that "
        "never flip tie for last. These findings are exploratory."
    )
    if n_conditions < 6:
        method += " With so few conditions, several predictors can rank perfectly, and a tie refutes the claim."
    blocks: list[Block] = [Paragraph(method)]
    panels = []
    for outcome, words in OUTCOMES.items():
        rankings = [ranking(evidence, lead.signal.name, outcome) for lead in primary]
        blocks += [each.finding() for each in rankings]
        rows = [(each.signal.label, each.own, colour(place)) for place, each in enumerate(rankings)]
        rows += [(f"control: {name}", estimate, BLACK) for name, estimate in rankings[0].rivals.items()]
        heading, x_label = f"Ranking {words}", "Spearman correlation within a seed"
        panels.append(IntervalPanel(f"ranking {outcome}", heading, x_label, rows, {"no skill": 0}, (-1.05, 1.05)))
    caption = "A correlation of 1 is a perfect ranking. Small dots are seeds; diamonds are means with 95% intervals."
    return [*blocks, Figure(caption, panels)]
