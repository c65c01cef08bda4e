"""How one of a study's further experiments ended."""

from .. import Condition, RunEvidence
from ..conditions import control_runs
from ..races.precedence import primary_leads
from ..words.numbers import Cell, TableRow, share
from ..words.sites import hides_values
from .audit import SplitAudit
from .controls import accuracies
from .subtasks import by_subtask


class PartOutcome(SplitAudit):
    def __post_init__(self) -> None:
        if by_subtask(self.evidence):
            return
        super().__post_init__()
        self.primary = primary_leads(self.evidence)
        self.tables["outcome"] = [self._row(each.label, each) for each in self.split()]
        for regime, runs in control_runs(self.evidence).items():
            self.tables["outcome"] += [self._row(f"{each.label}, {regime}", each) for each in runs.split()]

    def _row(self, label: str, runs: Condition) -> TableRow:
        def at_end(run: RunEvidence) -> float | None:
            curve = self.evidence.signal_curve(run, lead.signal.name)
            return curve and curve.values[-1]

        twins = runs.audited("twin_rate").mean if hides_values(runs.first) else None
        row: TableRow = {"condition": label, "floor": Cell(runs.audited("floor").mean, share)}
        row |= {"twin rate": Cell(twins, share), **accuracies(runs)}
        for lead in self.primary[:1]:
            row[f"final {lead.signal.label}"] = Cell(runs.per_run(at_end), share)
            row[f"lead of the {lead.signal.label}"] = lead.within(runs.runs).cell
        return row
