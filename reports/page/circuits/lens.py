"""The logit lens, by site and through training."""

from ...analysis.circuits.lens import Lens
from ...analysis.words.sites import site_words
from ..blocks import Block, Figure, LinePanel, Paragraph, Section, Table
from ..panels import BANDS, STEP, nth_line
from ..topics import draws, featured, findings_of, rows_of

QUESTION = "After which layer is the answer there?"
METHOD = (
    "The logit lens sends each site's activation at the read-out straight through the model's last norm and "
    "unembedding. An earlier layer may hold the answer in a form that they do not read. This finding is exploratory."
)
BY_SITE = "The lens's held-out accuracy before and after training, and its last margin in logits (95% intervals)."
EXAMPLES = (
    "The first seed's first held-out examples, up to the read-out, with each site's likeliest answers at the end."
)


@draws(Lens)
def section(*found: Lens) -> Section:
    shown, left_out = featured(found)
    blocks: list[Block] = [
        Paragraph(METHOD + left_out),
        *findings_of(shown),
        Figure(f"The accuracy of the logit lens at each site. {BANDS}", list(map(_panel, shown))),
        Table(BY_SITE, rows_of(shown, "by site")),
        Table(EXAMPLES, rows_of(shown, "examples")),
    ]
    return Section("lens", "The logit lens", blocks, question=QUESTION, answers=[shown[0].findings[0].summary])


def _panel(found: Lens) -> LinePanel:
    lines = [nth_line(place, site_words(site), band) for place, (site, band) in enumerate(found.by_site().items())]
    name, label = f"lens by site {found.label}", found.label
    return LinePanel(name, label, STEP, "held-out accuracy", lines, {"bar": found.bar}, (0, 1))
