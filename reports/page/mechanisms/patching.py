"""Patching by layer and position, through training."""

from collections.abc import Iterator, Sequence
from itertools import product

from ....core.phrases import listed
from ...analysis.mechanisms.patching import Patching, Route
from ...analysis.words.own_words import in_own_words
from ...analysis.words.sites import the
from ..blocks import BLACK, Block, Figure, HeatPanel, Line, LinePanel, Paragraph, Section, colour
from ..panels import BANDS, STEP
from ..topics import draws, featured

QUESTION = "How does the context reach the answer?"
DIRECTIONS = {"to-heldout": "held-out source into trained base", "to-trained": "trained source into held-out base"}
REAL, BACK, CONTROL = ("to-heldout", "none"), ("to-trained", "none"), ("to-heldout", "unrelated-source")
METHOD = (
    "Two examples differ in one variable and in their answer; one is in training and the other is held out. An "
    "activation of the source is patched into the base. Recovery is the share of the logit difference between the "
    "two answers that this moves: 0 is the base's, and 1 the source's. It is null (–) where the two runs' logit "
    "differences cannot be told apart. The control patches from an unrelated example with the base's value of the "
    "variable: an edit that only destroys the base's answer recovers about a half. These findings are exploratory."
)
STREAM = (
    "Patching the context in the residual stream. Read downward: where the blue leaves the context's column, attention "
    "has read it. The answer is read at B. Cells are mean recovery over seeds, from 0 (white) to 1 (blue)."
)
KEYED = (
    "Patching the context, which is a key, in its angles and in the residual stream. The two runs have the same "
    "tokens. Cells are mean recovery over seeds, from 0 (white) to 1 (blue)."
)
CHECKS = "The same in the other direction, and the control, which shows what disturbing a cell recovers by itself."
PARTS = "Patching the context in what each attention layer and each MLP adds, in both directions."


@draws(Patching)
def section(*found: Patching) -> Section:
    shown, left_out = featured(found)
    run, routes = shown[0].first, {each: each.route for each in shown if each.route}
    others = list(dict.fromkeys(name for each in shown for name in each.variables if name != "context"))
    those = listed(the(name, run) for name in others) if others else ""
    stream = KEYED if run.words.get("keyed") else in_own_words(STREAM, run.words)
    by_layer = f"The share of the context's effect that each layer reads from its token, through training. {BANDS}"
    figures = [
        Figure(stream, [*_maps(shown, ["context"], True, REAL)]),
        Figure(CHECKS, [*_maps(shown, ["context"], True, BACK, CONTROL)]),
        Figure(PARTS, [*_maps(shown, ["context"], False, REAL, BACK)]),
        Figure(by_layer, [_route_panel(*item) for item in routes.items()]),
        Figure(f"Patching {those} in the residual stream.", [*_maps(shown, others, True, REAL, BACK)]),
        Figure(f"Patching {those} in what attention and the MLPs add.", [*_maps(shown, others, False, REAL)]),
    ]
    blocks: list[Block] = [Paragraph(METHOD + left_out), Paragraph(" ".join(each.pairs.summary for each in shown))]
    blocks += [*(one for each in shown for one in each.claims), *figures]
    where, when = (" ".join(map(tell, routes.values())) for tell in (Route.where, Route.when))
    answers = [f"Where: {where}", f"When: {when}"] if routes else []
    return Section("patching", "Patching", blocks, question=QUESTION, answers=answers)


def _maps(
    shown: Sequence[Patching], names: Sequence[str], stream: bool, *views: tuple[str, str]
) -> Iterator[HeatPanel]:
    for variable, (direction, control), each in product(names, views, shown):
        if (grid := each.by_place(variable, stream, direction, control)).rows:
            name = f"patching {variable} {'stream' if stream else 'parts'} {direction} {control} {each.label}"
            title = f"{each.label}: patching {the(variable, each.first)}{', control' * (control != 'none')}"
            note = DIRECTIONS[direction] if control == "none" else "unrelated source into trained base"
            yield HeatPanel(name, title, "position patched", note, grid)


def _route_panel(found: Patching, route: Route) -> LinePanel:
    lines = [Line(f"read by layer {layer}", band, colour(layer)) for layer, band in route.bands().items()]
    lines.append(Line("the model's held-out accuracy", found.curves(), BLACK, ":"))
    title = f"{found.label}, {DIRECTIONS['to-heldout']}"
    return LinePanel(f"route {found.label}", title, STEP, "share", lines, {"": 0.0}, (-0.1, 1.1))
