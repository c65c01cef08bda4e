"""Tokens and classes by the task's own names for them, or else by number."""

from collections.abc import Iterable

from ..evidence import RunEvidence


def token_names(run: RunEvidence, tokens: Iterable[int]) -> list[str]:
    names = run.words.get("tokens")
    return [names[token] if names else str(token) for token in tokens]


def class_name(run: RunEvidence, label: int, is_token: bool) -> str:
    if is_token:
        return token_names(run, [label])[0]
    return run.words["classes"][label] if "classes" in run.words else f"class {label}"
