"""What a later stage keeps of the old subtasks, and whether a margin warns of their loss."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ....core.phrases import count
from .. import Analysis, Band, Condition, Curve, Finding, RunEvidence, Verdict
from ..evidence import Stage
from ..findings import TOLERANCE
from ..statistics import band, over_seeds
from ..verdicts import stays_under
from ..words.numbers import Cell, TableRow, share, signed, whole, with_interval
from .falls import Fall, falls, within_stage
from .subtasks import HELDOUT, PROBE, Scores

METHODS = {"none": "no retention", "replay": "replay", "echo": "noise echo", "echo-bank": "noise echo from a bank"}


@dataclass(eq=False)
class LaterStage(Scores):
    """One later stage of one condition."""

    stage: Stage

    @property
    def old(self) -> list[str]:
        return [name for name in self.stage.old if name in self.names]

    @property
    def is_apart(self) -> bool:
        """Whether it trains only weights that the old tasks do not use, so that nothing can be lost."""
        curves = [curve for name in self.old for _, curve in self._curves([name], "subtask_logit_margin")]
        return bool(curves) and not any(np.ptp(curve.values) for curve in curves)

    def _curves(self, names: Sequence[str], metric: str, site: str | None = None) -> list[tuple[int, Curve]]:
        found = ((run.seed, self.curve(run, names, metric, site)) for run in self.runs)
        return [(seed, within_stage(curve, self.stage)) for seed, curve in found if curve]

    def course(self, names: Sequence[str], metric: str, site: str | None = None) -> Band:
        return band(self._curves(names, metric, site))

    def finding(self) -> Finding:
        end = self.stage.start + self.stage.steps
        before, after = (self.at(self.old, HELDOUT, step) for step in (self.stage.start, end))
        loss, learnt = over_seeds(before - after), over_seeds(self.at(self.stage.mix, HELDOUT, end))
        summary = (
            f"Over {count(len(self.old), 'old task')}, held-out accuracy goes from {Cell(over_seeds(before), share)} "
            f"to {Cell(over_seeds(after), share)}: a change of {with_interval(over_seeds(after - before), signed)}."
        )
        if learnt.mean is not None:
            summary += f" What the stage trains on reaches {Cell(learnt, share)}."
        summary += " The stage trains no weight that they use, so nothing could be lost." * self.is_apart
        claim = f"With {self.label}, the old tasks lose at most {TOLERANCE} of accuracy."
        details = {"before": before.mean(), "after": after.mean(), "new": learnt.mean}
        verdict = Verdict.VOID if self.is_apart else stays_under(loss, TOLERANCE)
        return Finding(f"kept/{self.label}", claim, verdict, loss, summary, details, headline=True, bounds=[TOLERANCE])

    def row(self, fall: Fall) -> TableRow:
        def start(metric: str, site: str | None = None) -> Cell:
            return Cell(next(iter(self.course(self.old, metric, site).mean), 0), share)

        lead = fall.lead
        steps = [each.model_flip for each in lead.timed if each.model_flip]
        return {
            "condition": self.label,
            "signal": lead.signal.label,
            "accuracy at the start": start(HELDOUT),
            "signal at the start": start(lead.signal.metric, lead.signal.site),
            "fell": f"{lead.flipped} of {len(lead.races)}",
            "median step": Cell(float(np.median(steps)) if steps else None, whole),
            "margin first": fall.first,
            "lead": lead.cell,
            "false alarms": lead.false_alarms,
        }


class Forgetting(Analysis):
    def __post_init__(self) -> None:
        measured = self.having(PROBE)
        by_condition = [_later_stages(each) for each in measured.split()]
        stages = [stage for each in by_condition for stage in each]
        self.missed = list(dict.fromkeys(name for each in stages for name in each.stage.old if name not in each.old))
        for name in self.missed:
            self.tabulate("not measured", {"subtask": name})
        self.stages = [each for each in stages if each.old]
        if all(each.is_apart for each in self.stages):
            return
        self.falls = [fall for fall in falls(measured) if fall.lead.primary or fall.lead.timed]
        self.kept = [self.add(each.finding()) for each in self.stages]
        self.findings += [fall.finding() for fall in self.falls]
        raced = {fall.lead.signal.name for fall in self.falls}
        for first in (stage for each in by_condition for stage in [later for later in each if later.old][:1]):
            for fall in (each for each in falls(first, exploratory=True) if each.lead.signal.name in raced):
                self.tabulate("falls", first.row(fall))


def _later_stages(each: Condition) -> list[LaterStage]:
    stages = enumerate(each.first.stages[1:], 2)
    return [LaterStage(_label(each.first, stage, number), each.evidence, each.runs, stage) for number, stage in stages]


def _label(run: RunEvidence, stage: Stage, number: int) -> str:
    named = (f"train.stage{number}.retention", *["train.retention"] * (len(run.stages) == 2))
    others = (f"{key.partition('.')[2]} {value}" for key, value in run.point.items() if key not in named)
    return ", ".join([METHODS[stage.retention], *others, *[f"stage {number}"] * (len(run.stages) > 2)])
