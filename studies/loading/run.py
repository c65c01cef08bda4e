"""One finished run in a results folder: its models, its arrays and its examples."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ...core.errors import InputError, suggest
from ...core.records.audit import Audit
from ...probes import ALWAYS_MEASURED
from .display import run_html
from .stored import StoredRun, StoredStudy

if TYPE_CHECKING:
    from ...models.architecture import Architecture
    from ...tasks.task import Split, Task


def _described(split: Split) -> pd.DataFrame:
    columns = {**split.latents, "label": split.labels}
    return pd.DataFrame({name: column.numpy() for name, column in columns.items()})


def _one_of(step: int | None, steps: list[int], kind: str) -> int:
    if step is not None and step not in steps:
        raise InputError(f"step: {step!r} was not {kind}; choose from {', '.join(map(str, steps))}")
    return steps[-1] if step is None else step


class Run:
    """`steps` are the stored checkpoints, and `point` the run's values of the swept keys."""

    def __init__(self, study: StoredStudy, run: StoredRun) -> None:
        self._study, self._run = study, run
        self.id, self.seed, self.regime, self.point = run.spec.id, run.spec.seed, run.spec.regime, run.point
        self.steps, self.probes, self.arrays = run.record["stored_steps"], list(run.probes), run.arrays

    def __repr__(self) -> str:
        return f"Run({self.id}, seed={self.seed}, regime={self.regime!r}, point={self.point})"

    def _repr_html_(self) -> str:
        return run_html(self._run)

    @cached_property
    def _architecture(self) -> Architecture:
        return self._study.buildable(self._run.spec).architecture()

    @cached_property
    def task(self) -> Task:
        """The task as this run was trained on it: under `random-labels`, with its labels shuffled."""
        return self._study.buildable(self._run.spec, task_only=True).trained_task()

    @property
    def audit(self) -> Audit:
        return self._run.files.json(self._run.folder.audit_file)

    def model(self, step: int | None = None) -> Any:
        """An ordinary TransformerLens model on the CPU.

        Args:
            step: One of `steps`; by default the last.

        Example:
            >>> run.model(step=0).run_with_cache(run.task.heldout.tokens)  # doctest: +SKIP
        """
        return self._architecture.build(self._run.files.weights(_one_of(step, self.steps, "stored")))

    def examples(self, step: int | None = None) -> pd.DataFrame:
        """A row per held-out example, with its latents, label and margins.

        Args:
            step: Any measured step; by default the last.

        Example:
            >>> run.examples().nsmallest(5, "logit_margin")  # doctest: +SKIP
        """
        step = _one_of(step, self._run.probes[ALWAYS_MEASURED]["steps"], "measured")
        frame = _described(self.task.heldout).rename_axis("example")
        for name in (name for name in self.arrays if step in self.arrays.steps(name)):
            values = self._at(name, step)
            if values.shape == (len(frame),):
                frame[name.partition("/")[2]] = values
        return frame

    def neighbours(self, example: int, step: int | None = None, site: str = "hook_embed") -> pd.DataFrame:
        """The training examples that vote most heavily on a held-out example.

        Args:
            example: Its row in `task.heldout`.
            step: One of `steps`; by default the last.
            site: The hook of the residual stream at which examples are compared.

        Example:
            >>> run.neighbours(0, site="blocks.0.hook_resid_post")  # doctest: +SKIP
        """
        step = _one_of(step, self.steps, "stored")
        if "reachability" not in self.probes:
            raise InputError("neighbours: this run lacks reachability; add it with `reachlens probe`")
        if site not in (sites := self._run.record["sites"]):
            raise InputError(f"site: unknown site {site!r}; {suggest(site, sites)}")
        if example not in range(len(self.task.heldout)):
            raise InputError(f"example: got {example!r}; use a number from 0 to {len(self.task.heldout) - 1}")
        rows = self._at(f"reachability/neighbours/{site}", step)[example]
        weights = self._at(f"reachability/neighbour_weights/{site}", step)[example]
        voters = _described(self.task.train).rename_axis("train_example").iloc[rows[rows >= 0]]
        return voters.assign(weight=weights[rows >= 0])

    def _at(self, name: str, step: int) -> np.ndarray:
        return self.arrays[name][self.arrays.steps(name).index(step)]
