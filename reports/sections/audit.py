"""What the split itself gives away."""

from collections.abc import Sequence

from ..audit_words import audit_lines
from ..blocks import Block, Paragraph, Section, Table
from ..evidence import Evidence, RunEvidence, describe
from ..findings import Finding
from ..precedence import Lead
from ..statistics import over_seeds
from ..wording import count, percent


def _mean_rate(runs: Sequence[RunEvidence], key: str) -> float:
    return over_seeds((run.seed, run.audit[key]) for run in runs).mean or 0.0


def _holdout_findings(evidence: Evidence) -> list[Block]:
    """These are counts, not samples, so one case refutes a claim and no interval is needed."""
    runs, densest = evidence.main, evidence.densest
    leaked = sum(run.audit["leaked"] for run in runs)
    blocks: list[Block] = [
        Finding(
            "holdout/exact",
            "No held-out example is in training.",
            "refuted" if leaked else "supported",
            over_seeds((run.seed, run.audit["leaked"]) for run in runs),
            f"{count(leaked, 'example')} leaked, over {count(len(runs), 'run')}.",
        )
    ]
    if all({"twin_rate", "partner_rate"} <= set(run.audit) for run in runs):
        twins = any(run.audit["twin_rate"] for run in runs)
        summary = "No held-out example has a twin, so success cannot come from synonyms alone."
        if twins:
            summary = (
                f"With the most data, {100 * _mean_rate(densest, 'twin_rate'):.1f}% of held-out examples have a "
                "twin in training: other tokens with the same hidden values and context. Success on those shows "
                "that the model found synonyms, and not that it found the law."
            )
        rate = over_seeds((run.seed, run.audit["twin_rate"]) for run in densest)
        claim = "No held-out example has a twin in training."
        partners = (
            f"With the most data, {percent(_mean_rate(densest, 'partner_rate'))} of held-out examples have their "
            "pair of A and B in training under the other context. An intervention on the context must therefore "
            "be scored on reaching the held-out answer from that trained partner."
        )
        blocks += [Finding("holdout/twins", claim, "refuted" if twins else "supported", rate, summary)]
        blocks += [Paragraph(partners)]
    return blocks


def section(evidence: Evidence, leads: Sequence[Lead]) -> Section | None:
    if not evidence.main:
        return None
    seed = min(run.seed for run in evidence.main)
    columns, descriptions = {}, {}
    for run in evidence.main:
        descriptions[f"In {run.task['name']}, {run.words['description']}."] = None
        if run.seed == seed:
            label = describe({key: value for key, value in run.point.items() if key.startswith("task.")})
            columns[label or run.task["name"]] = audit_lines(run.audit)
    meanings = {label: meaning for lines in columns.values() for label, _, meaning in lines}
    rows = []
    for name, lines in columns.items():
        values = {label: value for label, value, _ in lines}
        rows.append([name, *(values.get(label, "") for label in meanings)])
    legend = "; ".join(f"{label}: {meaning}" for label, meaning in meanings.items() if meaning)
    table = Table(f"The audit of seed {seed}, from the data alone. Columns are {legend}.", ["task", *meanings], rows)
    return Section("audit", "Audit", [Paragraph(" ".join(descriptions)), *_holdout_findings(evidence), table])
