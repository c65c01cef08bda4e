"""A task's audit in words, for the report and for the command line."""

from collections.abc import Mapping
from typing import Any

FACTS = {
    "train": ("training examples", ""),
    "heldout": ("held-out examples", ""),
    "leaked": ("leaked", "held-out examples that are also in training"),
    "twin_rate": ("twin rate", "share of held-out examples whose hidden values and context are in training"),
    "partner_rate": ("partner rate", "share of held-out examples whose A and B are in training together"),
    "coverage": ("coverage", "share of (symbol, context) pairs that training shows"),
    "mean_support": ("mean support", "training examples per (symbol, context)"),
    "min_support": ("least support", "the same, for the rarest pair"),
    "predictors.majority": ("majority predictor", "held-out accuracy from the context alone"),
    "predictors.a-only": ("A-only predictor", "held-out accuracy from the context and A"),
    "predictors.b-only": ("B-only predictor", "held-out accuracy from the context and B"),
    "same_answer.wrong-context": ("same, wrong context", "share of answers that the other context leaves unchanged"),
    "same_answer.a-only": ("same, B redrawn", "share of answers that a random B leaves unchanged"),
    "same_answer.b-only": ("same, A redrawn", "share of answers that a random A leaves unchanged"),
    "floor": ("floor", "the best of the three predictors"),
    "ceiling": ("ceiling", "the best possible accuracy"),
}


def audit_lines(audit: Mapping[str, Any], prefix: str = "") -> list[tuple[str, str, str]]:
    """A label, a value and a meaning for each fact."""
    lines = []
    for key, value in audit.items():
        if isinstance(value, Mapping):
            lines += audit_lines(value, f"{prefix}{key}.")
            continue
        label, meaning = FACTS.get(prefix + key, (prefix + key, ""))
        lines.append((label, f"{value:.3f}" if isinstance(value, float) else str(value), meaning))
    return lines
