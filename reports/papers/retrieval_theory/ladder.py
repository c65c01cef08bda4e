"""The ladder's learnt rungs, under every density and regime, beside the reference figures."""

from dataclasses import replace
from functools import partial

import numpy as np

from ...analysis import Analysis, Band, Condition, Evidence, Finding, Series
from ...analysis.behaviour.controls import Case, cases
from ...analysis.evidence import ACCURACY, TRAIN_ACCURACY
from ...analysis.statistics import band
from ...analysis.verdicts import exceeds
from ...analysis.words.numbers import Cell, TableRow, plain, share, whole, with_interval
from ...page.blocks import BLACK, GREY, Block, Figure, Line, LinePanel, Paragraph, Section, Table, colour
from ...page.panels import BANDS, control
from ...page.topics import draws
from .references import ACCURACY as PUBLISHED
from .references import DENSITIES, LOGIT_MARGIN, as_published
from .trials import Setting, Trial, all_of, settings

MODELS = {"routing": "two-path", "fixed": "mlp", "modulated": "mlp"}  # the ladder's order, and the reference's models
METHOD = (
    "The reference figures were published by others, mostly from one seed, for models whose size and training are "
    "not known. They stand beside ours for comparison, and enter no verdict."
)


class Rung(Analysis, Setting):
    @classmethod
    def conditions(cls, evidence: Evidence) -> list[Condition]:
        return [
            each
            for kind in MODELS.items()
            for each in settings(evidence)
            if not each.capacities
            and all((run.task["name"], run.model["name"]) == kind and as_published(run) for run in each.runs)
        ]

    def __post_init__(self) -> None:
        self.task, self.dense = self.first.task["name"], self.largest()
        self.factorises = all(run.audit.get("factorises") for run in self.dense.runs)
        self.by_size = dict(sorted(self.group(lambda run: run.audit["train"]).items()))
        sizes = sorted(size for size in PUBLISHED[self.task] if isinstance(size, int))
        self.published = Band(*np.array([(DENSITIES[size], PUBLISHED[self.task][size]) for size in sizes]).T)
        self.accuracy = self.by_size[max(self.by_size)].final()
        self.add(self._finding())
        for size, runs in self.by_size.items():
            self._row(size, Case("", self.evidence, runs.runs, f"Density {runs.first.task['density']:g}"))
        for name, case in list(cases(self.evidence).items())[1:]:
            if (own := case.only(self.dense)).runs:
                self._row(name, replace(own, phrase=name.replace("-", " ").capitalize()))

    @property
    def answer(self) -> str:
        passed = [runs for runs in self.by_size.values() if runs.final().above(runs.bar)]
        text = f"On {self.task}, held-out accuracy reaches {with_interval(self.accuracy, share)}"
        if 0 < len(passed) < len(self.by_size):
            text += f", and passes the bar from density {passed[0].first.task['density']:g}"
            if len(self.published.steps) > 2:
                text += f" (the reference, from {self.published.steps[self.published.mean > self.bar][0]:g})"
        return f"{text}.{' The audit finds that this task factorises, so that is not composition.' * self.factorises}"

    def _finding(self) -> Finding:
        def over_bar(size: int, at_most: bool) -> Trial:
            return Trial("Accuracy over the bar", f"{size:,} examples", self.by_size[size].over_bar(), 0, at_most)

        if len(self.by_size) == 1:
            claim, gain = f"On {self.task}, the model passes the bar.", self.over_bar()
            return Finding(f"ladder-passes/{self.label}", claim, exceeds(gain), gain, self.answer)
        verdict, deciding, judged = all_of([over_bar(min(self.by_size), True), over_bar(max(self.by_size), False)])
        claim = f"On {self.task}, the model is below the bar with the least data, and above it with the most."
        summary, details = " ".join([self.answer, *(trial.words for trial in judged)]), {"accuracy": self.accuracy.mean}
        return Finding(f"ladder/{self.label}", claim, verdict, deciding.estimate, summary, details, headline=True)

    def _row(self, key: int | str, case: Case) -> None:
        row: TableRow = {"regime": case.phrase, "examples": Cell(case.first.audit["train"], whole)}
        row["training accuracy"] = Cell(case.score(TRAIN_ACCURACY).mean if case.control == "none" else None, share)
        row |= {"held-out accuracy": Cell(case.score(), share), "reference": Cell(PUBLISHED[self.task].get(key), share)}
        margins = {"logit margin": case.score(Series("logit_margin")).mean}
        margins["its reference"] = LOGIT_MARGIN.get(self.task, {}).get(key)
        self.tabulate(self.label, row | {name: Cell(each, partial(plain, digits=1)) for name, each in margins.items()})

    def by_density(self, series: Series) -> Band:
        return band(self.against(lambda run: run.task["density"], lambda run: self.evidence.final(run, series)))


@draws(Rung)
def section(*rungs: Rung) -> Section:
    caption = f"Final accuracy by the amount of data, beside the reference figures, which others published. {BANDS}"
    blocks: list[Block] = [Figure(caption, list(map(_panel, rungs))), Paragraph(METHOD)]
    for rung in rungs:
        caption = f"{rung.task}, with {rung.dense.first.audit['heldout']} held out: ours with 95% intervals, "
        blocks += [each for each in rung.findings if each.headline]
        blocks.append(Table(f"{caption}beside the reference figures.", rung.tables[rung.label]))
    composed = [rung.answer for rung in rungs if not rung.factorises]
    answers = [" ".join(composed)] * bool(composed) + [rung.answer for rung in rungs if rung.factorises]
    question = "Does success appear at a threshold of density?"
    return Section("ladder", "The ladder", blocks, question=question, answers=answers)


def _panel(rung: Rung) -> LinePanel:
    lines = [
        Line("held-out accuracy", rung.by_density(ACCURACY), BLACK),
        Line("reference", rung.published, colour(1), "--" if len(rung.published.steps) > 2 else "none"),
        Line("training accuracy", rung.by_density(TRAIN_ACCURACY), GREY, ":", shaded=False),
        control("wrong context", rung.by_density(ACCURACY._replace(control="wrong-context")), style="--"),
    ]
    labels = rung.task, "density", "share of examples right"
    return LinePanel(f"ladder {rung.label}", *labels, lines, {"bar": rung.bar}, (0, 1), log_x=True)
