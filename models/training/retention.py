"""Ways to keep the old subtasks while a later stage learns new ones. Each step rehearses one, drawn at random."""

from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor

from ...core.seeding import rng_for
from ...tasks.task import Split
from ..protocols import EchoEngine, Engine, Execution, Rows, Trainable, Weights
from .stage import Stage


def places(model: Trainable, engine: Engine, device: str) -> Weights:
    """For each weight, where its entries stand in the engine's row."""
    return engine.unflatten(torch.arange(len(engine.flatten(model.initial_weights(0))), device=device))


class Retention:
    """None at all, which the others vary."""

    def __init__(
        self, runs: Sequence[Trainable], old: Sequence[str], stage: Stage, engine: Engine, execution: Execution
    ) -> None:
        self._runs, self._stage, self._engine, self._execution = runs, stage, engine, execution
        self._old = [[run.task.subtask(name) for name in old] for run in runs]

    def keep(self, rows: Rows) -> Tensor | None:
        """What each run must keep of the weights that the stage starts with."""
        return None

    def gradients(self, rows: Rows, kept: Tensor | None, step: int) -> Rows | None:
        return None

    def _rehearsed(self, run: int, step: int) -> int:
        return int(rng_for(self._runs[run].task.seed, "old subtask", step).integers(len(self._old[run])))


class Replay(Retention):
    """The loss on a batch of an old subtask, with its labels."""

    def gradients(self, rows: Rows, kept: Tensor | None, step: int) -> Rows:
        size = self._stage.batch_size
        batches = [old[self._rehearsed(run, step)].batch(step, size) for run, old in enumerate(self._old)]
        return self._engine.gradients(rows, batches)[1]


class Echo(Retention):
    """The squared error between the final stream and a frozen copy's, on fresh noise under an old subtask's keys."""

    def keep(self, rows: Rows) -> Tensor:
        return rows[:, self._order]

    def gradients(self, rows: Rows, kept: Tensor | None, step: int) -> Rows:
        assert kept is not None
        gradients = torch.empty_like(rows)
        for run, row in enumerate(rows):
            noise, target = self._noise_and_target(run, kept[run], step)
            found = self._engines[run].echo_gradient(row.index_select(0, self._order), noise, target)
            gradients[run].index_copy_(0, self._order, found)
        return gradients.mul_(self._stage.echo_weight * self._engines[0].reals_per_dimension)

    def _noise_and_target(self, run: int, kept: Tensor, step: int) -> tuple[Split, Tensor]:
        rng = rng_for(self._runs[run].task.seed, "noise", step)
        noise = self._old[run][self._rehearsed(run, step)].noise(rng, self._stage.batch_size)
        return noise, self._engines[run].stream(kept.clone(), noise)

    @cached_property
    def _engines(self) -> list[EchoEngine]:
        if self._runs[0].has_own_body:
            return [run.echo_engine(self._execution) for run in self._runs]
        return [self._runs[0].echo_engine(self._execution)] * len(self._runs)

    @cached_property
    def _order(self) -> Tensor:
        """The two engines may lay their rows out differently."""
        return self._engines[0].flatten(places(self._runs[0], self._engine, self._execution.device))


class BankEcho(Echo):
    """The same on a fixed bank of noise, whose targets are computed once. No copy of the model is kept."""

    def keep(self, rows: Rows) -> Tensor:
        runs = zip(self._engines, (row[self._order] for row in rows), self._banks, strict=True)
        return torch.stack([torch.stack([engine.stream(row, noise) for noise in bank]) for engine, row, bank in runs])

    def _noise_and_target(self, run: int, kept: Tensor, step: int) -> tuple[Split, Tensor]:
        old, rng = self._rehearsed(run, step), rng_for(self._runs[run].task.seed, "noise", step)
        chosen = torch.from_numpy(rng.integers(self._stage.bank_size, size=self._stage.batch_size))
        return self._banks[run][old].take(chosen), kept[old].index_select(0, chosen.to(kept.device))

    @cached_property
    def _banks(self) -> list[list[Split]]:
        return [
            [each.noise(rng_for(each.task.seed, f"bank of {each.name}"), self._stage.bank_size) for each in old]
            for old in self._old
        ]


RETENTIONS: dict[str, type[Retention]] = {"none": Retention, "replay": Replay, "echo": Echo, "echo-bank": BankEcho}
