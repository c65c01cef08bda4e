"""Across the sweep: where the model generalises, and whether an early signal ranks the runs' fates."""

from functools import partial

from ....core.phrases import listed
from ...analysis import Condition
from ...analysis.evidence import key_word
from ...analysis.races.ranking import EARLY, OUTCOMES, Sweep
from ...analysis.words.numbers import percent
from ..blocks import BLACK, Block, Figure, IntervalPanel, LinePanel, Paragraph, Section, colour
from ..panels import BANDS, capped, fit_lines
from ..topics import draws


@draws(Sweep)
def section(sweep: Sweep) -> Section:
    blocks: list[Block] = []
    if sweep.tallies and (amount := sweep.evidence.amount):
        word = key_word(amount)
        tallies = (f"{tally} at {value}" for value, tally in sweep.tallies.items())
        caption = f"The last checkpoint, by {word}. Training accuracy far above held-out accuracy means memorising."
        panels = [_final_panel(sweep, each, amount) for each in sweep.split(amount)]
        blocks += [Paragraph(f"Runs that end above the bar, by {word}: {listed(tallies)}.")]
        blocks += [capped(f"{caption} {BANDS}", panels)]
    return Section("sweep", "Across the sweep", blocks + (_rankings(sweep) if sweep.rankings else []))


def _final_panel(sweep: Sweep, runs: Condition, amount: str) -> LinePanel:
    lines = fit_lines(sweep.evidence, sweep.primary, partial(sweep.at_end, runs))
    labels = runs.first.title(amount), key_word(amount), "share of examples right"
    return LinePanel(f"final {runs.label}", *labels, lines, {"bar": runs.bar}, (0, 1), log_x=True)


def _rankings(sweep: Sweep) -> list[Block]:
    n_conditions = len(sweep.split())
    method = (
        f"Can a signal, read within the first {percent(EARLY)} of training, say which runs will do well? Within "
        f"each seed it ranks the {n_conditions} conditions, and so do the things that need no probe. Runs that "
        "never flip tie for last. These findings are exploratory."
    )
    if n_conditions < 6:
        method += " With so few conditions, several predictors can rank perfectly, and a tie refutes the claim."
    panels = []
    for outcome, rankings in sweep.rankings.items():
        rows = [(each.signal.label, each.own, colour(place)) for place, each in enumerate(rankings)]
        rows += [(f"control: {name}", estimate, BLACK) for name, estimate in rankings[0].rivals.items()]
        heading, x_label = f"Ranking {OUTCOMES[outcome][0]}", "Spearman correlation within a seed"
        panels.append(IntervalPanel(f"ranking {outcome}", heading, x_label, rows, {"no skill": 0}, (-1.05, 1.05)))
    caption = "A correlation of 1 is a perfect ranking. Small dots are seeds; diamonds are means with 95% intervals."
    return [Paragraph(method), *sweep.ranked, Figure(caption, panels)]
