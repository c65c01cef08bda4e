"""Does an example's success follow the support of its own constituents?"""

from ...analysis import Analysis, Condition, Estimate, Finding
from ...analysis.races.flips import SMALLEST_RANGE
from ...analysis.selection import Rows
from ...analysis.statistics import over_seeds
from ...analysis.verdicts import exceeds
from ...analysis.words.numbers import plain, signed, with_interval
from ...page.blocks import BLACK, GREY, Line, LinePanel, Paragraph, Section
from ...page.panels import BANDS, capped
from ...page.topics import draws, findings_of

METHOD = (
    "An example's support is the geometric mean of the training examples that its two constituents have in its "
    "context. The held-out examples are cut into fifths by it. The control gives each symbol another's support."
)


def _by_fifth(runs: Condition, metric: str = "group_accuracy", control: str = "none") -> Rows:
    return runs.select("support", metric).final().where(control=control)


def support_gain(runs: Condition) -> Estimate:
    """Accuracy in the best-supported fifth minus that in the worst, less the same with permuted support."""
    own, permuted = _by_fifth(runs), _by_fifth(runs, control="permuted")
    real, control = (rows.where(fifth=5).per_seed() - rows.where(fifth=1).per_seed() for rows in (own, permuted))
    # Where even the worst fifth is right, support has nothing left to add.
    room = min(own.where(fifth=1).mean(), own.where(fifth=5).mean()) < 1 - SMALLEST_RANGE
    return over_seeds(real - control if room else [])


class Support(Analysis):
    probe = "support"

    def __post_init__(self) -> None:
        gain, accuracy, support = support_gain(self), _by_fifth(self), _by_fifth(self, "group_support")
        low, high = (
            f"{plain(accuracy.where(fifth=fifth).mean())} at a support of {plain(support.where(fifth=fifth).mean(), 1)}"
            for fifth in (1, 5)
        )
        summary = f"Accuracy goes from {low} to {high}. Beyond the control, that is {with_interval(gain, signed)}."
        claim = f"In {self.label}, better-supported examples succeed more often."
        self.add(Finding(f"support/{self.label}", claim, exceeds(gain), gain, summary))


@draws(Support)
def section(*found: Support) -> Section:
    figure = capped(f"Final accuracy by support. The control should be flat. {BANDS}", list(map(_panel, found)))
    return Section("support", "Each example's own support", [Paragraph(METHOD), *findings_of(found), figure])


def _panel(found: Support) -> LinePanel:
    own, permuted = (_by_fifth(found, control=control).band("fifth") for control in ("none", "permuted"))
    lines = [Line("by its own support", own, BLACK), Line("control", permuted, GREY, "--")]
    labels = found.label, "fifth of the examples, from the least supported", "held-out accuracy"
    return LinePanel(f"support {found.label}", *labels, lines, {"bar": found.bar}, (0, 1))
