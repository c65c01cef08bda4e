"""False alarms: where a signal flipped, and the model stalled below the bar."""

from collections import Counter
from collections.abc import Sequence

from ....core.phrases import count
from ...analysis.evidence import Evidence
from ...analysis.races.flips import race
from ...analysis.races.precedence import Lead
from ...analysis.trials import settings
from ...analysis.words.numbers import span
from ...page.blocks import Paragraph, Section, Table


def section(evidence: Evidence, leads: Sequence[Lead]) -> Section | None:
    if not evidence.scorecard or not leads:
        return None
    rows, total = [], Counter[bool]()
    for setting in settings(evidence):
        for name, signal in setting.evidence.signals.items():
            races = [each for run in setting.runs if (each := race(setting.evidence, run, name))]
            outcomes = Counter(each.outcome for each in races if each.signal_flip is not None)
            if outcomes["false alarm"]:
                primary = name in evidence.primary
                total[primary] += outcomes["false alarm"]
                counts = (len(races), outcomes["false alarm"], outcomes["pending"], outcomes["flipped"])
                steps = span(each.horizon for each in races)
                rows.append([setting.label, signal.label + " (primary)" * primary, steps, *map(str, counts)])
    text = (
        "A false alarm is a run in which a signal flipped, while accuracy stayed below the bar and stopped climbing. "
        "That is judged within the run's own steps, and longer training could still bear it out. "
        f"The primary signals raised {count(total[True], 'false alarm')}, and the others {total[False]:,}."
    )
    header = ["setting", "signal", "steps", "runs", "false alarms", "pending", "came true"]
    table = [Table("Every signal and setting with a false alarm.", header, rows)] if rows else []
    return Section("alarms", "False alarms", [Paragraph(text), *table])
