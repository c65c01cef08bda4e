"""Linear probes, subspaces, the symbols' geometry and the logit lens."""

from ....core.phrases import listed
from ...analysis.mechanisms.directions import SELECTIVE, Directions, Geometry
from ...analysis.words.own_words import has_constituents, in_own_words
from ...analysis.words.sites import Place, hides_values, site_words, the
from ..blocks import Block, Figure, HeatPanel, Line, LinePanel, Paragraph, ScatterPanel, Section, Table, colour
from ..panels import BANDS, STEP, control
from ..topics import draws, featured, rows_of

HIDDEN = " A hidden value is scored on symbols that the probe never saw, since it could be read off a memorised token."
METHOD = (
    "A linear probe is fitted on training examples and scored on held-out ones.{hidden} Selectivity is the probe's "
    "accuracy minus that on a control task with permuted labels. That a variable is decodable does not show that it is "
    "used, or learnt: the untrained model holds {inputs} too. "
    "These findings are exploratory, and intervals are corrected for the number of places tried."
)
DECODABLE = (
    "Each variable at its most selective place, at the last checkpoint. The claim is a selectivity above "
    f"{SELECTIVE}. The last four columns are the probe's accuracy there, and that of its controls."
)
GEOMETRY = (
    "The symbols' embeddings in their first two principal components, in the first seed. Symbols that hide "
    "the same value share a colour and a number, and are joined: short lines mean that synonyms have met."
)
SUBSPACES = (
    "Subspaces at the read-out, at the last checkpoint. A rank counts the directions that hold nine tenths "
    "of a variable's own effect. An angle is the mean principal angle in degrees, with that of random "
    "subspaces in brackets; it is null (–) where a rank is 0 or over half the width. Additivity is the "
    "share of held-out variance that a sum of one vector per variable explains."
)
LENS = f"The logit lens: each site's activation at the read-out, sent straight to the output. {BANDS}"


@draws(Directions)
def section(*found: Directions) -> Section:
    shown, left_out = featured(found)
    run = shown[0].first
    inputs = listed(the(name, run) for name in max((each.slots for each in shown), key=len))
    places = in_own_words("at A's position and at B's", run.words)
    if not has_constituents(run.words):
        inputs, places = "much of its input", "at the read-out and up to three places before it"
    method = METHOD.format(hidden=HIDDEN * any(hides_values(each.first) for each in shown), inputs=inputs)
    by_site = f"Selectivity by site{f', {places}' * bool(run.words['positions'][1:])}. Cells are means over seeds."
    blocks: list[Block] = [
        Paragraph(" ".join([method + left_out, *(each.convergence.summary for each in shown)])),
        Table(DECODABLE, rows_of(shown, "decodable")),
        Figure(by_site, [_map(each, *item) for each in shown for item in each.mapped().items()]),
        Figure(GEOMETRY, [_scatter(each, one) for each in shown for one in each.geometry()]),
        Table(SUBSPACES, rows_of(shown, "subspaces")),
        Figure(LENS, [_lens(each) for each in shown if len(each.lens()[0]) > 1]),
    ]
    return Section("directions", "Directions", blocks)


def _map(found: Directions, name: str, place: Place) -> HeatPanel:
    # File names leave out a task's own names, two of which could give the same one.
    title = f"{found.label}: {place.at(found.first)}" if found.first.words["positions"][1:] else found.label
    return HeatPanel(f"selectivity {found.label}: at {name}", title, "variable", "selectivity", found.by_site(place))


def _scatter(found: Directions, one: Geometry) -> ScatterPanel:
    run, label = found.first, found.label
    x, y = (f"component {k} ({share:.0%} of variance)" for k, share in enumerate(one.explained, 1))
    title = f"{label}: {the(one.slot, run)} by {the(one.hidden, run)}, {one.moment} (step {one.step:,})"
    name = f"geometry {label} {one.slot if 'variables' in run.words else one.hidden} {one.moment}"
    return ScatterPanel(name, title, x, y, one.points, one.groups)


def _lens(found: Directions) -> LinePanel:
    (by_site, wrong), label = found.lens(), found.label
    lines = [Line(site_words(site), band, colour(place)) for place, (site, band) in enumerate(by_site.items())]
    lines.append(control("the last layer, wrong context", wrong, style="--"))
    return LinePanel(f"lens {label}", f"{label}: logit lens", STEP, "held-out accuracy", lines, {}, (0, 1))
