"""Where no twin is in training: does the model fail, or has it only not generalised yet?"""

from collections.abc import Sequence

from ...analysis.evidence import Evidence, RunEvidence, Series
from ...analysis.fates import FITTED, PATIENCE, Fate, fate, final, horizon, learnable
from ...analysis.findings import Finding
from ...analysis.races.precedence import Lead
from ...analysis.trials import Setting, settings
from ...analysis.words.numbers import cell, plain, share, signed
from ...analysis.words.sites import hides_values
from ...page.blocks import Block, Paragraph, Section, Table
from ...page.panels import BANDS, capped, fit_panel

METHOD = (
    "Without a twin, only the law can give a held-out answer. A model below the bar is said to fail only if it "
    f"trained for at least {PATIENCE} times the steps that it took to fit its training examples to {FITTED}, and its "
    "late trend would not reach the bar in as long again. Otherwise this study cannot tell. No finite run rules out "
    "a sudden rise later on."
)


def _twinless(run: RunEvidence) -> bool:
    return hides_values(run) and run.audit["twin_rate"] == 0


def section(evidence: Evidence, leads: Sequence[Lead]) -> Section | None:
    largest = [each.largest() for each in settings(evidence)]
    fates = [(each, fate(each)) for each in largest if all(map(_twinless, each.runs))]
    if not fates:
        return None
    longest = max(horizon(each) for each, _ in fates)
    judged = [(each, found) for each, found in fates if horizon(each) == longest and learnable(each)]
    primary = [lead for lead in leads if lead.primary]
    blocks: list[Block] = [Paragraph(METHOD), *(_finding(*each) for each in judged)]
    if panels := [fit_panel(each.evidence, primary, each.label, each.runs) for each, _ in judged]:
        blocks.append(capped(f"The longest runs without a twin. {BANDS}", panels))
    header = ["setting", "steps", "over the steps to fit", "floor", "training accuracy", "held-out accuracy", "so it"]
    caption = "Each setting's largest model with the most data. A random table has no law, and shows what chance gives."
    blocks.append(Table(caption, header, [_row(*each) for each in fates]))
    return Section("twinless", "Without twins", blocks)


def _accuracy(setting: Setting, metric: str) -> str:
    return cell(setting.per_run(lambda run: final(setting.evidence, run, Series(metric))), share)


def _finding(setting: Setting, found: Fate) -> Finding:
    waited = f"at least {plain(found.waited, 1)} times what fitting took" if found.waited else "too few to fit in"
    passed = sum(final(setting.evidence, run) > run.bar for run in setting.runs)
    summary = (
        f"Held-out accuracy is {_accuracy(setting, 'heldout_accuracy')} after {horizon(setting):,} steps, which is "
        f"{waited}. That is {cell(found.over_bar, signed)} from the bar, and {passed} of {len(setting.runs)} runs "
        "end above it."
    )
    if not passed:
        ending = "It fails, within that time" if found.verdict == "refuted" else "It may only not have generalised yet"
        summary += f" The trend would take it to {cell(found.projected, signed)} in as long again. {ending}."
    if found.verdict == "inconclusive":
        summary += " This study cannot tell."
    claim = f"With no twin in training, the model passes the bar ({setting.label})."
    return Finding(f"twinless/{setting.label}", claim, found.verdict, found.over_bar, summary)


def _row(setting: Setting, found: Fate) -> list[str]:
    floor = setting.per_run(lambda run: run.audit["floor"]).mean or 0
    waited = plain(found.waited, 1) if found.waited else "not fitted"
    accuracies = (_accuracy(setting, metric) for metric in ("train_accuracy", "heldout_accuracy"))
    return [setting.label, f"{horizon(setting):,}", waited, share(floor), *accuracies, found.words]
