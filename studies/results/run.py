"""One finished run in a results folder: its models, its arrays and its examples."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from safetensors import safe_open

from ...probes import ALWAYS_MEASURED
from ...core.errors import InputError, suggest
from .display import run_html
from ..store.folder import RunFolder
from ..store.run_files import RunFiles
from ..planning.spec import RunSpec

if TYPE_CHECKING:
    from ...models.architecture import Architecture
    from ...tasks.task import Split, Task


class Arrays(Mapping[str, np.ndarray]):
    """Arrays by `probe/name`, read on demand. The first axis runs over `steps(name)`."""

    def __init__(self, files: RunFiles, probes: Mapping[str, Any]) -> None:
        self._files = files
        self._steps = {
            f"{probe}/{name}": steps for probe, held in probes.items() for name, steps in held["arrays"].items()
        }

    def steps(self, name: str) -> list[int]:
        return list(self._steps[name])

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._steps:
            raise KeyError(name)
        probe, _, key = name.partition("/")
        with self._files.reading(self._files.folder.arrays(probe)) as path, safe_open(path, "numpy") as stored:
            return stored.get_tensor(key)

    def __iter__(self) -> Iterator[str]:
        return iter(self._steps)

    def __len__(self) -> int:
        return len(self._steps)

    def __repr__(self) -> str:
        return f"Arrays({list(self)})"


def _described(split: Split) -> pd.DataFrame:
    columns = {**split.latents, "label": split.labels}
    return pd.DataFrame({name: column.numpy() for name, column in columns.items()})


def _one_of(step: int | None, steps: list[int], kind: str) -> int:
    if step is not None and step not in steps:
        raise InputError(f"step: {step!r} was not {kind}; choose from {', '.join(map(str, steps))}")
    return steps[-1] if step is None else step


class Run:
    """`steps` are the stored checkpoints, and `point` the run's values of the swept keys."""

    def __init__(
        self,
        folder: RunFolder,
        record: dict[str, Any],
        point: dict[str, Any],
        present: Callable[[RunSpec, str], dict[str, Any]],
    ) -> None:
        """`present` gives a section of the run's settings as it can be built now, or refuses to."""
        self._present = present
        self._folder, self._record, self._spec = folder, record, RunSpec(**record["spec"])
        self.id, self.seed, self.regime = self._spec.id, self._spec.seed, self._spec.regime
        self.point = point
        self.steps: list[int] = record["stored_steps"]
        self.probes: list[str] = list(record["probes"])
        self._files = RunFiles(folder, record.get("files"))
        self.arrays = Arrays(self._files, record["probes"])

    def __repr__(self) -> str:
        return f"Run({self.id}, seed={self.seed}, regime={self.regime!r}, point={self.point})"

    def _repr_html_(self) -> str:
        spec = self._spec
        facts = {"seed": self.seed, "regime": self.regime, "task": spec.task["name"], "model": spec.model["name"]}
        listed = {"probes": ", ".join(self.probes), "steps": ", ".join(map(str, self.steps))}
        return run_html(self.id, facts | self.point | listed | self._last_scores())

    def _last_scores(self) -> dict[str, str]:
        if ALWAYS_MEASURED not in self.probes:
            return {}
        with self._files.reading(self._folder.rows(ALWAYS_MEASURED)) as path:
            rows = pd.read_parquet(path)
        last = rows[(rows.step == rows.step.max()) & (rows.control == "none")]
        return {f"{row.metric} at step {row.step}": f"{row.value:.3f}" for row in last.itertuples()}

    def _with_present(self, *sections: str) -> RunSpec:
        present: dict[str, Any] = {section: self._present(self._spec, section) for section in sections}
        return replace(self._spec, **present)

    @cached_property
    def _buildable(self) -> RunSpec:
        if self._spec.is_external:
            raise InputError(
                f"run {self.id}: it was trained elsewhere, and the folder has no weights; "
                "load its model yourself, or list more probes in studies.analyse"
            )
        return self._with_present("task", "model")

    @cached_property
    def _architecture(self) -> Architecture:
        return self._buildable.architecture()

    @cached_property
    def task(self) -> Task:
        """The task as this run was trained on it: under `random-labels`, with its labels shuffled."""
        return self._with_present("task").trained_task()

    @property
    def audit(self) -> dict[str, Any]:
        return self._files.json(self._folder.audit_file)

    def model(self, step: int | None = None) -> Any:
        """An ordinary TransformerLens model on the CPU, at a stored step (by default the last)."""
        return self._architecture.build(self._files.weights(_one_of(step, self.steps, "stored")))

    def examples(self, step: int | None = None) -> pd.DataFrame:
        """A row per held-out example, with its latents, label and margins at a measured step."""
        step = _one_of(step, self._record["probes"][ALWAYS_MEASURED]["steps"], "measured")
        frame = _described(self.task.heldout).rename_axis("example")
        for name in (name for name in self.arrays if step in self.arrays.steps(name)):
            values = self._at(name, step)
            if values.shape == (len(frame),):
                frame[name.partition("/")[2]] = values
        return frame

    def neighbours(self, example: int, step: int | None = None, site: str = "hook_embed") -> pd.DataFrame:
        """The training examples that vote most heavily on a held-out example, at a stored step."""
        step = _one_of(step, self.steps, "stored")
        if "reachability" not in self.probes:
            raise InputError("neighbours: this run lacks reachability; add it with `reachlens probe`")
        if site not in self._record["sites"]:
            raise InputError(f"site: unknown site {site!r}; {suggest(site, self._record['sites'])}")
        if example not in range(len(self.task.heldout)):
            raise InputError(f"example: got {example!r}; use a number from 0 to {len(self.task.heldout) - 1}")
        rows = self._at(f"reachability/neighbours/{site}", step)[example]
        weights = self._at(f"reachability/neighbour_weights/{site}", step)[example]
        voters = _described(self.task.train).rename_axis("train_example").iloc[rows[rows >= 0]]
        return voters.assign(weight=weights[rows >= 0])

    def _at(self, name: str, step: int) -> np.ndarray:
        return self.arrays[name][self.arrays.steps(name).index(step)]
