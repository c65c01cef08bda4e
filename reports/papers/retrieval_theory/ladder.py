"""The ladder's learnt rungs, under every density and regime, beside the reference figures."""

from collections.abc import Sequence

import numpy as np

from ...analysis.behaviour.controls import Case, cases
from ...analysis.evidence import ACCURACY, TRAIN_ACCURACY, Curve, Evidence, RunEvidence, Series, beside
from ...analysis.fates import final
from ...analysis.findings import Finding
from ...analysis.races.precedence import Lead
from ...analysis.statistics import Estimate
from ...analysis.trials import Setting, Trial, all_of, settings
from ...analysis.words.numbers import NOTHING, cell, plain, share, with_interval
from ...page.blocks import BLACK, GREY, Block, Figure, Line, LinePanel, Paragraph, Section, Table, colour
from ...page.panels import BANDS, levels
from .references import ACCURACY as PUBLISHED
from .references import DENSITIES, LOGIT_MARGIN, as_published

MODELS = {"routing": "two-path", "fixed": "mlp", "modulated": "mlp"}  # the ladder's order, and the reference's models
METHOD = (
    "The reference figures were published by others, mostly from one seed, for models whose size and training are "
    "not known. They stand beside ours for comparison, and enter no verdict."
)


def section(evidence: Evidence, leads: Sequence[Lead]) -> Section | None:
    rungs = [
        each
        for task, model in MODELS.items()
        for each in settings(evidence)
        if not each.capacities
        and all((run.task["name"], run.model["name"]) == (task, model) and as_published(run) for run in each.runs)
    ]
    if not rungs:
        return None
    caption = f"Final accuracy by the amount of data, beside the reference figures, which others published. {BANDS}"
    blocks: list[Block] = [Figure(caption, [_panel(rung) for rung in rungs]), Paragraph(METHOD)]
    for rung in rungs:
        blocks += [_finding(rung), _table(rung)] if len(_by_size(rung)) > 1 else [_table(rung)]
    composed = [_answer(rung) for rung in rungs if not _factorises(rung)]
    answers = [" ".join(composed)] * bool(composed) + [_answer(rung) for rung in rungs if _factorises(rung)]
    question = "Does success appear at a threshold of density?"
    return Section("ladder", "The ladder", blocks, question=question, answers=answers)


def _factorises(rung: Setting) -> bool:
    return all(run.audit.get("factorises") for run in rung.largest().runs)


def _by_size(rung: Setting) -> dict[int, list[RunEvidence]]:
    sizes = sorted({run.audit["train"] for run in rung.runs})
    return {size: [run for run in rung.runs if run.audit["train"] == size] for size in sizes}


def _at_end(rung: Setting, runs: Sequence[RunEvidence], series: Series = ACCURACY, checkpoint: int = -1) -> Estimate:
    return Setting("", rung.evidence, runs).per_run(lambda run: final(rung.evidence, run, series, checkpoint))


def _published(name: str) -> list[tuple[float, float]]:
    """The reference's accuracy by density."""
    by_size = {size: value for size, value in PUBLISHED[name].items() if isinstance(size, int)}
    return [(DENSITIES[size], value) for size, value in sorted(by_size.items())]


def _answer(rung: Setting) -> str:
    name, by_size = rung.runs[0].task["name"], _by_size(rung)
    passed = [runs for runs in by_size.values() if _at_end(rung, runs).above(levels(runs)["bar"])]
    text = f"On {name}, held-out accuracy reaches {with_interval(_at_end(rung, by_size[max(by_size)]), share)}"
    if 0 < len(passed) < len(by_size):
        text += f", and passes the bar from density {passed[0][0].task['density']:g}"
        published = [density for density, value in _published(name) if value > levels(rung.runs)["bar"]]
        text += f" (the reference, from {published[0]:g})" if len(_published(name)) > 2 else ""
    return f"{text}.{' The audit finds that this task factorises, so that is not composition.' * _factorises(rung)}"


def _finding(rung: Setting) -> Finding:
    name, by_size = rung.runs[0].task["name"], _by_size(rung)

    def over_bar(size: int, at_most: bool) -> Trial:
        found = Setting("", rung.evidence, by_size[size]).per_run(lambda run: final(rung.evidence, run) - run.bar)
        return Trial("Accuracy over the bar", f"{size:,} examples", found, 0, at_most)

    verdict, deciding, judged = all_of([over_bar(min(by_size), True), over_bar(max(by_size), False)])
    claim = f"On {name}, the model is below the bar with the least data, and above it with the most."
    summary = " ".join([_answer(rung), *(trial.words for trial in judged)])
    details = {"accuracy": _at_end(rung, by_size[max(by_size)]).mean}
    return Finding(f"ladder/{rung.label}", claim, verdict, deciding.estimate, summary, False, details, headline=True)


def _panel(rung: Setting) -> LinePanel:
    name = rung.runs[0].task["name"]

    def curves(series: Series) -> list[tuple[int, Curve]]:
        ends = ((run, final(rung.evidence, run, series)) for run in rung.runs)
        return [(run.seed, Curve(np.array([run.task["density"]]), np.array([value]))) for run, value in ends]

    published = _published(name)
    lines = [
        Line("held-out accuracy", curves(ACCURACY), BLACK),
        Line("reference", [(0, Curve(*np.array(published).T))], colour(1), "--" if len(published) > 2 else "none"),
        Line("training accuracy", curves(TRAIN_ACCURACY), GREY, ":", band=False),
        Line("control: wrong context", curves(ACCURACY._replace(control="wrong-context")), GREY, "--", band=False),
    ]
    y_label, bar = "share of examples right", levels(rung.runs)
    return LinePanel(f"ladder {rung.label}", name, "density", y_label, lines, bar, (0, 1), log_x=True)


def _table(rung: Setting) -> Table:
    name, by_size, dense = rung.runs[0].task["name"], _by_size(rung), rung.largest().runs

    def row(words: str, key: int | str, case: Case) -> list[str]:
        def ours(metric: str) -> Estimate:
            return _at_end(rung, case.runs, Series(metric, control=case.control), case.checkpoint)

        accuracy, margin = PUBLISHED[name].get(key), LOGIT_MARGIN.get(name, {}).get(key)
        fit, own_margin = ours("train_accuracy").mean, ours("logit_margin").mean
        return [
            *(words, f"{case.runs[0].audit['train']:,}", NOTHING if fit is None else share(fit)),
            *(cell(ours("heldout_accuracy"), share), NOTHING if accuracy is None else share(accuracy)),
            *(NOTHING if each is None else plain(each, 1) for each in (own_margin, margin)),
        ]

    rows = [row(f"Density {runs[0].task['density']:g}", size, Case("", "", runs)) for size, runs in by_size.items()]
    for case in cases(rung.evidence)[1:]:
        if own := beside(dense, case.runs):
            rows.append(row(case.name.replace("-", " ").capitalize(), case.name, case._replace(runs=own)))
    header = ["regime", "examples", "training accuracy", "held-out accuracy", "reference", "logit margin", "reference"]
    caption = (
        f"{name}, with {dense[0].audit['heldout']} held out: ours with 95% intervals, beside the reference figures."
    )
    return Table(caption, header, rows)
