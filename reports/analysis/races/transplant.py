"""The embedding transplant: a causal test of retrieval's lead."""

from collections.abc import Sequence

import pandas as pd

from ....core.phrases import count
from ...page.blocks import BLACK, GREY, Block, Line, LinePanel, Paragraph, Section, colour
from ...page.panels import BANDS, capped, gather, levels, title
from ..evidence import MAIN, Evidence, RunEvidence, by_condition
from ..findings import Finding
from ..selection import estimate
from ..statistics import exceeds, over_seeds
from ..words.numbers import percent, plain, span, with_interval
from .flips import flip_step
from .precedence import Lead

TRANSPLANT, SHUFFLED = "transplant", "shuffled-transplant"
LINES = {
    MAIN: ("from scratch", BLACK, "-"),
    TRANSPLANT: ("transplanted embeddings", colour(0), "-"),
    SHUFFLED: ("control: the same, shuffled among symbols", GREY, "--"),
}
RIVALS = {MAIN: "a model trained from scratch", SHUFFLED: "one with the same embeddings shuffled"}
METHOD = (
    "A fresh model starts from the main run's embeddings, by default those of the first checkpoint at which "
    "retrieval is above the bar and the model is not. The control gives the same vectors to other symbols. A run "
    "that never flips takes the last step. These findings are exploratory."
)


def section(evidence: Evidence, leads: Sequence[Lead]) -> Section | None:
    groups = by_condition(run for run in evidence.runs if run.regime in LINES).values()
    findings, panels = [], []
    for runs in [runs for runs in groups if any(run.start for run in runs)]:
        label, by_regime = title(runs[0]), {name: [run for run in runs if run.regime == name] for name in LINES}
        if by_regime[TRANSPLANT]:
            findings += [_finding(evidence, label, by_regime, rival) for rival in RIVALS if by_regime[rival]]
        lines = [
            Line(words, gather(by_regime[name], evidence.accuracy), ink, style)
            for name, (words, ink, style) in LINES.items()
        ]
        y_label = "held-out accuracy"
        panels.append(LinePanel(f"transplant {label}", label, "training step", y_label, lines, levels(runs), (0, 1)))
    if not panels:
        return None
    caption = f"A transplant's steps are counted from its own start, without those that its donor took. {BANDS}"
    blocks: list[Block] = [Paragraph(METHOD), *findings, capped(caption, panels)]
    return Section("transplant", "The embedding transplant", blocks)


def _flips(evidence: Evidence, runs: Sequence[RunEvidence]) -> pd.DataFrame:
    rows = {}
    for run in runs:
        accuracy = evidence.accuracy(run)
        step = flip_step(accuracy, run.bar)
        rows[run.seed] = {"step": accuracy.steps[-1] if step is None else step, "flipped": step is not None}
    return pd.DataFrame.from_dict(rows, orient="index")


def _finding(evidence: Evidence, label: str, runs: dict[str, list[RunEvidence]], rival: str) -> Finding:
    own, other = (_flips(evidence, runs[name]) for name in (TRANSPLANT, rival))
    other = other.reindex(own.index).dropna()
    timed = other.index[(own.flipped[other.index] | other.flipped.astype(bool)) & (other.step > 0)]
    before = other.step[timed]
    saved = estimate(1 - own.step / before)
    summary = "Neither model flipped in any seed."
    details = {}
    if saved.seeds:
        details = {"flip": float(own.step[timed].mean()), "rival_flip": float(before.mean())}
        summary = (
            f"It flips at step {details['flip']:,.0f} against {details['rival_flip']:,.0f}, which saves "
            f"{with_interval(saved, percent, ' of the time to the flip')}."
        )
    if (missing := len(runs[MAIN]) - len(own)) > 0:
        summary += f" It leaves out {count(missing, 'seed')} without a transplant, as where retrieval did not lead."
    if saved.seeds and rival == MAIN:
        donors = pd.Series({run.seed: run.start["step"] for run in runs[TRANSPLANT]})
        retrieval, accuracy = (
            plain(over_seeds((run.seed, run.start[key]) for run in runs[TRANSPLANT]).mean or 0)
            for key in ("retrieval_accuracy", "heldout_accuracy")
        )
        net = estimate(1 - (own.step + donors) / before)
        details |= {"net": net.mean or 0.0, "donor_step": float(donors.mean())}
        summary += (
            f" The donors were at step {span(donors)}, with retrieval at {retrieval} and accuracy at {accuracy}. "
            f"Counting their steps too, it saves {with_interval(net, percent)}."
        )
    claim = f"In {label}, a model with transplanted embeddings flips sooner than {RIVALS[rival]}."
    return Finding(f"transplant/{rival}/{label}", claim, exceeds(saved), saved, summary, details=details)
