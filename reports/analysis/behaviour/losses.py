"""For tasks that are judged by their loss: how low it gets, beside the best possible and the controls."""

from collections.abc import Sequence

import pandas as pd

from ....core.phrases import count
from ...page.blocks import BLACK, GREY, Block, Line, LinePanel, Paragraph, Section, Table, colour
from ...page.panels import BANDS, capped, gather, title
from ...papers.hierarchy.thresholds import plateau_levels
from ..evidence import LOSS, MAIN, VALIDATION, Evidence, RunEvidence, Series, beside, by_condition
from ..findings import Finding
from ..races.precedence import Lead
from ..selection import estimate
from ..statistics import over_seeds, stays_under
from ..validation import chosen
from ..words.numbers import cell, plain, signed, with_interval

QUESTION = "How well does the model predict?"
TOLERANCE = 0.05


def _nats(value: float) -> str:
    return plain(value, 3)


def section(evidence: Evidence, leads: Sequence[Lead]) -> Section | None:
    densest = [run for run in evidence.densest if evidence.curve(run, VALIDATION)]
    if not densest:
        return None
    groups = list(by_condition(densest).values())
    findings = [_finding(evidence, runs) for runs in groups if "best_loss" in runs[0].audit]
    text = (
        "A small training set is soon overfitted, so each run is read at the checkpoint with the least validation "
        "loss. The losses here are those of the held-out split, which chose nothing."
    )
    caption = f"Loss through training, with the most data. Grey lines are exact plateaus, where they are known. {BANDS}"
    table, curves = [], [_panel(evidence, runs) for runs in groups]
    for regime, every in ({MAIN: evidence.main} | evidence.controls_by_regime).items():
        for label, runs in by_condition(run for run in every if evidence.curve(run, VALIDATION)).items():
            best = over_seeds((run.seed, run.audit["best_loss"]) for run in runs if "best_loss" in run.audit)
            losses = (over_seeds((r.seed, chosen(evidence, r, s)) for r in runs) for s in (LOSS, Series("train_loss")))
            table.append([label, regime, *(cell(each, _nats) for each in (*losses, best))])
    blocks: list[Block] = [Paragraph(text), *findings, capped(caption, curves)]
    header = ["condition", "regime", "held-out loss", "training loss", "best possible"]
    blocks.append(Table("Loss in nats in every condition, with 95% intervals.", header, table))
    answers = []
    if len(groups) == 1:
        loss = over_seeds((run.seed, chosen(evidence, run)) for run in densest)
        above = f", which is {cell(findings[0].estimate, _nats)} above the best possible" if findings else ""
        answers = [f"The model's held-out loss is {with_interval(loss, _nats, ' nats')}{above}."]
    answers = answers or [
        f"The held-out loss in each of {count(len(by_condition(evidence.main)), 'condition')} is under Loss."
    ]
    return Section("losses", "Loss", blocks, question=QUESTION, answers=answers)


def _finding(evidence: Evidence, runs: Sequence[RunEvidence]) -> Finding:
    losses = pd.DataFrame({run.seed: {"own": chosen(evidence, run), "best": run.audit["best_loss"]} for run in runs}).T
    excess, label = estimate(losses.own - losses.best), title(runs[0])
    summary = (
        f"Its loss is {_nats(losses.own.mean())} against {_nats(losses.best.mean())} for exact inference on the same "
        f"examples: {with_interval(excess, signed)}."
    )
    claim = f"In {label}, the model comes within {TOLERANCE} nats of the best possible loss."
    return Finding(f"best-loss/{label}", claim, stays_under(excess, TOLERANCE), excess, summary)


def _panel(evidence: Evidence, runs: Sequence[RunEvidence]) -> LinePanel:
    def line(label: str, of: Sequence[RunEvidence], series: Series, ink: str, style: str) -> Line:
        return Line(label, gather(of, lambda run: evidence.curve(run, series)), ink, style, band=style == "-")

    lines = [line("held-out", runs, LOSS, BLACK, "-"), line("training", runs, Series("train_loss"), colour(0), "--")]
    for regime, controls in evidence.controls_by_regime.items():
        lines.append(line(f"control: held-out, {regime.replace('-', ' ')}", beside(runs, controls), LOSS, GREY, ":"))
    label = title(runs[0])
    return LinePanel(f"loss {label}", label, "training step", "loss, nats", lines, plateau_levels(runs), log_x=True)
