"""The bridge to language models: a pretrained body beside the same architecture with random weights."""

from collections.abc import Callable

import numpy as np

from ....core.phrases import count
from .. import Analysis, Condition, Estimate, Evidence, Finding, RunEvidence
from ..conditions import MOST_FEATURED, main_runs
from ..races.flips import accuracy_flip
from ..statistics import bonferroni, over_seeds
from ..verdicts import exceeds, hardest_first
from ..words.numbers import Cell, TableRow, plain, share, signed, with_interval

KEY, PRETRAINED = "model.weights", "pretrained"
BODIES = {PRETRAINED: "pretrained", "random": "random", "library-init": "random at the library's scale"}


def _has_pair(condition: Condition) -> bool:
    """Whether a seed finished with the pretrained body and with another."""
    by_seed = (each.by_key(KEY) for each in condition.group(lambda run: run.seed).values())
    return any(PRETRAINED in bodies and len(bodies) > 1 for bodies in by_seed)


class Bridge(Analysis):
    @classmethod
    def conditions(cls, evidence: Evidence) -> list[Condition]:
        swept = main_runs(evidence).keep(lambda run: run.model.get("name") == PRETRAINED and KEY in run.point)
        found = list(filter(_has_pair, swept.titled(without=KEY)))
        for each in found[MOST_FEATURED:]:
            each.featured = False
        return found

    def __post_init__(self) -> None:
        self.bodies = {name: runs for name in BODIES if (runs := self.by_key(KEY).get(name))}
        self.gains = self._gains(self._mean_accuracy)
        self.add(self._finding())
        self.tables["bodies"] = [self._row(*item) for item in self.bodies.items()]

    def _mean_accuracy(self, run: RunEvidence) -> float:
        """Over steps, and not over checkpoints, which crowd the start."""
        steps, values = self.evidence.accuracy(run)
        return float(np.trapezoid(values, steps) / (steps[-1] - steps[0]))

    def _gains(self, score: Callable[[RunEvidence], float]) -> dict[str, Estimate]:
        """Pretrained minus each rival, seed by seed. Any rival can refute the claim, so they share a correction."""
        own, level = {run.seed: score(run) for run in self.bodies[PRETRAINED].runs}, bonferroni(len(self.bodies) - 1)
        return {
            name: over_seeds(((run.seed, own[run.seed] - score(run)) for run in each.runs if run.seed in own), level)
            for name, each in self.bodies.items()
            if name != PRETRAINED
        }

    def _finding(self) -> Finding:
        gains, finals, rivals = self.gains, self._gains(self.evidence.final), hardest_first(self.gains)
        summary = " ".join(
            f"Pretrained minus {BODIES[name]} is {with_interval(gains[name], signed, ' in mean accuracy')}, "
            f"and {Cell(finals[name], signed)} in final accuracy."
            for name in rivals
        )
        by_rival = {
            name: {"verdict": exceeds(gains[name]), "gain": gains[name].mean, "interval": gains[name].interval}
            | {"final_gain": finals[name].mean, "final_interval": finals[name].interval}
            for name in rivals
        }
        claim, decisive = f"In {self.label}, pretrained weights help beyond the architecture.", gains[rivals[0]]
        details = {"rival": rivals[0], "rivals": by_rival}
        return Finding(f"bridge/{self.label}", claim, exceeds(decisive), decisive, summary, details, headline=True)

    def _row(self, body: str, runs: Condition) -> TableRow:
        flips = runs.per_run(lambda run: accuracy_flip(self.evidence, run))
        flipped = Cell(flips, lambda step: plain(max(step, 0), 0))
        partly = f"{flipped}, in {flips.seeds} of {count(len(runs.runs), 'seed')}" if flips.seeds else "never"
        return {
            "condition": self.label,
            "body": BODIES[body],
            "mean accuracy": Cell(runs.per_run(self._mean_accuracy), share),
            "final accuracy": Cell(runs.final(), share),
            "flip step": partly if flips.seeds < len(runs.runs) else flipped,
        }
