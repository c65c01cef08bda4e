"""The experiments on the phase-keyed model: the reference's figure, ours and the shortcuts', and each claim."""

from collections.abc import Iterator, Sequence
from itertools import chain

from ....core.phrases import count, listed
from ...analysis.behaviour.subtasks import HELDOUT, UNCHANGED
from ...analysis.evidence import Evidence
from ...analysis.findings import Finding
from ...analysis.races.precedence import Lead
from ...analysis.selection import estimate
from ...analysis.statistics import Estimate
from ...analysis.words.numbers import NOTHING, cell
from ...page.blocks import BLACK, GREY, Block, Figure, IntervalPanel, Paragraph, Section, Table, colour
from .claims import CLAIMS, gained, points
from .experiments import DESIGNS, EXPERIMENTS, Arms, Measure

QUESTION = "Do phase keys give composition?"
FAR = 0.05
METHOD = (
    "A subtask is OPERATION/DOMAIN, and half of its examples are right, so chance is 50%. The reference figures were "
    "published by others, and enter no verdict. They were scored on pairs of numbers that training draws too, and so "
    "are ours and the claims; pairs that training never draws have a column of their own. The unchanged rule is domain "
    "0's law applied to domain 1's order, and needs no transfer. Shortcuts are exact, over all sentences. These claims "
    "are exploratory, and their intervals are not corrected for their number."
)
HEADER = ["measure", "reference", "ours", "ours − reference", "held-out pairs", "unchanged rule", "best shortcut"]


def section(evidence: Evidence, leads: Sequence[Lead]) -> Section | None:
    arms, blocks, findings, panels, far = Arms.of(evidence), list[Block](), list[Finding](), [], []
    for (title, every), claims in zip(EXPERIMENTS.items(), CLAIMS, strict=True):
        if not (measures := [each for each in every if len(arms.accuracy(each.design, each.subtasks))]):
            continue
        own = list(claims(arms))
        findings += own
        blocks += [*own, Table(f"{title}. In percent, with 95% intervals.", HEADER, [_row(arms, m) for m in measures])]
        panels.append(_panel(arms, title, measures))
        far += [f"{m.words} ({gained(gap)})" for m in measures if abs(gap := _gap(arms, m) or 0) > FAR]
    if not panels:
        return None
    caption = (
        "Ours in blue, as a diamond with its 95% interval and a dot for each seed, and controls in grey. An orange "
        "ring is the reference's figure, and a black bar the unchanged rule's: what is not right of it is no transfer."
    )
    distance = f"Ours is over {100 * FAR:g} points from the reference in: {'; '.join(far)}."
    texts = [METHOD, *_departures(arms), distance if far else f"Ours is within {100 * FAR:g} points of the reference."]
    blocks = [Figure(caption, panels), *map(Paragraph, texts), *blocks]
    return Section("phase-keys", "Beside the reference", blocks, (), QUESTION, _answers(findings), foremost=True)


def _answers(findings: Sequence[Finding]) -> list[str]:
    def claims(verdict: str) -> str:
        return " ".join(each.claim for each in findings if each.verdict == verdict)

    if not findings:
        return []
    first, verdicts = findings[0], ("refuted", "supported", "inconclusive")
    opening = f"{first.claim[:-1]}: {first.verdict}. {first.summary}"
    return [opening, *(f"{verdict.capitalize()}: {claims(verdict)}" for verdict in verdicts if claims(verdict))]


def _departures(arms: Arms) -> Iterator[str]:
    runs = [(name, run) for name, scores in arms.scores.items() for run in scores.runs]
    if other := dict.fromkeys(n for n, run in runs if [stage.steps for stage in run.stages] != list(DESIGNS[n].steps)):
        yield f"Training is longer or shorter than the reference's in {count(len(other), 'arm')}: {listed(other)}."
    if any(len(scores.runs) > len({run.seed for run in scores.runs}) for scores in arms.scores.values()):
        yield "Each figure pools the conditions of the sweep that train on the same subtasks."


def _ours(arms: Arms, measure: Measure) -> Estimate:
    return estimate(arms.accuracy(measure.design, measure.subtasks))


def _gap(arms: Arms, measure: Measure) -> float | None:
    return None if measure.reference is None else (_ours(arms, measure).mean or 0) - measure.reference / 100


def _percent(value: float) -> str:
    return points(min(max(value, 0), 1))


def _row(arms: Arms, measure: Measure) -> list[str]:
    shortcuts, gap = arms.shortcuts(measure.design, measure.subtasks), _gap(arms, measure)
    best = max(shortcuts, key=shortcuts.__getitem__)
    return [
        measure.words,
        NOTHING if measure.reference is None else f"{measure.reference:.1f}",
        cell(_ours(arms, measure), _percent),
        NOTHING if gap is None else gained(gap),
        points(arms.accuracy(measure.design, measure.subtasks, HELDOUT).mean()),
        points(shortcuts[UNCHANGED]) if UNCHANGED in shortcuts else NOTHING,
        f"{points(shortcuts[best])} ({best.replace('-', ' ')})",
    ]


def _panel(arms: Arms, title: str, measures: Sequence[Measure]) -> IntervalPanel:
    rows, beside = [], []
    for measure in measures:
        shortcuts = arms.shortcuts(measure.design, measure.subtasks)
        unseen = set(measure.subtasks).isdisjoint(chain(*DESIGNS[measure.design].mixes))
        rows.append((measure.words, _ours(arms, measure), GREY if "control:" in measure.words.lower() else colour(0)))
        marks = [(measure.reference / 100, "o", colour(1))] if measure.reference else []
        beside.append(marks + ([(shortcuts[UNCHANGED], "|", BLACK)] if unseen and UNCHANGED in shortcuts else []))
    return IntervalPanel(title, title, "accuracy", rows, {"chance": 0.5}, (0.4, 1.01), True, 0.3, beside)
