"""A hierarchy's learning curves: steps of the loss against P, their collapse across m, and the context cut."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import pandas as pd

from ....core.phrases import count, listed
from ...analysis.evidence import VALIDATION, Curve, Evidence, RunEvidence, describe
from ...analysis.findings import Finding
from ...analysis.races.flips import SMALLEST_RANGE, loss_progress
from ...analysis.races.precedence import Lead
from ...analysis.selection import estimate
from ...analysis.statistics import exceeds, within
from ...analysis.validation import chosen, over_sizes
from ...analysis.words.numbers import plain, signed, span, with_interval
from ...page.blocks import Block, Line, LinePanel, Paragraph, Section, Table, colour
from ...page.panels import BANDS, capped
from .thresholds import (
    NEAR,
    hierarchy_sweeps,
    log_sizes,
    marks,
    name_of,
    near,
    plateau_levels,
    reachable,
    short_title,
    thresholds,
)

QUESTION = "Does the loss step down as the hierarchy predicts?"
SIZE = "training sentences, P"
SLOPES = (0.5, 1.5)
METHOD = (
    "With the last s^ℓ − 1 tokens, exact inference reaches a plateau of the loss. Cagnetta and Wyart (2024) predict "
    "that a network steps down to it near P_ℓ, the number of sentences at which correlations at that distance rise "
    "above sampling noise. A run's loss is its held-out loss at the checkpoint with the least validation loss. A "
    "step is placed where that passes halfway between two of its own grammar's plateaus, for good; that places it "
    "on a smooth curve too. Each seed has its own grammar. These findings are exploratory."
)
Sweep = list[RunEvidence]


def section(evidence: Evidence, leads: Sequence[Lead]) -> Section | None:
    groups = list(hierarchy_sweeps(evidence).values())
    if not groups:
        return None
    steps, table = [], []
    for runs in groups:
        label = short_title(evidence, runs[0])
        for level in reachable(runs[0]):
            n_seeds = len(_seeds_with_step(runs, level))
            sizes, what = log_sizes(_progress(evidence, runs, level)), f"For {label}, step {level} of the loss comes"
            finding, cells = near(f"step/{level}/{label}", what, sizes, runs[0], level, n_seeds)
            steps.append(finding)
            table.append([label, str(level), *cells])
    across_m = [each for each in _together(evidence, groups, "task.m") if len(each) > 1 and not each[0][0].words["cut"]]
    collapses = [(runs, level) for runs in across_m for level in reachable(runs[0][0])]
    slopes = [_collapse(evidence, *each) for each in collapses]
    cuts = [cut for each in _together(evidence, groups, "task.context") for cut in _cuts(evidence, each)]

    drawn = _together(evidence, groups, "task.context", "model.name")
    caption = (
        "Held-out loss against the number of training sentences. Grey lines are the exact plateaus, as means over "
        f"the seeds' grammars, and dashed verticals are the predicted thresholds. {BANDS}"
    )
    blocks: list[Block] = [Paragraph(METHOD), capped(caption, [_curves(evidence, each) for each in drawn])]
    if table:
        caption = f"Where each step comes. The claim is a ratio between 1/{NEAR} and {NEAR}; intervals are 95%."
        caption += f" A seed counts only if its grammar's two plateaus are over {SMALLEST_RANGE} nats apart."
        blocks.append(Table(caption, ["model", "step", "at P", "seeds", "predicted", "ratio", "verdict"], table))
    blocks.append(Paragraph(_unfinished(evidence, [run for runs in groups for run in runs])))
    if collapses:
        caption = (
            "Each step on its own scales: 0 and 1 are its two plateaus, and P is divided by its threshold. The "
            f"curves for different m collapse if the thresholds scale as predicted. {BANDS}"
        )
        blocks += [*slopes, capped(caption, [_collapsed(evidence, *each) for each in collapses])]
    answers = [_tally(steps, f"steps of the loss come within a factor of {NEAR} of the predicted P_ℓ", _ratios(steps))]
    answers += [_tally(slopes, "steps move with m as predicted, so that their curves collapse")] if slopes else []
    answers += [_tally(cuts, "context cuts stop the loss above where the uncut model ends")] if cuts else []
    return Section("learning", "Learning curves", [*blocks, *cuts], steps, QUESTION, answers if steps else [])


def _unfinished(evidence: Evidence, runs: Sweep) -> str:
    curves = ((run, evidence.curve(run, VALIDATION)) for run in runs)
    sizes = [run.audit["train"] for run, curve in curves if curve and curve.values.argmin() == len(curve.values) - 1]
    if not sizes:
        return "Every run's validation loss was least before its last checkpoint."
    return (
        f"In {len(sizes)} of {count(len(runs), 'run')}, with P from {span(sizes)}, the validation loss was least at "
        "the last checkpoint. There, longer training might take a step with fewer sentences."
    )


def _tally(findings: Sequence[Finding], what: str, more: str = "") -> str:
    verdicts = [finding.verdict for finding in findings]
    others = [f"{verdicts.count(word)} {word}" for word in ("refuted", "inconclusive") if word in verdicts]
    rest = f" ({listed(others)})" if others else ""
    seeds = count(max(finding.estimate.seeds for finding in findings), "seed") if findings else "no seed"
    return f"{verdicts.count('supported')} of {len(verdicts)} {what}{rest}, by 95% intervals over {seeds}.{more}"


def _ratios(steps: Sequence[Finding]) -> str:
    ratios = [np.exp(each.estimate.mean) for each in steps if each.estimate.mean is not None]
    return f" They come at {plain(min(ratios), 1)} to {plain(max(ratios), 1)} times the prediction." if ratios else ""


def _together(evidence: Evidence, groups: Sequence[Sweep], *keys: str) -> list[list[Sweep]]:
    """The sweeps that differ only in these keys."""
    found = defaultdict(list)
    for runs in groups:
        found[describe({k: v for k, v in runs[0].point.items() if k not in (*keys, evidence.amount)})].append(runs)
    return list(found.values())


def _seeds_with_step(runs: Sweep, level: int) -> set[int]:
    """The grammar alone decides this, so leaving the others out does not pick among results."""
    return {run.seed for run in runs if np.isfinite(loss_progress(run, np.array(0.0), level))}


def _progress(evidence: Evidence, runs: Sweep, level: int) -> list[tuple[int, Curve]]:
    return over_sizes(runs, lambda run: float(loss_progress(run, np.array(chosen(evidence, run)), level)))


def _curves(evidence: Evidence, sweeps: Sequence[Sweep]) -> LinePanel:
    first = sweeps[0][0]
    others = [key for key in first.point if key != "task.context"]
    models = list(dict.fromkeys(runs[0].model["name"] for runs in sweeps))
    lines = [
        Line(
            short_title(evidence, runs[0], *others),
            over_sizes(runs, partial(chosen, evidence)),
            colour(models.index(runs[0].model["name"])),
            "--" if runs[0].words["cut"] else "-",
        )
        for runs in sweeps
    ]
    levels = plateau_levels(sweeps[0])
    kept = {key: value for key, value in first.point.items() if key not in ("task.context", "model.name")}
    title = describe(kept, evidence.amount) or first.task["name"]
    return LinePanel(
        f"learning {title}", title, SIZE, "held-out loss, nats", lines, levels, log_x=True, marks=marks(first)
    )


def _collapse(evidence: Evidence, sweeps: Sequence[Sweep], level: int) -> Finding:
    usable = [runs for runs in sweeps if level in thresholds(runs[0])]
    predicted = np.log([thresholds(runs[0])[level] for runs in usable])
    sizes = pd.concat([log_sizes(_progress(evidence, runs, level)) for runs in usable], axis=1).dropna()
    fitted = {seed: np.polyfit(predicted, row, 1)[0] for seed, row in sizes.iterrows() if np.ptp(predicted) > 1e-9}
    slope, label = estimate(pd.Series(fitted, dtype=float)), short_title(evidence, sweeps[0][0], "task.m")
    n_seeds = len(set.intersection(*(_seeds_with_step(runs, level) for runs in usable)))
    verdict = within(slope, *SLOPES) if slope.seeds == n_seeds else "inconclusive"
    summary = (
        f"The slope of its log P against log {name_of(level)} is {with_interval(slope)}; 1 is a perfect collapse, "
        f"and the claim is {SLOPES[0]} to {SLOPES[1]}."
    )
    summary += (
        f" In {count(n_seeds - slope.seeds, 'seed')} a step is outside the sweep." if slope.seeds < n_seeds else ""
    )
    claim = f"For {label}, step {level} of the loss collapses across m."
    return Finding(f"collapse/{level}/{label}", claim, verdict, slope, summary, headline=True)


def _collapsed(evidence: Evidence, sweeps: Sequence[Sweep], level: int) -> LinePanel:
    lines = []
    for place, runs in enumerate(runs for runs in sweeps if level in thresholds(runs[0])):
        scale = thresholds(runs[0])[level]
        curves = [(seed, Curve(c.steps / scale, c.values)) for seed, c in _progress(evidence, runs, level)]
        lines.append(Line(f"m {runs[0].task['m']}", curves, colour(place + 2), "--" if place % 2 else "-"))
    title, x_label = f"{short_title(evidence, sweeps[0][0], 'task.m')}: step {level}", f"P / {name_of(level)}"
    y_label, levels = "progress through the step", {"halfway": 0.5}
    return LinePanel(f"collapse {title}", title, x_label, y_label, lines, levels, (-0.6, 1.6), True, marks={"": 1.0})


def _cuts(evidence: Evidence, sweeps: Sequence[Sweep]) -> Iterator[Finding]:
    def largest(runs: Sweep) -> list[RunEvidence]:
        most = max(run.audit["train"] for run in runs)
        return [run for run in runs if run.audit["train"] == most]

    def losses(runs: Sweep) -> pd.Series:
        return pd.Series({run.seed: chosen(evidence, run) for run in largest(runs)})

    whole = next((runs for runs in sweeps if not runs[0].words["cut"]), None)
    for runs in (runs for runs in sweeps if runs[0].words["cut"]):
        if whole is None:
            return
        label, plateau = short_title(evidence, runs[0]), pd.Series({r.seed: r.audit["best_loss"] for r in runs})
        gap = estimate(losses(runs) - losses(whole))
        summary = (
            f"With the most data its loss is {with_interval(gap, signed, ' nats from that')}, and "
            f"{with_interval(estimate(losses(runs) - plateau), signed)} from the best that its context allows."
        )
        claim = f"For {label}, the loss stops above where the uncut model ends."
        yield Finding(f"cut/{label}", claim, exceeds(gap), gap, summary, headline=True)
