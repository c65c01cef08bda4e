"""What one stage minimises: the loss on its mix, the model's penalty, and a term that retains the old subtasks."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property

import torch
from jaxtyping import Bool
from torch import Tensor

from ...core.errors import InputError
from ..protocols import Execution, HasPenalty, Plannable, Rows, Trainable, Weights
from .optimisers import hidden_matrices
from .stage import Stage, old_subtasks, stage_key

STREAM_LENGTH = 140 * 720720
"""Other batches are those of steps that no run reaches. 1 to 16 divide it, so subtasks keep their turns."""


def check_stages(architecture: Plannable, stages: Sequence[Stage]) -> None:
    """Refuse a subtask that the task lacks, a part that the model lacks, and a retention or a Muon of nothing."""
    for place, stage in enumerate(stages):
        where = f"{stage_key(place)}.mix: "
        try:
            for name in stage.mix:
                architecture.task.subtask(name)
            where = f"{stage_key(place)}."
            if stage.freezes:
                stage.frozen_weights(architecture.shapes())
            if stage.optimizer == "muon" and not hidden_matrices(architecture.shapes()):
                raise InputError(
                    'optimizer: Muon is for real matrices in blocks, and the model trains none; use "adamw"'
                )
            if place and stage.retention != "none" and not old_subtasks(architecture.task, stages, place):
                raise InputError("retention: there is nothing to retain; give this stage a mix of its own")
        except InputError as error:
            raise InputError(f"{where}{error}") from None


class Objective:
    """It retains nothing. Each method of `retention.py` is a subclass."""

    def __init__(self, runs: Sequence[Trainable], stages: Sequence[Stage], place: int, execution: Execution) -> None:
        self.stage, self._runs, self._execution = stages[place], runs, execution
        self._penalised = runs[0] if isinstance(runs[0], HasPenalty) and runs[0].penalised and not place else None
        self.engine = runs[0].engine([run.task for run in runs], self.stage.batch_size, execution)
        self._mixes = [[run.task.subtask(name) for name in self.stage.mix] for run in runs]
        self._old = [[run.task.subtask(name) for name in old_subtasks(runs[0].task, stages, place)] for run in runs]

    def keep(self, rows: Rows) -> Tensor | None:
        """What each run must keep of the weights that the stage starts with."""

    def retaining(self, rows: Rows, kept: Tensor | None, step: int) -> Rows | None:
        """The gradients of the term that retains the old subtasks."""

    def gradients(self, rows: Rows, kept: Tensor | None, step: int, streams: Sequence[int] = ()) -> Rows:
        """`streams` gives each run's stream of batches, where some run does not take its own."""
        places = [step + STREAM_LENGTH * stream for stream in streams or [0] * len(rows)]
        gradients = self.engine.gradients(rows, list(map(self.stage.batch, self._mixes, places)))[1]
        if (retaining := self.retaining(rows, kept, step)) is not None:
            gradients = gradients + retaining
        if self._penalised:
            gradients = gradients.clone()  # an engine's own may be an inference tensor
            for row, gradient in zip(rows, gradients, strict=True):
                self._add_penalty(self._penalised, row, gradient)
        return gradients

    @contextmanager
    def holding_frozen(self, rows: Rows, gradients: Rows, held: Bool[Tensor, "run weight"] | None) -> Iterator[None]:
        """Frozen weights count in no gradient norm, and are put back, since weight decay would shrink them."""
        if self.stage.freezes:
            held = self._frozen if held is None else held | self._frozen
        if held is None:
            yield
            return
        before = rows.clone()
        with torch.inference_mode():
            gradients.masked_fill_(held, 0)
        yield
        torch.where(held, before, rows, out=rows)

    @torch.enable_grad()
    def _add_penalty(self, model: HasPenalty, row: Tensor, gradient: Tensor) -> None:
        weights = {name: row[self._places[name]].requires_grad_() for name in model.penalised}
        parts = torch.autograd.grad(model.penalty(weights), list(weights.values()))
        for name, part in zip(weights, parts, strict=True):
            gradient[self._places[name]] += part

    @cached_property
    def _places(self) -> Weights:
        return self.engine.places(self._execution.device)

    @cached_property
    def _frozen(self) -> Bool[Tensor, " weight"]:
        frozen = self.stage.frozen_weights(self._places)
        masks = {name: torch.full_like(at, name in frozen, dtype=torch.bool) for name, at in self._places.items()}
        return self.engine.flatten(masks)
