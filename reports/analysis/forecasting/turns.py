"""Forecasts for single examples: of those that are wrong at one step, which are right at twice that step?"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from ....core.records.measures import gap_examples
from .. import Evidence, RunEvidence
from ..statistics import auroc
from .landmarks import seed_folds, settings_of

LOGIT_MARGIN, OUTPUTS = "behaviour/logit_margin", "behaviour/outputs"
EARLIEST = 0.05  # of training
LATER = 2  # times the step
FEWEST_EXAMPLES = 10  # that turn right, and that stay wrong
MOST_MOMENTS = 8  # of one run
TREES = {"max_depth": 3, "max_iter": 40, "learning_rate": 0.2, "early_stopping": False, "random_state": 0}
MOST_FITTED = 20_000  # examples


class Moment(NamedTuple):
    """One checkpoint of one run, with the held-out examples that are wrong there."""

    run: RunEvidence
    step: int
    wrong: np.ndarray
    turns: np.ndarray
    """For each of those, whether it is right later."""
    margins: np.ndarray


def moments(run: RunEvidence, steps: Sequence[int], examples: slice = slice(None)) -> Iterator[Moment]:
    """Those of these steps that have enough examples of both fates."""
    margins, measured = run.arrays[LOGIT_MARGIN][:, examples], run.arrays.steps(LOGIT_MARGIN)
    for step in (step for step in steps if EARLIEST * measured[-1] <= step <= measured[-1] / LATER):
        now, later = margins[np.searchsorted(measured, [step, LATER * step])]
        turns = later[now <= 0] > 0
        if min(turns.sum(), (~turns).sum()) >= FEWEST_EXAMPLES:
            yield Moment(run, step, now <= 0, turns, now[now <= 0])


class TurnForecaster:
    """Gradient-boosted trees that know an example's outputs, and may know one signal too."""

    def __init__(self, evidence: Evidence, steps: dict[RunEvidence, list[int]]) -> None:
        self.moments: list[Moment] = []
        rows = []
        for (run, own), setting in zip(steps.items(), settings_of(list(steps)), strict=True):
            outputs, measured = run.arrays[OUTPUTS], run.arrays.steps(OUTPUTS)
            found = list(moments(run, [step for step in own if step in measured], gap_examples(run.audit["heldout"])))
            for place in np.unique(np.linspace(0, len(found) - 1, min(len(found), MOST_MOMENTS)).round()).astype(int):
                self.moments.append(each := found[place])
                known = outputs[measured.index(each.step)][each.wrong].astype(np.float32)
                shared = np.tile([each.step, np.interp(each.step, *evidence.accuracy(run)), *setting], (len(known), 1))
                rows.append(pd.DataFrame(np.column_stack([shared, known]), dtype=np.float32))
        # A task with fewer classes has fewer gaps, and the trees take the rest as missing.
        self._outputs = pd.concat(rows).to_numpy() if rows else np.zeros((0, 0))

    def values_of(self, name: str) -> np.ndarray:
        """A signal on the same examples, by its rank, so that no rescaling of it changes a forecast."""
        values = []
        for run, own in groupby(self.moments, key=attrgetter("run")):
            array = str(run.signals[name].array)
            stored, steps = run.arrays[array][:, gap_examples(run.audit["heldout"])], run.arrays.steps(array)
            values += [stored[steps.index(each.step)][each.wrong] for each in own]
        return rankdata(np.concatenate(values), nan_policy="omit")

    @cached_property
    def from_outputs(self) -> np.ndarray:
        return self.aurocs()

    def aurocs(self, *signals: np.ndarray) -> np.ndarray:
        """At each moment, of a forecaster that was fitted on the other seeds."""
        from sklearn.ensemble import HistGradientBoostingClassifier
        from threadpoolctl import threadpool_limits

        features, sizes = np.column_stack([self._outputs, *signals]), [len(each.turns) for each in self.moments]
        turns, scores = np.concatenate([each.turns for each in self.moments]), np.empty(len(features))
        order = np.random.default_rng(0).permutation(len(features))
        with threadpool_limits(1):  # on busy cores, several threads are far slower than one
            for test in seed_folds(np.repeat([each.run.seed for each in self.moments], sizes)):
                fitted = order[~test[order]][:MOST_FITTED]
                usable = ~np.isnan(features[fitted]).all(0)
                trees = HistGradientBoostingClassifier(**TREES)
                trees.fit(features[fitted][:, usable], turns[fitted])
                scores[test] = trees.decision_function(features[test][:, usable])
        by_moment = zip(np.split(scores, np.cumsum(sizes)[:-1]), self.moments, strict=True)
        return np.array([auroc(own, each.turns) for own, each in by_moment])
