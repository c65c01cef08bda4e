"""False alarms: where a signal flipped, and the model stalled below the bar."""

from ....core.phrases import count
from ...analysis import Analysis, Finding
from ...analysis.races.flips import Outcome
from ...analysis.races.precedence import leads
from ...analysis.statistics import over_seeds
from ...analysis.verdicts import holds
from ...analysis.words.numbers import TableRow, span
from ...page.blocks import Paragraph, Section, Table
from ...page.topics import draws
from .trials import settings

METHOD = (
    "A false alarm is a run in which a signal flipped, while accuracy stayed below the bar and stopped climbing. "
    "That is judged within the run's own steps, and longer training could still bear it out."
)


class Alarms(Analysis):
    def __post_init__(self) -> None:
        if not (self.evidence.scorecard and leads(self.evidence)):
            return
        raised, others = list[tuple[int, bool]](), 0
        for setting, pooled in ((each, lead) for each in settings(self.evidence) for lead in leads(each.evidence)):
            lead = pooled.within(setting.runs)
            raised += [(each.run.seed, each.outcome is Outcome.FALSE_ALARM) for each in lead.races if pooled.primary]
            others += 0 if pooled.primary else lead.false_alarms
            if lead.false_alarms:
                row: TableRow = {"setting": setting.label, "signal": lead.signal.label + " (primary)" * pooled.primary}
                row |= {"steps": span(each.horizon for each in lead.races), "runs": len(lead.races)}
                row |= {"false alarms": lead.false_alarms, "pending": lead.pending}
                row["came true"] = lead.true_alarms
                self.tabulate("alarms", row)
        total, claim = sum(alarm for _, alarm in raised), "No primary signal raises a false alarm."
        summary = f"The primary signals raised {count(total, 'false alarm')}, and the others {others:,}."
        self.add(Finding("alarms", claim, holds(not total), over_seeds(raised), summary))


@draws(Alarms)
def section(found: Alarms) -> Section:
    table = Table("Every signal and setting with a false alarm.", found.tables.get("alarms", ()))
    return Section("alarms", "False alarms", [Paragraph(f"{METHOD} {found.findings[0].summary}"), table])
