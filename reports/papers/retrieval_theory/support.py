"""Does an example's success follow the support of its own constituents?"""

from collections.abc import Sequence

from ...analysis.evidence import Evidence, by_condition
from ...analysis.findings import Finding
from ...analysis.races.precedence import Lead
from ...analysis.statistics import exceeds
from ...analysis.words.numbers import plain, signed, with_interval
from ...analysis.words.sites import measured_by
from ...page.blocks import BLACK, GREY, Line, LinePanel, Paragraph, Section
from ...page.panels import BANDS, capped, levels, title
from .support_gain import by_fifth, support_gain

METHOD = (
    "An example's support is the geometric mean of the training examples that its two constituents have in its "
    "context. The held-out examples are cut into fifths by it. The control gives each symbol another's support."
)


def section(evidence: Evidence, leads: Sequence[Lead]) -> Section | None:
    findings, panels = [], []
    for runs in by_condition(measured_by(evidence.main, evidence, "support")).values():
        label, gain = title(runs[0]), support_gain(evidence, runs)
        accuracy, support = (by_fifth(evidence, runs, metric) for metric in ("group_accuracy", "group_support"))
        low, high = (
            f"{plain(accuracy.where(fifth=fifth).mean())} at a support of {plain(support.where(fifth=fifth).mean(), 1)}"
            for fifth in (1, 5)
        )
        summary = f"Accuracy goes from {low} to {high}. Beyond the control, that is {with_interval(gain, signed)}."
        claim = f"In {label}, better-supported examples succeed more often."
        findings.append(Finding(f"support/{label}", claim, exceeds(gain), gain, summary))
        control = by_fifth(evidence, runs, "group_accuracy", "permuted").curves("fifth")
        lines = [Line("by its own support", accuracy.curves("fifth"), BLACK), Line("control", control, GREY, "--")]
        x_label = "fifth of the examples, from the least supported"
        panels.append(LinePanel(f"support {label}", label, x_label, "held-out accuracy", lines, levels(runs), (0, 1)))
    if not findings:
        return None
    figure = capped(f"Final accuracy by support. The control should be flat. {BANDS}", panels)
    return Section("support", "Each example's own support", [Paragraph(METHOD), *findings, figure])
