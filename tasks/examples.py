"""Examples as a user hands them over. Importing this module does not import torch."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, eq=False)
class Examples:
    """A row for each example, as NumPy arrays, tensors or lists. Rows that differ in length are padded on the right.

    Args:
        tokens: The model's input, as whole numbers from 0.
        targets: What the logits at each position should say, or −100 where nothing is scored. To predict the next
            token, give `tokens[:, 1:]` for `tokens[:, :-1]`. Or one answer for each example, given at its last token.
        latents: Hidden variables by name, with a number for each example. The model never sees them.
        readouts: The scored position that accuracy is about, for each example or for all. By default, the last.

    Example:
        >>> tasks.Examples(tokens=[[3, 4, 9], [5, 9]], targets=[[-100, -100, 7], [-100, 5]], latents={"terms": [2, 1]})
        <2 examples>
    """

    tokens: Any
    targets: Any
    latents: Mapping[str, Any] | None = None
    readouts: Any = None

    def __repr__(self) -> str:
        return f"<{len(self.tokens):,} examples>" if hasattr(self.tokens, "__len__") else "<examples>"
