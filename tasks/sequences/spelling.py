"""A few examples in the task's own tokens, so that a reader sees what the model was asked."""

from collections.abc import Sequence

import torch

from ...core.records.words import SpeltExample
from ..task import IGNORED, Split

EXAMPLES = 3
LONGEST = 32  # tokens or numbers in one cell


def _joined(items: Sequence[str]) -> str:
    return " ".join(items if len(items) <= LONGEST else [*items[: LONGEST // 2], "…", *items[-LONGEST // 2 :]])


def _predicts_next_token(split: Split) -> bool:
    """Only then is answer k known to be token k. A row's last answer has no token after it to compare with."""
    if split.targets is None:
        return False
    scored = split.targets != IGNORED
    followed = (scored & (scored.cumsum(1) < scored.sum(1, keepdim=True)))[:, :-1]
    return bool(followed.any()) and torch.equal(split.targets[:, :-1][followed], split.tokens[:, 1:][followed])


def spelt(split: Split, names: list[str] | None = None) -> list[SpeltExample]:
    """The first examples of a split. Tokens without `names` are shown as their numbers."""

    def name(value: float, known: Sequence[str]) -> str:
        if isinstance(value, float):
            return f"{value:.3g}"
        return known[value].replace(" ", "␣") if value < len(known) else str(value)

    answer_names, examples = names if names and _predicts_next_token(split) else (), []
    for row in range(min(EXAMPLES, len(split))):
        inputs, label = [name(each, names or ()) for each in split.tokens[row].tolist()], int(split.labels[row])
        targets = [IGNORED] * (len(inputs) - 1) + [label] if split.targets is None else split.targets[row].tolist()
        answers = {at: name(each, answer_names) for at, each in enumerate(targets) if each != IGNORED}
        read = max(answers) if split.readouts is None else int(split.readouts[row])
        question, later = _joined(inputs[: read + 1]), _joined(inputs[read + 1 : max(answers) + 1])
        every = _joined([*answers.values()])
        examples.append(SpeltExample(question=question, answer=answers[read], later=later, answers=every))
    return examples
