"""The audit of a user's sequences or numbers: what simple rules score, fitted on training examples and held out."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ...core.records.audit import MOST_ANSWERS, AnswerFloor, Audit
from ...core.seeding import rng_for
from ..task import IGNORED, Split

FLOOR = "the held-out accuracy of the best simple rule that was fitted on training examples, or of chance"
CHOSEN_ON = 4096  # training examples, on which a rule's position is chosen
BINS = 16  # that a number is put into, to be looked up as a token is


@dataclass(frozen=True)
class Questions:
    """For some rows of `tokens`, an answer and the position at which it is due. Later tokens are unseen."""

    tokens: np.ndarray
    rows: np.ndarray
    due: np.ndarray
    answers: np.ndarray

    def __getitem__(self, kept: np.ndarray) -> "Questions":
        return Questions(self.tokens, self.rows[kept], self.due[kept], self.answers[kept])

    def token(self, place: int) -> np.ndarray:
        """Counted from the start, or if negative from the last that is seen. It is −1 where there is none."""
        at = self.due + 1 + place if place < 0 else np.full_like(self.due, place)
        return np.where((at >= 0) & (at <= self.due), self.tokens[self.rows, at.clip(0, self.due)], -1)


def _looked_up(keys: np.ndarray, answers: np.ndarray, asked: np.ndarray) -> np.ndarray:
    """The commonest answer beside each asked key. The commonest of all breaks ties, and answers for a new key."""
    overall = np.bincount(answers)
    cells, counts = np.unique((keys + 1) * len(overall) + answers, return_counts=True)
    known, given = np.divmod(cells, len(overall))
    order = np.lexsort((overall[given], counts, known))
    best = order[np.append(np.diff(known[order]) > 0, True)]
    table = np.full(max(keys.max(), asked.max()) + 2, overall.argmax())
    table[known[best]] = given[best]
    return table[asked + 1]


def _lookup(train: Questions, asked: Questions, place: int) -> float:
    return float(np.mean(_looked_up(train.token(place), train.answers, asked.token(place)) == asked.answers))


def _copying(asked: Questions, place: int) -> float:
    return float(np.mean(asked.token(place) == asked.answers))


def _rules(train: Questions, heldout: Questions, of_numbers: bool) -> dict[str, float]:
    """A rule's position is chosen within training: the best of many on the held-out examples would be lucky."""
    order = rng_for(0, "shortcuts").permutation(len(train.rows))[:CHOSEN_ON]
    sample, fitted, tried = train[order], train[order[::2]], train[order[len(order) > 1 :: 2]]
    seen = int(sample.due.max()) + 1
    places = range(0 if sample.due.min() == seen - 1 else -seen, seen)
    rules = {"commonest": float(np.mean(_looked_up(train.due, train.answers, heldout.due) == heldout.answers))}
    looked_up = _lookup(train, heldout, max(places, key=lambda place: _lookup(fitted, tried, place)))
    if of_numbers:
        return rules | {"one-number": looked_up}
    copied = _copying(heldout, max(places, key=lambda place: _copying(sample, place)))
    return rules | {"one-token": looked_up, "copy": copied}


def _chance(train: Questions, heldout: Questions) -> float:
    """A blind guess: any of the answers that occur, or the commonest in training."""
    commonest = float(np.mean(heldout.answers == np.bincount(train.answers).argmax()))
    return max(1 / len(np.union1d(train.answers, heldout.answers)), commonest)


def _at_readout(split: Split, tokens: np.ndarray) -> Questions:
    due = np.full(len(split), tokens.shape[1] - 1) if split.readouts is None else split.readouts.numpy()
    return Questions(tokens, np.arange(len(split)), due, split.labels.numpy())


def _in_turn(split: Split) -> Iterator[Questions]:
    """Every example's first answer, then every second one, and so on."""
    assert split.targets is not None
    targets = split.targets.numpy()
    (rows, due), nth = np.nonzero(targets != IGNORED), (targets != IGNORED).cumsum(1)[targets != IGNORED]
    every = Questions(split.tokens.numpy(), rows, due, targets[rows, due])
    return (every[nth == number] for number in range(1, min(nth.max(), MOST_ANSWERS) + 1))


def _answer_floors(train: Split, heldout: Split) -> list[AnswerFloor]:
    floors, trained = [], _in_turn(train)
    for number, asked in enumerate(_in_turn(heldout), 1):
        fitted = next(trained, None)
        chance = _chance(fitted, asked) if fitted else 1 / len(np.unique(asked.answers))
        floor = max(chance, *_rules(fitted, asked, False).values()) if fitted else chance
        floors.append(AnswerFloor(answer=number, heldout=len(asked.rows), floor=floor, chance=chance))
    return floors


def _binned(train: np.ndarray, heldout: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each number's place among the training quantiles of its feature."""
    sample = train[rng_for(0, "shortcuts").permutation(len(train))[:CHOSEN_ON]]
    edges = np.quantile(sample, np.arange(1, BINS) / BINS, axis=0, method="lower")
    first, second = (sum((each > edge for edge in edges), np.zeros(each.shape, np.int8)) for each in (train, heldout))
    return first, second


def best_possible(questions: np.ndarray, labels: np.ndarray) -> float:
    """The accuracy of the commonest label of each question, which is below 1 where equal questions disagree."""
    ids = np.unique(questions, return_inverse=True)[1]
    return float(np.mean(_looked_up(ids, labels, ids) == labels))


def with_floors(counts: Audit, train: Split, heldout: Split) -> Audit:
    """The audit with every rule's accuracy, chance, the highest of them as its floor, and each answer's floor."""
    of_numbers, inputs = train.tokens.is_floating_point(), (train.tokens.numpy(), heldout.tokens.numpy())
    fitted, asked = map(_at_readout, (train, heldout), _binned(*inputs) if of_numbers else inputs)
    rules, chance = _rules(fitted, asked, of_numbers), _chance(fitted, asked)
    audit = counts | {"predictors": rules, "chance": chance, "floor": max(chance, *rules.values())}
    if heldout.targets is None or len(answers := _answer_floors(train, heldout)) < 2:
        return audit
    read = np.unique((heldout.targets.numpy() != IGNORED).cumsum(1)[asked.rows, asked.due]).tolist()
    if len(read) == 1:
        audit["read_answer"] = read[0]
    return audit | {"answers": answers}
