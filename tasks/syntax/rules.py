"""The operations of `syntax`, and exactly what a rule scores there without being the law.

A sentence's three numbers are x, y and z, in the order in which they stand.
"""

from functools import cache

import numpy as np

NUMBERS = 50
_A, _B = np.indices((NUMBERS, NUMBERS))
OPERATIONS = {
    "ADD": (_A + _B) % NUMBERS,
    "SUB": abs(_A - _B),
    "MAX": np.maximum(_A, _B),
    "MIN": np.minimum(_A, _B),
    "SPREAD": np.maximum(_A, _B) - np.minimum(_A, _B),
    "MEAN": (_A + _B) // 2,
}
"""Each one's result, by a and b."""
PLACES = np.array([[0, 1, 2], [1, 2, 0]])
"""By domain: where a, b and the proposed result stand among the three numbers."""


def identical_operations() -> list[list[str]]:
    """The groups of operations that are one function."""
    groups = {tuple(name for name in OPERATIONS if (OPERATIONS[name] == table).all()) for table in OPERATIONS.values()}
    return [list(names) for names in sorted(groups) if len(names) > 1]


@cache
def truth(operation: str, domain: int) -> np.ndarray:
    """Whether each (x, y, z) is right."""
    a, b, result = np.indices((NUMBERS,) * 3)[PLACES[domain]]
    return np.asarray(OPERATIONS[operation][a, b] == result)


@cache
def shortcuts(operation: str, domain: int) -> dict[str, float]:
    """Accuracies over all sentences, half of whose weight is on the right ones.

    `unchanged-rule` is domain 0's law, whatever the order. Each other is the best rule that sees only so much:
    one of the numbers (`floor`), whether a number is repeated, the numbers without their order, or how they compare.
    The last is left out for MAX and MIN, whose law it is.
    """
    right = truth(operation, domain).ravel()
    weights = np.where(right, 1 / right.sum(), 1 / (~right).sum()) / 2
    numbers = np.indices((NUMBERS,) * 3).reshape(3, -1)
    low, middle, high = np.sort(numbers, axis=0)

    def best_given(seen: np.ndarray) -> float:
        return float(np.maximum(np.bincount(seen, weights * right), np.bincount(seen, weights * ~right)).sum())

    found = {
        "floor": max(map(best_given, numbers)),
        "repeated-token": best_given(((low == middle) | (middle == high)).astype(int)),
        "order-blind": best_given((low * NUMBERS + middle) * NUMBERS + high),
    }
    x, y, z = numbers
    if (compared := best_given(13 + 9 * np.sign(x - y) + 3 * np.sign(x - z) + np.sign(y - z))) < 1 - 1e-9:
        found["comparisons"] = compared
    if domain:
        found["unchanged-rule"] = float(weights[truth(operation, 0).ravel() == right].sum())
    return {rule: round(accuracy, 9) for rule, accuracy in found.items()}
