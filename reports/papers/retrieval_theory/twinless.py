"""Where no twin is in training: does the model fail, or has it only not generalised yet?"""

from ...analysis import Analysis, Finding, Reason, Verdict
from ...analysis.behaviour.controls import accuracies
from ...analysis.races.flips import FITTED
from ...analysis.races.precedence import primary_leads
from ...analysis.verdicts import exceeds
from ...analysis.words.numbers import Cell, TableRow, plain, share, signed, whole
from ...analysis.words.sites import hides_values
from ...page.blocks import Block, Paragraph, Section, Table
from ...page.panels import BANDS, capped, fit_panel
from ...page.topics import draws
from .fates import PATIENCE, Fate, fate, horizon, learnable
from .trials import Setting, settings

METHOD = (
    "Without a twin, only the law can give a held-out answer. A model below the bar is said to fail only if it "
    f"trained for at least {PATIENCE} times the steps that it took to fit its training examples to {FITTED}, and its "
    "late trend would not reach the bar in as long again. Otherwise this study cannot tell. No finite run rules out "
    "a sudden rise later on."
)


class Twinless(Analysis):
    def __post_init__(self) -> None:
        largest = [each.largest() for each in settings(self.evidence)]
        fates = {s: fate(s) for s in largest if all(hides_values(r) and r.audit["twin_rate"] == 0 for r in s.runs)}
        findings = {setting: self.add(_finding(setting, found)) for setting, found in fates.items()}
        longest = max(map(horizon, fates), default=0)
        self.longest = {each: findings[each] for each in fates if horizon(each) == longest and learnable(each)}
        for item in fates.items():
            self.tabulate("settings", _row(*item))


def _finding(setting: Setting, found: Fate) -> Finding:
    waited = f"at least {plain(found.waited, 1)} times what fitting took" if found.waited else "too few to fit in"
    passed = sum(setting.evidence.final(run) > run.bar for run in setting.runs)
    summary = (
        f"Held-out accuracy is {Cell(setting.final(), share)} after {horizon(setting):,} steps, which is "
        f"{waited}. That is {Cell(found.over_bar, signed)} from the bar, and {passed} of {len(setting.runs)} runs "
        "end above it."
    )
    if not passed:
        fails = found.verdict is Verdict.REFUTED
        ending = "It fails, within that time" if fails else "It may only not have generalised yet"
        summary += f" The trend would take it to {Cell(found.projected, signed)} in as long again. {ending}."
    if found.verdict is Verdict.INCONCLUSIVE:
        summary += " This study cannot tell."
    claim = f"With no twin in training, the model passes the bar ({setting.label})."
    obstacle = Reason.SHORT_TRAINING if exceeds(found.over_bar) is Verdict.REFUTED else None
    return Finding(f"twinless/{setting.label}", claim, found.verdict, found.over_bar, summary, obstacle=obstacle)


def _row(setting: Setting, found: Fate) -> TableRow:
    row: TableRow = {"setting": setting.label, "steps": Cell(horizon(setting), whole)}
    row["over the steps to fit"] = plain(found.waited, 1) if found.waited else "not fitted"
    return row | {"floor": Cell(setting.audited("floor").mean, share)} | accuracies(setting) | {"so it": found.words}


@draws(Twinless)
def section(found: Twinless) -> Section:
    panels = [fit_panel(each, primary_leads(found.evidence)) for each in found.longest]
    figure = capped(f"The longest runs without a twin. {BANDS}", panels)
    caption = "Each setting's largest model with the most data. A random table has no law, and shows what chance gives."
    blocks: list[Block] = [Paragraph(METHOD), *found.longest.values(), figure, Table(caption, found.tables["settings"])]
    return Section("twinless", "Without twins", blocks)
