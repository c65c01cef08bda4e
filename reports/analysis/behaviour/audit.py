"""What the split itself gives away."""

from collections.abc import Sequence

from ....core.phrases import count, listed
from ...page.blocks import Block, Paragraph, Section, Table
from ..evidence import Evidence, RunEvidence, describe, key_word
from ..findings import Finding
from ..races.precedence import Lead
from ..statistics import over_seeds
from ..words.numbers import percent
from ..words.own_words import COLUMNS_HEADER, in_own_words, own_audit_lines
from ..words.sites import hides_values
from .controls import audit_mean


def _composition(runs: Sequence[RunEvidence]) -> Finding:
    factorised = dict.fromkeys(run.task["name"] for run in runs if run.audit["factorises"])
    summary = "In the data, what one symbol says about the answer depends on the others."
    if factorised:
        summary = (
            f"The data of {listed(factorised)} factorise: in each context, the answer only lists one thing about each "
            "symbol. A model can learn each on its own, so held-out success here is not composition."
        )
    share = over_seeds((run.seed, run.audit["factorises"]) for run in runs)
    verdict = "refuted" if factorised else "supported"
    return Finding("audit/composition", "The task needs its constituents composed.", verdict, share, summary)


def split_findings(evidence: Evidence) -> list[Block]:
    """These are counts, not samples, so one case refutes a claim and no interval is needed."""
    runs, densest = evidence.main, evidence.densest
    leaked = sum(run.audit["leaked"] for run in runs)
    notes = dict.fromkeys(run.words.get("leaks") for run in runs)
    if leaked and (clean := sum(not run.audit["leaked"] for run in runs)):
        notes[f"No example leaked in {clean:,} of the runs."] = None
    blocks: list[Block] = [
        Finding(
            "holdout/exact",
            "No held-out example is in training.",
            "refuted" if leaked else "supported",
            over_seeds((run.seed, run.audit["leaked"]) for run in runs),
            " ".join([f"{count(leaked, 'example')} leaked, over {count(len(runs), 'run')}.", *filter(None, notes)]),
        )
    ]
    words = densest[0].words
    if all(map(hides_values, runs)):
        twins = any(run.audit["twin_rate"] for run in runs)
        summary = "No held-out example has a twin, so success cannot come from synonyms alone."
        if twins:
            summary = (
                f"With the most data, {100 * audit_mean(densest, 'twin_rate'):.1f}% of held-out examples have a "
                "twin in training: other tokens with the same hidden values and context. Synonyms are enough "
                "to answer those, so no success on them can show that a model found the law."
            )
        rate = over_seeds((run.seed, run.audit["twin_rate"]) for run in densest)
        claim = "No held-out example has a twin in training."
        summary = in_own_words(summary, words)
        blocks.append(Finding("holdout/twins", claim, "refuted" if twins else "supported", rate, summary))
    if all("factorises" in run.audit for run in runs):
        blocks.append(_composition(densest))
    if all("partner_rate" in run.audit for run in runs) and audit_mean(densest, "partner_rate"):
        partners = (
            f"With the most data, {percent(audit_mean(densest, 'partner_rate'))} of held-out examples have their "
            "pair of A and B in training under the other context. An intervention on the context must therefore "
            "be scored on reaching the held-out answer from that trained partner."
        )
        blocks.append(Paragraph(in_own_words(partners, words)))
    if unseen := max(run.audit.get("unseen", 0) for run in densest):
        lacking = (
            f"With the most data, training lacks a symbol or the label of up to {count(unseen, 'held-out example')}. "
            "These are scored like the others, so a model may fall short of the ceiling."
        )
        blocks.append(Paragraph(lacking))
    return blocks


def laws(evidence: Evidence) -> str:
    return " ".join(dict.fromkeys(f"In {run.task['name']}, {run.words['description']}." for run in evidence.main))


def section(evidence: Evidence, leads: Sequence[Lead]) -> Section | None:
    if not evidence.main:
        return None
    blocks = [Paragraph(laws(evidence)), *_columns(evidence), *split_findings(evidence), _table(evidence)]
    return Section("audit", "Audit", blocks)


def _columns(evidence: Evidence) -> list[Block]:
    """How a file was read, for each different reading."""
    readings = {repr(run.words["columns"]): run for run in reversed(evidence.main) if "columns" in run.words}
    tables: list[Block] = []
    for run in reversed(readings.values()):
        which = f" ({describe(run.point)})" * (len(readings) > 1)
        tables.append(Table(f"The file's columns, as they were read{which}.", COLUMNS_HEADER, run.words["columns"]))
    return tables


def _table(evidence: Evidence) -> Table:
    seed = min(run.seed for run in evidence.main)
    runs = [run for run in evidence.main if run.seed == seed]
    caption = f"The audit of seed {seed}, from the data alone."
    if amount := evidence.amount:
        amounts = [run.point[amount] for run in runs]
        extremes = min(amounts), max(amounts)
        runs = [run for run in runs if run.point[amount] in extremes]
        caption = f"The audit of seed {seed} at the lowest and highest {key_word(amount)}, from the data alone."
    columns: dict[str, dict[str, str]] = {}
    meanings: dict[str, str] = {}
    for run in runs:
        label = describe({key: value for key, value in run.point.items() if key.startswith("task.")})
        lines = own_audit_lines(run.audit, run.words)
        columns[label or run.task["name"]] = {fact: value for fact, value, _ in lines}
        meanings |= {fact: meaning for fact, _, meaning in lines}
    rows = [[fact, *(each.get(fact, "") for each in columns.values()), meaning] for fact, meaning in meanings.items()]
    return Table(caption, ["fact", *columns, "meaning"], rows)
