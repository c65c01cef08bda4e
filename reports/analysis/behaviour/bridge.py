"""The bridge to language models: a pretrained body beside the same architecture with random weights."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from ....core.phrases import count
from ...page.blocks import (
    BLACK,
    GREY,
    Block,
    Figure,
    IntervalPanel,
    Line,
    LinePanel,
    Panel,
    Paragraph,
    Section,
    Table,
    colour,
)
from ...page.panels import BANDS, gather, levels, title
from ..evidence import Evidence, RunEvidence, beside, by_condition
from ..findings import Finding
from ..races.flips import accuracy_flip
from ..races.precedence import Lead
from ..statistics import WORST_FIRST, Estimate, bonferroni, exceeds, over_seeds
from ..words.numbers import cell, plain, share, signed, with_interval
from ..words.sites import MOST_CONDITIONS

KEY, PRETRAINED = "model.weights", "pretrained"
BODIES = {
    PRETRAINED: ("pretrained", colour(0), "-"),
    "random": ("random", BLACK, "--"),
    "library-init": ("random at the library's scale", GREY, ":"),
}
METHOD = (
    "The task's invented tokens get new embeddings and a new read-out in a language model. Within a seed, every body "
    "starts from the same embeddings and read-out and sees the same batches. The score is held-out accuracy averaged "
    "over the training steps, which rewards both an early flip and a high end. How well a random body learns depends "
    "on the size of its weights, so the claim must hold against each one in the study. All share one training "
    "recipe. These findings are exploratory."
)
Bodies = Mapping[str, Sequence[RunEvidence]]


def section(evidence: Evidence, leads: Sequence[Lead]) -> Section | None:
    swept = [run for run in evidence.main if run.model.get("name") == PRETRAINED and KEY in run.point]
    groups = [bodies for bodies in map(_by_body, by_condition(swept, without=KEY).values()) if _has_pair(bodies)]
    if not groups:
        return None
    findings, panels, rows = [], list[Panel](), []
    for place, bodies in enumerate(groups):
        label = title(bodies[PRETRAINED][0], KEY)
        gains = _gains(bodies, lambda run: _mean_accuracy(evidence, run))
        findings.append(_finding(evidence, label, bodies, gains))
        rows += [[label, BODIES[name][0], *_row(evidence, runs)] for name, runs in bodies.items()]
        if place < MOST_CONDITIONS:
            panels += _panels(evidence, label, bodies, gains)
    caption = (
        f"{BANDS} Each gain is paired by seed: small dots are seeds, the diamond is their mean with its interval, "
        "and right of zero the pretrained body is better."
    )
    if len(groups) > MOST_CONDITIONS:
        caption += f" The first {MOST_CONDITIONS} of {len(groups)} conditions are drawn."
    header = ["condition", "body", "mean accuracy", "final accuracy", "flip step"]
    table = Table("Held-out accuracy with each body, with 95% intervals over seeds.", header, rows)
    blocks: list[Block] = [Paragraph(METHOD), *findings, Figure(caption, panels), table]
    answers = [f"{finding.claim[:-1]}: {finding.verdict}. {finding.summary}" for finding in findings[:MOST_CONDITIONS]]
    question = "Do pretrained weights help?"
    return Section("bridge", "The bridge to language models", blocks, (), question, answers, foremost=True)


def _by_body(runs: Sequence[RunEvidence]) -> Bodies:
    return {name: own for name in BODIES if (own := [run for run in runs if run.point[KEY] == name])}


def _has_pair(bodies: Bodies) -> bool:
    """Whether a seed finished with the pretrained body and with another."""
    own = {run.seed for run in bodies.get(PRETRAINED, ())}
    return any(run.seed in own for name, runs in bodies.items() if name != PRETRAINED for run in runs)


def _mean_accuracy(evidence: Evidence, run: RunEvidence) -> float:
    """Over steps, and not over checkpoints, which crowd the start."""
    steps, values = evidence.accuracy(run)
    return float(np.trapezoid(values, steps) / (steps[-1] - steps[0]))


def _gains(bodies: Bodies, score: Callable[[RunEvidence], float]) -> dict[str, Estimate]:
    """Pretrained minus each rival, seed by seed. Any rival can refute the claim, so they share a correction."""
    own, level = {run.seed: score(run) for run in bodies[PRETRAINED]}, bonferroni(len(bodies) - 1)
    return {
        name: over_seeds(((run.seed, own[run.seed] - score(run)) for run in runs if run.seed in own), level)
        for name, runs in bodies.items()
        if name != PRETRAINED
    }


def _finding(evidence: Evidence, label: str, bodies: Bodies, gains: Mapping[str, Estimate]) -> Finding:
    rivals = sorted(gains, key=lambda name: (WORST_FIRST.index(exceeds(gains[name])), gains[name].mean or 0))
    finals = _gains(bodies, lambda run: float(evidence.accuracy(run).values[-1]))
    summary = " ".join(
        f"Pretrained minus {BODIES[name][0]} is {with_interval(gains[name], signed, ' in mean accuracy')}, "
        f"and {cell(finals[name], signed)} in final accuracy."
        for name in rivals
    )
    details = {
        name: {"verdict": exceeds(gains[name]), "gain": gains[name].mean, "interval": gains[name].interval}
        | {"final_gain": finals[name].mean, "final_interval": finals[name].interval}
        for name in rivals
    }
    claim, decisive = f"In {label}, pretrained weights help beyond the architecture.", gains[rivals[0]]
    facts = {"rival": rivals[0], "rivals": details}
    return Finding(f"bridge/{label}", claim, exceeds(decisive), decisive, summary, details=facts, headline=True)


def _row(evidence: Evidence, runs: Sequence[RunEvidence]) -> list[str]:
    mean = over_seeds((run.seed, _mean_accuracy(evidence, run)) for run in runs)
    final = over_seeds((run.seed, evidence.accuracy(run).values[-1]) for run in runs)
    steps = ((run.seed, accuracy_flip(evidence, run)) for run in runs)
    flips = over_seeds((seed, step) for seed, step in steps if step is not None)
    flipped = cell(flips, lambda step: plain(max(step, 0), 0))
    if flips.seeds < len(runs):
        flipped = f"{flipped}, in {flips.seeds} of {count(len(runs), 'seed')}" if flips.seeds else "never"
    return [cell(mean, share), cell(final, share), flipped]


def _panels(evidence: Evidence, label: str, bodies: Bodies, gains: Mapping[str, Estimate]) -> list[Panel]:
    lines = [Line(BODIES[name][0], gather(runs, evidence.accuracy), *BODIES[name][1:]) for name, runs in bodies.items()]
    for regime, controls in evidence.controls_by_regime.items():
        curves = gather(beside(bodies[PRETRAINED], controls), evidence.accuracy)
        lines.append(Line(f"control: pretrained, {regime.replace('-', ' ')}", curves, colour(0), ":", band=False))
    bar = levels(bodies[PRETRAINED])
    rows = [(f"over {BODIES[name][0]}", gain, BODIES[name][1]) for name, gain in gains.items()]
    return [
        LinePanel(f"bridge {label}", label, "training step", "held-out accuracy", lines, bar, (0, 1)),
        IntervalPanel(
            f"bridge gain {label}", f"Pretraining's gain: {label}", "gain in mean accuracy", rows, {"no gain": 0}
        ),
    ]
