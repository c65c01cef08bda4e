"""Sentences about a context, A and B, said of a task that names them itself or that has only one context."""

import re

from ....core.records.words import Words

WITHOUT_CONTEXT = {
    "from the context alone": "of the commonest training label",
    "the context and ": "",
    "the context, ": "",
    " and context": "",
    "(symbol, context) pairs": "symbols",
    "(symbol, context)": "symbol",
    "rarest pair": "rarest symbol",
}


def has_context(words: Words) -> bool:
    """Without a count, a task has a context if a position is called so."""
    return words["contexts"] > 1 if "contexts" in words else "context" in words.get("positions", ["context"])


def slot_names(words: Words) -> list[str]:
    return words.get("slots") or [word.lower() for word in words["positions"]]


def has_constituents(words: Words) -> bool:
    """Whether the task is about a context, A and B: a composite one, or one whose context may be a key."""
    return "keyed" in words or set(slot_names(words)) in ({"context", "a", "b"}, {"a", "b", "="})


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
