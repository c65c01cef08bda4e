"""A task's audit in words, for the report and for the command line."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from ....core.records.audit import Audit
from ....core.records.words import Words
from .own_words import in_own_words, own_name

MOST_NAMED = 3
COLUMNS_HEADER = ("column", "part", "symbols")
SHARE_TOKENS = (
    "hold mostly the same symbols, but each has its own tokens, so a model cannot see that two cells are equal; "
    "if a symbol means the same in each, set task.shared_vocabulary = true"
)
FACTS = {
    "train": ("training examples", ""),
    "fresh": ("fresh batches", "every batch is newly drawn, so the training examples are only a sample for probes"),
    "heldout": ("held-out examples", ""),
    "leaked": ("leaked", "held-out examples that are also in training"),
    "twin_rate": ("twin rate", "share of held-out examples whose hidden values and context are in training"),
    "hidden_values": ("hidden values", "known values behind the symbols; without any, no symbol has a synonym"),
    "partner_rate": ("partner rate", "share of held-out examples whose A and B are in training together"),
    "coverage": ("coverage", "share of (symbol, context) pairs that training shows"),
    "mean_support": ("mean support", "training examples per (symbol, context)"),
    "min_support": ("least support", "the same, for the rarest pair"),
    "predictors.majority": ("majority predictor", "held-out accuracy from the context alone"),
    "predictors.a-only": ("A-only predictor", "held-out accuracy from the context and A"),
    "predictors.b-only": ("B-only predictor", "held-out accuracy from the context and B"),
    "predictors.commonest": (
        "commonest answer",
        "held-out accuracy of the commonest answer at the read-out's position",
    ),
    "predictors.one-token": ("one-token rule", "held-out accuracy of the commonest answer for one position's token"),
    "predictors.one-number": ("one-number rule", "held-out accuracy of the commonest answer for one input's range"),
    "predictors.copy": ("copying rule", "held-out accuracy of repeating one position's token"),
    "read_answer": ("answer read", "which of an example's scored positions the accuracy and the floor are about"),
    "own_tokens": ("same symbols", f"these columns {SHARE_TOKENS}"),
    "same_answer.wrong-context": ("same, wrong context", "share of answers that the other context leaves unchanged"),
    "same_answer.a-only": ("same, B redrawn", "share of answers that a random B leaves unchanged"),
    "same_answer.b-only": ("same, A redrawn", "share of answers that a random A leaves unchanged"),
    "factorises": ("factorises", "if so, the answer only lists one thing per symbol: it is not composition"),
    "chance": ("chance", "held-out accuracy of a blind guess: any label, or the commonest in training"),
    "floor": ("floor", "the accuracy of the best shortcut, or of chance"),
    "ceiling": ("ceiling", "the best possible accuracy"),
    "unseen": ("unseen", "held-out examples with a symbol or a label that training lacks"),
    "repeated": ("repeated rows", "rows that repeat an earlier one, and count once"),
    "distinct": ("distinct inputs", "training examples that look different"),
    "distinct_heldout": ("distinct held-out", "held-out examples that look different"),
    "best_loss": ("best loss", "of exact inference on the held-out examples, in nats"),
    "beta": ("β", "covariance with the last token falls as distance to the power −β"),
    "first_lag": ("first lag", "of the window that β is fitted on"),
    "last_lag": ("last lag", "of the same"),
    "above_floor": ("above floor", "that window's least covariance, over the sampling floor; near 1, β is noise"),
    "characters": ("characters", "in the file"),
    "alphabet": ("alphabet", "distinct characters"),
    "identical_operations": ("identical operations", "one function under several names: none is new beside another"),
}
BY_OPERATION = {
    "unchanged_rule": ("unchanged rule, {}", "exact accuracy in domain 1 of domain 0's law"),
    "order_blind": ("order-blind rule, {}", "of the best rule that sees the numbers, but not their order"),
    "repeated_token": ("repeated token, {}", "of the best rule that sees only whether a number repeats"),
}


def audit_lines(audit: Audit, words: Words) -> list[tuple[str, str, str]]:
    """A label, a value and a meaning for each fact, in the task's own words."""
    lines = []
    for label, value, meaning in _lines(audit):
        meaning = words.get("floor", meaning) if label == "floor" else meaning
        found = re.fullmatch(r"predictors\.(.+)-only", label)
        if found and (name := own_name(found[1], words)):
            given = in_own_words("held-out accuracy from the context and ", words)
            lines.append((f"{name}-only predictor", value, given + name))
        else:
            lines.append((in_own_words(label, words), value, in_own_words(meaning, words)))
    return lines


def _lines(audit: Mapping[str, Any], prefix: str = "") -> list[tuple[str, str, str]]:
    lines = []
    for key, value in audit.items():
        if isinstance(value, Mapping):
            lines += _lines(value, f"{prefix}{key}.")
            continue
        # Without hidden values, a twin is only a leak again.
        no_twins = key in ("twin_rate", "hidden_values") and audit.get("hidden_values") == 0
        if key == "identical_operations":
            value = "; ".join(map(" = ".join, value)) or "none"
        if key == "own_tokens":
            value = ", ".join([*value[:MOST_NAMED], *["…"] * (len(value) > MOST_NAMED)])
        if isinstance(value, list) or value is None or no_twins:
            continue
        label, meaning = FACTS.get(prefix + key, (prefix + key, ""))
        if prefix[:-1] in BY_OPERATION:
            label, meaning = (text.format(key) for text in BY_OPERATION[prefix[:-1]])
        value = ("no", "yes")[value] if isinstance(value, bool) else value
        lines.append((label, f"{value:.3f}" if isinstance(value, float) else str(value), meaning))
    return lines


def audit_tables(audit: Audit) -> list[str]:
    """The facts that are lists of records, as plain text."""

    def cells(values: Iterable[Any]) -> str:
        texts = (f"{value:.4g}" if isinstance(value, float) else "–" if value is None else value for value in values)
        return "".join(f"{text:>12}" for text in texts)

    tables = {key: records for key, records in audit.items() if isinstance(records, list) and key not in FACTS}
    return [
        "\n".join(["", key, cells(records[0]), *(cells(record.values()) for record in records)])
        for key, records in tables.items()
    ]
