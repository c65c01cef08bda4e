"""Sentences about a context, A and B, said of a task that names them itself or that has only one context."""

import re
from collections.abc import Mapping
from typing import Any

from .audit_words import audit_lines

Words = Mapping[str, Any]
"""A task's words. `variables` maps a latent to its own name, and `contexts` counts the contexts."""

WITHOUT_CONTEXT = {
    "from the context alone": "of the commonest training label",
    "the context and ": "",
    "the context, ": "",
    " and context": "",
    "(symbol, context) pairs": "symbols",
    "(symbol, context)": "symbol",
    "rarest pair": "rarest symbol",
}
COLUMNS_HEADER = ("column", "part", "symbols")


def has_context(words: Words) -> bool:
    """Without a count, a task has a context if a position is called so."""
    return words["contexts"] > 1 if "contexts" in words else "context" in words.get("positions", ["context"])


def context_is_token(words: Words) -> bool:
    """A context that is a key has no position."""
    return has_context(words) and not words.get("keyed")


def own_name(name: str, words: Words) -> str | None:
    """In quotes, since a column may be called anything."""
    own = words.get("variables", {}).get(name)
    return None if own is None else f"“{own}”"


def in_own_words(text: str, words: Words) -> str:
    """For a fixed sentence, in which A is never the article."""
    if not has_context(words):
        for phrase, without in WITHOUT_CONTEXT.items():
            text = text.replace(phrase, without)
    elif words.get("contexts", 2) > 2:
        text = text.replace("the other context", "another context")
    return re.sub(r"\b[AB]\b", lambda letter: own_name(letter[0].lower(), words) or letter[0], text)


def own_audit_lines(audit: Mapping[str, Any], words: Words) -> list[tuple[str, str, str]]:
    """As `audit_lines`, with a line for the predictor of each input that the task names."""
    lines = []
    for label, value, meaning in audit_lines(audit):
        meaning = words.get("floor", meaning) if label == "floor" else meaning
        found = re.fullmatch(r"predictors\.(.+)-only", label)
        if found and (name := own_name(found[1], words)):
            given = in_own_words("held-out accuracy from the context and ", words)
            lines.append((f"{name}-only predictor", value, given + name))
        else:
            lines.append((in_own_words(label, words), value, in_own_words(meaning, words)))
    return lines
