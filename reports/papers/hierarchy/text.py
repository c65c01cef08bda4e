"""Text: how correlations decay, and whether that exponent collapses the losses of different contexts."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import PurePath

import numpy as np
import pandas as pd

from ....core.phrases import count
from ...analysis.evidence import Curve, Evidence, RunEvidence, describe
from ...analysis.findings import Finding
from ...analysis.races.precedence import Lead
from ...analysis.selection import estimate
from ...analysis.statistics import stays_under
from ...analysis.validation import chosen, over_sizes, sweeps
from ...analysis.words.numbers import cell, plain, with_interval
from ...page.blocks import BLACK, GREY, Block, Line, LinePanel, Paragraph, Section, Table, colour
from ...page.panels import BANDS, capped

QUESTION = "Does the decay of correlations set how loss falls with data and context?"
SHRINK = 0.5
EXPONENTS = np.arange(0, 6.01, 0.1)  # the values of z that stand beside 2β
CLEAR = 1.5  # times the sampling floor
METHOD = (
    "If covariance falls as lag^(−β), P examples resolve a context of about t = P^(1/z), with z = 2β. Cagnetta and "
    "Wyart (2024) conjecture that the losses for different contexts then collapse as t^(−αz)·f(P/t^z), where the "
    "loss at the longest context falls as P^(−α). Here α is fitted in each seed. The spread is the root mean square "
    "deviation of log loss between contexts, where at least two overlap. A collapse does not show that text is a tree."
)
ByContext = Mapping[int, Curve]


def rescaled(curves: ByContext, z: float) -> dict[int, Curve]:
    return {t: Curve(c.steps / t**z, c.values * t ** (exponent(curves) * z)) for t, c in curves.items()}


def exponent(curves: ByContext) -> float:
    longest = curves[max(curves)]
    return -float(np.polyfit(np.log(longest.steps), np.log(longest.values), 1)[0])


def spread(curves: ByContext) -> float:
    """NaN if no two curves overlap."""
    logs = [np.log(curve) for curve in curves.values()]
    grid = np.linspace(min(x[0] for x, _ in logs), max(x[-1] for x, _ in logs), 200)
    values = pd.DataFrame([np.interp(grid, x, y, left=np.nan, right=np.nan) for x, y in logs])
    return float(np.sqrt(values.var().mean()))


def left_over(curves: ByContext, z: float) -> float:
    """The share of the spread that rescaling leaves."""
    raw = spread(curves)
    return spread(rescaled(curves, z)) / raw if raw > 0 else np.nan


def section(evidence: Evidence, leads: Sequence[Lead]) -> Section | None:
    files = {
        (r.task["path"], r.audit["first_lag"], r.audit["last_lag"]): r for r in evidence.main if "decay" in r.audit
    }
    if not files:
        return None
    families: dict[str, dict[int, list[RunEvidence]]] = defaultdict(dict)
    for runs in sweeps(evidence, "decay").values():
        point = {key: value for key, value in runs[0].point.items() if key != "task.context"}
        families[describe(point, evidence.amount) or _name(runs[0])][runs[0].words["context"]] = runs
    findings, panels = [], []
    for label, by_context in families.items():
        curves: dict[int, dict[int, Curve]] = defaultdict(dict)
        for context, runs in sorted(by_context.items()):
            for seed, curve in over_sizes(runs, partial(chosen, evidence)):
                curves[seed] |= {context: curve} if len(curve.steps) > 1 else {}
        curves, run = {seed: each for seed, each in curves.items() if each}, next(iter(by_context.values()))[0]
        panels.append(_losses(f"{label}: losses", "training examples, P", "held-out loss, nats", curves))
        if len(by_context) > 1 and curves:
            by_z = {seed: pd.Series({z: left_over(each, z) for z in EXPONENTS}) for seed, each in curves.items()}
            by_z = {seed: each.dropna() for seed, each in by_z.items() if each.notna().any()}
            findings.append(_collapse(label, run, curves, by_z))
            scaled = {seed: rescaled(each, 2 * run.audit["beta"]) for seed, each in curves.items()}
            panels.append(_losses(f"{label}: rescaled", "P / t^z", "loss × t^(αz)", scaled))
            panels.append(_other_exponents(label, run, by_z))
    blocks: list[Block] = [Paragraph(METHOD), *findings]
    if panels:
        caption = (
            "Held-out loss for each context t, and the same on the axes on which it should collapse. The control "
            f"rescales with other exponents: a flat curve there means that the collapse does not test z. {BANDS}"
        )
        blocks.append(capped(caption, panels))
    caption = "The covariance of two characters against their distance. It is the file's own, and has no seeds."
    blocks.append(capped(caption, [_decay(place, run) for place, run in enumerate(files.values())]))
    rows = [
        [_name(run), f"{fit['first_lag']} to {fit['last_lag']}", plain(fit["beta"]), plain(fit["above_floor"], 1)]
        for run in files.values()
        for fit in run.audit["windows"]
    ]
    caption = "β by window; each file's first is the study's own. Near the sampling floor, a fit flattens."
    blocks.append(Table(caption, ["file", "lags", "β", "least covariance, over the floor"], rows))
    answers = [*(finding.details["answer"] for finding in findings), *map(_beta, files.values())]
    return Section("text", "Text", blocks, question=QUESTION, answers=answers)


def _name(run: RunEvidence) -> str:
    return PurePath(run.task["path"]).name


def _beta(run: RunEvidence) -> str:
    own, betas = run.audit["windows"][0], [fit["beta"] for fit in run.audit["windows"]]
    noisy = " That window reaches the sampling floor, so β is not to be trusted." * (own["above_floor"] < CLEAR)
    return (
        f"In {_name(run)}, covariance decays with β = {plain(own['beta'])} over lags {own['first_lag']} to "
        f"{own['last_lag']}; other windows give {plain(min(betas))} to {plain(max(betas))}.{noisy}"
    )


def _collapse(label: str, run: RunEvidence, curves: Mapping[int, ByContext], by_z: Mapping[int, pd.Series]) -> Finding:
    def ratios(beta: float) -> pd.Series:
        return pd.Series({seed: left_over(each, 2 * beta) for seed, each in curves.items()})

    beta, betas = run.audit["beta"], [fit["beta"] for fit in run.audit["windows"]]
    ratio, alpha = estimate(ratios(beta)), estimate(pd.Series({seed: exponent(each) for seed, each in curves.items()}))
    verdict, contexts = stays_under(ratio, SHRINK), count(len(next(iter(curves.values()))), "context")
    verdict = verdict if run.audit["windows"][0]["above_floor"] >= CLEAR else "inconclusive"
    best_z = estimate(pd.Series({seed: each.idxmin() for seed, each in by_z.items()}, dtype=float))
    least = estimate(pd.Series({seed: each.min() for seed, each in by_z.items()}, dtype=float))
    opening = {"supported": "Yes", "refuted": "No"}.get(verdict, "Undecided")
    answer = (
        f"{opening}. In {label}, rescaling with z = {plain(2 * beta)} leaves {with_interval(ratio)} of the spread "
        f"between {contexts}; a collapse leaves under a half. The best z is {cell(best_z)}, and leaves {cell(least)}."
    )
    mean_by_z = pd.DataFrame(by_z).mean(axis="columns")
    passing = mean_by_z.index[mean_by_z < SHRINK]
    if verdict == "supported" and len(passing):
        low, high = plain(passing.min(), 1), plain(passing.max(), 1)
        answer += f" But a z as low as {low} or as high as {high} leaves under a half too."
    others = " and ".join(f"{cell(estimate(ratios(each)))} with β = {plain(each)}" for each in (min(betas), max(betas)))
    summary = f"{answer} α is {cell(alpha, lambda value: plain(value, 3))}. Other windows leave {others}."
    claim = f"In {label}, rescaling by the correlations' exponent at least halves the spread between contexts."
    details = {"answer": answer, "alpha": alpha.mean, "beta": beta, "best_z": best_z.mean}
    return Finding(f"text/collapse/{label}", claim, verdict, ratio, summary, details=details, headline=True)


def _other_exponents(label: str, run: RunEvidence, by_z: Mapping[int, pd.Series]) -> LinePanel:
    curves = [(seed, Curve(each.index.to_numpy(), each.to_numpy())) for seed, each in by_z.items()]
    title, lines = f"{label}: control, other exponents", [Line("rescaled by z", curves, BLACK)]
    marks = {"2β": 2 * run.audit["beta"]}
    return LinePanel(f"text {title}", title, "z", "share of the spread left", lines, {"collapse": SHRINK}, marks=marks)


def _losses(title: str, x_label: str, y_label: str, curves: Mapping[int, ByContext]) -> LinePanel:
    contexts = sorted({context for each in curves.values() for context in each})
    lines = [
        Line(f"t = {t}", [(seed, each[t]) for seed, each in curves.items() if t in each], colour(place))
        for place, t in enumerate(contexts)
    ]
    return LinePanel(f"text {title}", title, x_label, y_label, lines, log_x=True, log_y=True)


def _decay(place: int, run: RunEvidence) -> LinePanel:
    decay, own = pd.DataFrame(run.audit["decay"]), run.audit["windows"][0]
    inside = decay[decay.lag.between(own["first_lag"], own["last_lag"])]
    power = inside.lag.to_numpy(float) ** -own["beta"]
    fitted = power * np.exp(np.log(inside.measured.clip(lower=1e-300) / power).mean())
    lines = [
        Line("measured", [(0, Curve(decay.lag.to_numpy(), decay.measured.to_numpy()))], BLACK),
        Line(f"fit, β = {plain(own['beta'])}", [(0, Curve(inside.lag.to_numpy(), fitted))], colour(1), "--", False),
        Line("sampling floor", [(0, Curve(decay.lag.to_numpy(), decay.floor.to_numpy()))], GREY, ":", False),
    ]
    return LinePanel(
        f"decay {place}", _name(run), "lag, in characters", "RMS covariance", lines, log_x=True, log_y=True
    )
