"""Do ancestors become linear directions, and does the prediction follow them?"""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from ....core.phrases import count
from ...page.blocks import (
    BLACK,
    GREEN,
    GREY,
    Block,
    Figure,
    HeatPanel,
    IntervalPanel,
    Paragraph,
    Section,
    Table,
    TreePanel,
    colour,
)
from ..evidence import Evidence, RunEvidence
from ..findings import Finding
from ..races.precedence import Lead
from ..selection import Rows, best_of, beyond, estimate, select
from ..statistics import exceeds
from ..words.numbers import NOTHING, cell, plain, share, signed, with_interval
from ..words.sites import at_site, conditions, layer_of, site_words
from .decoding import convergence

QUESTION = "Do ancestors become linear directions, and does that come before the loss steps down?"
GAIN = 0.05
MOST = 0.5
SWAP_CONTROLS = {"random-direction": "a random direction", "wrong-symbol": "a third symbol's direction"}
METHOD = (
    "A linear probe for each ancestor is fitted at every site and position, and scored on held-out sentences at the "
    "place that does best on validation sentences. Some of an ancestor is linear in the tokens already, so a probe "
    "counts only by what it gains over the best of four controls: one-hot inputs, the untrained model, exact "
    "inference from the tokens outside its subtree, and the labels of a control grammar that deals the same tuples to "
    "other parents. The stricter test leaves one of each symbol's expansions out of the probe's training, and scores "
    "on those alone. The findings are for the visible subtrees next to the last token's own, or else for the root, "
    "and are exploratory."
)


def _place(node: str) -> tuple[int, int]:
    level, place = node.removeprefix("level").split(".")
    return int(level), int(place)


class Scores:
    """One condition's probe accuracies, seed by seed."""

    def __init__(self, evidence: Evidence, runs: Sequence[RunEvidence]) -> None:
        self.everywhere, self._best, self._unseen = (
            select(evidence, runs, "ancestors", f"{kind}_accuracy") for kind in ("probe", "best", "unseen_best")
        )
        self.nodes = sorted(self._best.distinct("variable"), key=_place)
        self.readout = len(runs[0].words["positions"]) - 1

    def of(self, node: str, *, unseen: bool = False) -> dict[str, pd.Series]:
        """The trained model's, and then its controls'."""
        rows = (self._unseen if unseen else self._best).where(variable=node)
        real = rows.where(control="none")
        cases = {"trained": real.final(), "untrained": real.untrained(), "one-hot": rows.where(control="one-hot")}
        cases |= {"outside tokens": rows.where(control="outside")}
        cases |= {} if unseen else {"control grammar": rows.where(control="control-grammar").final()}
        return {name: case.per_seed() for name, case in cases.items()}

    def limit(self, node: str) -> pd.Series:
        return self.everywhere.where(variable=node, control="exact", position=self.readout).per_seed()


def section(evidence: Evidence, leads: Sequence[Lead]) -> Section | None:
    shown, left_out = conditions(evidence, "ancestors")
    if not shown:
        return None
    findings, trees, maps, table, swaps = [], [], [], [], []
    for label, runs in shown.items():
        scores, shifts = Scores(evidence, runs), select(evidence, runs, "ancestors", "posterior_shift")
        raced = dict.fromkeys(str(s.variable) for s in runs[0].signals.values() if s.metric == "best_accuracy")
        nodes = list(raced)[:-1] or list(raced)
        findings += [_decodable(label, scores, node, unseen) for node in nodes for unseen in (False, True)]
        findings += [_follows(label, shifts.where(variable=node), node) for node in shifts.distinct("variable")]
        trees.append(_trees(label, runs[0], scores))
        maps += [_map(label, scores, node) for node in raced]
        swaps += [_swap_panel(label, shifts.where(variable=node), node) for node in shifts.distinct("variable")]
        for node in scores.nodes:
            cases = [*scores.of(node).values(), scores.limit(node), *scores.of(node, unseen=True).values()]
            table.append([label, node, *(plain(case.mean()) if len(case) else NOTHING for case in cases)])
    every = [run for runs in shown.values() for run in runs]
    header = ["condition", "ancestor", "trained", "untrained", "one-hot", "outside", "control grammar", "exact limit"]
    blocks: list[Block] = [
        Paragraph(f"{METHOD}{left_out} {convergence(evidence, every, 'ancestors')}"),
        Figure(
            "How well a linear probe reads each ancestor, at its best place and as a mean over seeds, beside the "
            "same probe on the tokens themselves. The second pair is scored on expansions that the probe never saw.",
            [panel for panels in trees for panel in panels[:4]],
        ),
        *findings,
        Figure(
            "The other controls, and the most that the visible tokens reveal.", [p for each in trees for p in each[4:]]
        ),
        Table(
            "Mean accuracy for every ancestor, at its best place. The last four columns are for unseen expansions.",
            [*header, "unseen: trained", "untrained", "one-hot", "outside"],
            table,
        ),
        Figure(
            "Probe accuracy by site and position, at the stored checkpoints. The last two rows need no model, and use "
            "the tokens up to each position.",
            maps,
        ),
    ]
    if swaps:
        caption = (
            "The swap adds the difference between two symbols' mean activations, from the subtree's first token on. "
            "At 1 the prediction is the exact posterior for the new symbol, and at 0 it is no nearer than before. "
            "At the embedding it only mixes tokens, and is no finding. Controls are drawn at the site where they do "
            "best. Diamonds are means with 95% intervals."
        )
        blocks.append(Figure(caption, swaps))
    return Section("ancestors", "Ancestors", blocks, question=QUESTION, answers=_answers(findings, len(shown) > 1))


def _answers(findings: Sequence[Finding], several: bool) -> list[str]:
    def of(kind: str) -> list[Finding]:
        return [each for each in findings if each.id.startswith(f"ancestors/{kind}/")]

    def told(kind: str, opening: str) -> str:
        parts = [
            f"{each.details['answer']}{f' in {label}' * several}"
            for each in of(kind)
            for label in [each.details["condition"]]
        ]
        return f"{opening} {'; '.join(parts)}." if parts else ""

    verdicts = {each.verdict for each in of("unseen")}
    word = "partly" if "supported" in verdicts else "no" if verdicts == {"refuted"} else "undecided"
    word = "yes" if verdicts == {"supported"} else word
    tested = count(len({each.id.split("/")[2] for each in of("unseen")}), "ancestor")
    opening = f"Linear directions: {word}, for the {tested} under test."
    answers = [
        told("unseen", f"{opening} On expansions that it never saw, a linear probe reads"),
        told("seen", "On familiar expansions it reads"),
        told("swap", "Swapping the direction moves the prediction toward the exact posterior:"),
    ]
    return list(filter(None, answers))


def _decodable(label: str, scores: Scores, node: str, unseen: bool) -> Finding:
    found, level = scores.of(node, unseen=unseen), _place(node)[0]
    gain, (_, *controls) = estimate(beyond(*found.values())), found
    where = "from expansions that the probe never saw" if unseen else "from familiar expansions"
    accuracy, rivals = estimate(found["trained"]), {name: estimate(found[name]) for name in controls}
    strongest = max(rivals, key=lambda name: rivals[name].mean or 0)
    # Where a control is next to the exact limit, no model could pass, and a refutation would mean nothing.
    no_room = scores.limit(node).mean() - (rivals[strongest].mean or 0) < GAIN
    verdict = "void" if no_room else exceeds(gain, GAIN)
    answer = (
        f"level {level} at {with_interval(accuracy, share)}, against {share(rivals[strongest].mean or 0)} for the "
        f"best control{', which leaves no room' * bool(no_room)}"
    )
    summary = f"Its accuracy is {cell(accuracy, share)}, a gain of {with_interval(gain, signed)}. The controls score "
    summary += ", ".join(f"{cell(each, share)} ({name})" for name, each in rivals.items()) + "."
    summary += " That leaves no room below the exact limit, so this test can show nothing." * bool(no_room)
    if not accuracy.seeds:
        answer = f"nothing at level {level}, where no expansion can be left out"
        summary = "No expansion can be left out of the probe's training, as when each symbol has only one."
    claim = f"In {label}, the level-{level} ancestor is decoded {where} over {GAIN} better than any control."
    details: dict[str, Any] = {"answer": answer, "condition": label, "accuracy": accuracy.mean}
    details |= {"controls": {name: each.mean for name, each in rivals.items()}}
    return Finding(
        f"ancestors/{'unseen' if unseen else 'seen'}/{node}/{label}",
        claim,
        verdict,
        gain,
        summary,
        False,
        details,
        True,
    )


def _follows(label: str, shifts: Rows, node: str) -> Finding:
    final, level = shifts.final(), _place(node)[0]
    gains = {
        site: beyond(
            *(final.where(site=site, control=control).per_seed() for control in ("none", *SWAP_CONTROLS)),
            shifts.untrained().where(site=site, control="none").per_seed(),
        )
        for site in final.distinct("site")
        if layer_of(site) >= 0  # at the embedding, the edit only mixes tokens
    }
    site, gain, verdict = best_of(gains, MOST)
    answer = f"not scored at level {level}"
    summary = f"No swap of a level-{level} ancestor moves the exact posterior enough to be scored."
    if site is not None:
        moved, real = (
            final.where(**each).estimate() for each in ({"site": site, "control": "none"}, {"control": "real-swap"})
        )
        answer = f"{cell(moved)} of the way at level {level}, after its best layer"
        summary = (
            f"The swap {at_site(site)} moves it {cell(moved)} of the way, which is {with_interval(gain)} beyond its "
            f"controls. Swapping the tokens themselves moves it {cell(real)}."
        )
    claim = f"In {label}, swapping a level-{level} direction moves the prediction over halfway, beyond its controls."
    details = {"answer": answer, "condition": label, "site": site}
    return Finding(f"ancestors/swap/{node}/{label}", claim, verdict, gain, summary, details=details)


def _trees(label: str, run: RunEvidence, scores: Scores) -> list[TreePanel]:
    seen, unseen = ({node: scores.of(node, unseen=each) for node in scores.nodes} for each in (False, True))
    pictures = {
        "the trained model": [seen[node]["trained"] for node in seen],
        "control: one-hot inputs": [seen[node]["one-hot"] for node in seen],
        "unseen expansions, trained model": [unseen[node]["trained"] for node in seen],
        "unseen expansions, one-hot inputs": [unseen[node]["one-hot"] for node in seen],
        "control: the untrained model": [seen[node]["untrained"] for node in seen],
        "control: another grammar's labels": [seen[node]["control grammar"] for node in seen],
        "control: tokens outside the subtree": [seen[node]["outside tokens"] for node in seen],
        "the exact limit": [scores.limit(node) for node in seen],
    }
    leaves = [word.removeprefix("token ") for word in run.words["positions"]]
    levels = [_place(node)[0] for node in scores.nodes]
    panels = []
    for name, values in pictures.items():
        means = pd.Series([each.mean() for each in values]).groupby(levels).agg(list)
        panels.append(TreePanel(f"tree {label} {name}", f"{label}: {name}", "token", leaves, list(means)))
    return panels


def _map(label: str, scores: Scores, node: str) -> HeatPanel:
    rows = scores.everywhere.where(variable=node)
    sites, positions = rows.distinct("site"), range(scores.readout + 1)
    cases = [{"site": site, "control": "none"} for site in sites] + [{"control": name} for name in ("one-hot", "exact")]
    grids = rows.grid(cases, [{"position": position} for position in positions])
    return HeatPanel(
        *(f"ancestor {label} {node}", f"{label}: ancestor {node}", "token", "probe accuracy"),
        [*map(site_words, sites), "one-hot inputs", "exact limit"],
        [str(position + 1) for position in positions],
        {step: grids[step] for step in sorted(rows.where(control="exact").distinct("step"))},
    )


def _swap_panel(label: str, shifts: Rows, node: str) -> IntervalPanel:
    final, sites = shifts.final(), shifts.distinct("site")

    def strongest(rows: Rows) -> Rows:
        return max((rows.where(site=site) for site in sites), key=Rows.mean)

    rows = [(site_words(site), final.where(site=site, control="none").estimate(), colour(0)) for site in sites]
    for control, words in SWAP_CONTROLS.items():
        rows.append((f"control: {words}", strongest(final.where(control=control)).estimate(), GREY))
    rows.append(("control: the untrained model", strongest(shifts.untrained().where(control="none")).estimate(), BLACK))
    rows.append(("the tokens themselves, swapped", final.where(control="real-swap").estimate(), GREEN))
    title, x_label = f"{label}: swapping {node}", "share of the way to the exact posterior"
    return IntervalPanel(f"swap {title}", title, x_label, rows, {"": 0.0}, (-0.25, 1.05), spacing=0.36)
