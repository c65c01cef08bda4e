"""Each subtask's accuracy, beside what trained it and what a shortcut scores."""

from collections.abc import Sequence
from functools import partial

from ....core.phrases import listed
from ...analysis.behaviour.subtasks import FLOOR, HELDOUT, PROBE, TRAINED, Scores
from ...analysis.evidence import MAIN, Evidence, RunEvidence, by_condition
from ...analysis.races.precedence import Lead
from ...analysis.selection import estimate
from ...analysis.words.numbers import NOTHING, cell, share
from ...analysis.words.sites import measured_by
from ..blocks import COLOURS, Block, Line, LinePanel, Paragraph, Section, Table, colour
from ..panels import capped, gather

QUESTION = "What does the model learn of each subtask?"
MOST_LINES = 12
CAPTION = (
    "Each subtask at the last checkpoint, with 95% intervals: on examples like those that training draws, and on "
    "held-out ones. A subtask with no stage was never trained."
)


def section(evidence: Evidence, leads: Sequence[Lead]) -> Section | None:
    rows, panels = [], []
    for regime, every in ({MAIN: evidence.main} | evidence.controls_by_regime).items():
        for label, runs in by_condition(measured_by(every, evidence, PROBE)).items():
            label, scores = label if regime == MAIN else f"{label}, {regime}", Scores(evidence, runs)
            rows += [[label, *_row(scores, name)] for name in scores.names]
            panels.append(_panel(scores, label))
    if not panels:
        return None
    header = ["condition", "subtask", "stage", "trained examples", "held-out", "floor", "best shortcut"]
    first = len(panels) == 1
    caption = "Held-out accuracy of each subtask through training, as means over seeds. Dashed verticals begin a stage."
    if len(rows) > MOST_LINES * len(panels):
        caption += f" A panel draws its first {MOST_LINES} subtasks."
    blocks: list[Block] = [
        capped(caption, panels),
        Paragraph(_stages(measured_by(evidence.runs, evidence, PROBE)[0])),
        Table(CAPTION, header[first:], [row[first:] for row in rows]),
    ]
    return Section("subtasks", "Subtasks", blocks, question=QUESTION, answers=_answers(evidence))


def _answers(evidence: Evidence) -> list[str]:
    scores = Scores(evidence, measured_by(evidence.densest, evidence, PROBE))
    if evidence.parts or len(by_condition(scores.runs)) != 1:
        return []
    passed = [name for name in scores.names if estimate(scores.at([name], HELDOUT)).above(scores.bar(name))]
    which = f": {listed(passed)}" if passed else ""
    return [f"At the end, {len(passed)} of {len(scores.names)} subtasks are shown to be above their bar{which}."]


def _stages(run: RunEvidence) -> str:
    def words(place: int) -> str:
        stage = run.stages[place]
        mix = listed("the whole task" if name == "all" else name for name in stage.mix)
        text = f"Stage {place + 1} takes {stage.steps:,} steps on {mix}"
        text += f", training only {listed(stage.trained)}" if "all" not in stage.trained else ""
        return text + (f", with {listed(stage.frozen)} frozen." if stage.frozen else ".")

    return " ".join(map(words, range(len(run.stages)))) or "The study does not record its stages."


def _row(scores: Scores, name: str) -> list[str]:
    stages = [
        str(number) if name in stage.mix else f"{number} (whole task)"
        for number, stage in enumerate(scores.runs[0].stages, 1)
        if {name, "all"} & {*stage.mix}
    ]
    shortcuts = scores.shortcuts(name)
    best = max(shortcuts, key=shortcuts.__getitem__)
    return [
        name,
        ", ".join(stages) or NOTHING,
        *(cell(estimate(scores.at([name], metric)), share) for metric in (TRAINED, HELDOUT)),
        share(shortcuts[FLOOR]),
        NOTHING if best == FLOOR else f"{share(shortcuts[best])} ({best.replace('-', ' ')})",
    ]


def _panel(scores: Scores, label: str) -> LinePanel:
    def line(place: int, name: str) -> Line:
        curves = gather(scores.runs, partial(scores.curve, names=[name], metric=HELDOUT))
        return Line(name, curves, colour(place), "--" if place >= len(COLOURS) else "-", band=False)

    lines = [line(*item) for item in enumerate(scores.names[:MOST_LINES])]
    marks = {f"stage {place + 1}": float(stage.start) for place, stage in enumerate(scores.runs[0].stages) if place}
    return LinePanel(f"subtasks {label}", label, "training step", "held-out accuracy", lines, {}, (0, 1), marks=marks)
