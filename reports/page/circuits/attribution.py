"""The answer's margin, as a sum over heads and MLPs."""

from ...analysis.circuits.attribution import Attribution
from ..blocks import BLACK, Block, Figure, Line, LinePanel, Paragraph, Section, Table
from ..panels import BANDS, STEP
from ..topics import draws, featured, findings_of, rows_of
from .groups import GROUPS, group_lines, told

QUESTION = "Which heads and MLPs write the answer?"
METHOD = (
    "The margin is the right answer's logit, less the strongest other class's. It is a sum of what the embeddings, "
    "each head, each MLP and the biases write to the residual stream, as the last norm and the unembedding read them. "
    "A head that acts only through a later one has no term in it. So the score by which the strongest head picks its "
    "keys is split in the same way. A share can pass 100% where other terms are negative. The claims are about the "
    "runs that end above the bar, and are exploratory."
)
WRITERS = (
    "Each run's largest terms at the last checkpoint, in logits. The last column is about the head with the largest "
    "term: the mean score of the keys that it attends to, above the mean key's, and who wrote most of that."
)


@draws(Attribution)
def section(*found: Attribution) -> Section:
    shown, left_out = featured(found)
    blocks: list[Block] = [
        Paragraph(METHOD + left_out),
        *findings_of(shown),
        Figure(f"The margin and its terms. {GROUPS} The others of a layer are summed. {BANDS}", [*map(_panel, shown)]),
        Table(WRITERS, rows_of(shown, "writers")),
    ]
    answers, by_role = told(shown[0])
    return Section("attribution", "Attribution", blocks, question=QUESTION, answers=answers, foremost=by_role)


def _panel(found: Attribution) -> LinePanel:
    lines = [Line("the whole margin", found.margin(), BLACK), *group_lines(found.bands())]
    return LinePanel(f"attribution {found.label}", found.label, STEP, "logits", lines, {"": 0})
