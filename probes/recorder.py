"""Showing a model to probes, step by step. Training, stored checkpoints and a user's own models all come here."""

from bisect import bisect_left, bisect_right
from collections.abc import Container, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from operator import itemgetter
from time import perf_counter
from typing import NamedTuple

from torch import Tensor

from ..core.host import torch_defaults
from ..models.own.untouched import untouched
from ..models.own.user_model import UserModel
from ..models.protocols import Execution, Runnable, Weights
from ..tasks.task import Task
from .checkpoint import Checkpoint, Examples
from .probe import Measurement, Probe, Row


class AtWeights(NamedTuple):
    """A model that is given as an architecture and its weights."""

    architecture: Runnable
    weights: Weights
    execution: Execution


FEW_EXAMPLES = 16


class DivergedError(FloatingPointError):
    def __init__(self, step: int) -> None:
        super().__init__(f"diverged by step {step}: weights or logits are not finite")


class Recorder:
    """One run's probes, by name, and all that they have measured.

    A probe that `steps` names measures only at those. At `stored` steps, probes return their bulky arrays too.
    """

    def __init__(
        self,
        task: Task,
        probes: Mapping[str, Probe],
        steps: Mapping[str, Container[int]] | None = None,
        stored: Container[int] = (),
    ) -> None:
        self.probes, self.steps = probes, dict(steps or {})
        self.examples, self.stored = Examples(task), stored
        self.rows: dict[str, list[tuple[int, Row]]] = {name: [] for name in probes}
        self.arrays: dict[tuple[str, str], dict[int, Tensor]] = {}
        """By probe and array, and then by step."""
        self.seconds: dict[str, float] = {}
        """What each probe took last. The first to need a forward pass pays for it, and the others share it."""

    @torch_defaults()
    def observe(
        self, step: int, model: AtWeights | UserModel, errors: dict[str, Exception] | None = None
    ) -> dict[str, Measurement]:
        """Run the probes that are due, keep what they measure, and return it. The model is left as it was.

        What is kept stays in step order, and a step that comes again replaces its first showing.
        Given `errors`, what a probe raises goes there by its name, and the others still measure.
        """
        due = {name: probe for name, probe in self.probes.items() if step in self.steps.get(name, [step])}
        if not due:
            return {}
        measured = {}
        with self._checkpoint(step, model) as checkpoint:
            began = perf_counter()
            # A probe that edits makes its own passes, and on a large model the training sample costs more than they do.
            few = all(probe.edits for probe in due.values())
            checked = checkpoint.read(self.examples.train.rows(0, FEW_EXAMPLES)) if few else checkpoint.train
            if not checked.logits.isfinite().all():
                raise DivergedError(step)
            for name, probe in due.items():
                try:
                    measured[name] = probe.checked_measure(checkpoint)
                except Exception as error:
                    if errors is None:
                        raise
                    errors[name] = error
                self.seconds[name], began = perf_counter() - began, perf_counter()
        self.keep(step, measured)
        return measured

    def keep(self, step: int, measured: Mapping[str, Measurement]) -> None:
        for name, found in measured.items():
            self._keep(name, step, found)

    def clear(self) -> None:
        """Free what is kept, once it is stored elsewhere."""
        self.rows, self.arrays = {name: [] for name in self.probes}, {}

    def _keep(self, name: str, step: int, found: Measurement) -> None:
        rows = self.rows[name]
        start, end = (find(rows, step, key=itemgetter(0)) for find in (bisect_left, bisect_right))
        is_late = end < len(rows)
        rows[start:end] = [(step, row) for row in found.rows]
        for key, array in found.arrays.items():
            by_step = self.arrays.setdefault((name, key), {})
            by_step[step] = array
            if is_late:
                self.arrays[name, key] = dict(sorted(by_step.items()))

    @contextmanager
    def _checkpoint(self, step: int, model: AtWeights | UserModel) -> Iterator[Checkpoint]:
        stored = step in self.stored
        if isinstance(model, AtWeights):
            architecture, weights, execution = model
            reader, editor = architecture.reader(weights, execution), partial(architecture.editor, weights, execution)
            yield Checkpoint(self.examples, reader, stored, editor, lambda: architecture.build(weights).eval(), weights)
        else:
            with untouched(model.model, model.task.seed, weights=any(probe.edits for probe in self.probes.values())):
                weights = dict(model.model.named_parameters())
                yield Checkpoint(
                    self.examples,
                    model.reader(),
                    stored,
                    model.fastest_editor,
                    lambda: model.model,
                    weights,
                    handed_over=True,
                )
