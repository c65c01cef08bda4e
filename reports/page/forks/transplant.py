"""The embedding transplant."""

from ....core.records.runs import MAIN
from ...analysis.forks.transplant import SHUFFLED, TRANSPLANT, Transplant
from ..blocks import BLACK, GREY, Line, LinePanel, Paragraph, Section, colour
from ..panels import BANDS, STEP, capped
from ..topics import draws, findings_of

LINES = {
    MAIN: ("from scratch", BLACK, "-"),
    TRANSPLANT: ("transplanted embeddings", colour(0), "-"),
    SHUFFLED: ("control: the same, shuffled among symbols", GREY, "--"),
}
METHOD = (
    "A fresh model starts from the main run's embeddings, by default those of the first checkpoint at which "
    "retrieval is above the bar and the model is not. The control gives the same vectors to other symbols. A run "
    "that never flips takes the last step. These findings are exploratory."
)


@draws(Transplant)
def section(*found: Transplant) -> Section:
    caption = f"A transplant's steps are counted from its own start, without those that its donor took. {BANDS}"
    figure = capped(caption, list(map(_panel, found)))
    return Section("transplant", "The embedding transplant", [Paragraph(METHOD), *findings_of(found), figure])


def _panel(found: Transplant) -> LinePanel:
    runs, label = found.by_regime, found.label
    lines = [Line(words, runs[name].curves(), ink, dash) for name, (words, ink, dash) in LINES.items() if name in runs]
    return LinePanel(f"transplant {label}", label, STEP, "held-out accuracy", lines, {"bar": found.bar}, (0, 1))
