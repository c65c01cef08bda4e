"""Ways to keep the old subtasks while a later stage learns new ones. Each step rehearses one, drawn at random."""

from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor

from ...core.seeding import rng_for
from ...tasks.task import Split, Subtask
from ..protocols import EchoEngine, Rows
from .objective import Objective


def _rehearsed(old: Sequence[Subtask], step: int) -> int:
    return int(rng_for(old[0].task.seed, "old subtask", step).integers(len(old)))


class Replay(Objective):
    """The loss on a batch of an old subtask, with its labels."""

    def retaining(self, rows: Rows, kept: Tensor | None, step: int) -> Rows:
        batches = [old[_rehearsed(old, step)].batch(step, self.stage.batch_size) for old in self._old]
        return self.engine.gradients(rows, batches)[1]


class Echo(Objective):
    """The squared error between the final stream and a frozen copy's, on fresh noise under an old subtask's keys."""

    def keep(self, rows: Rows) -> Tensor:
        return rows[:, self._order]

    def retaining(self, rows: Rows, kept: Tensor | None, step: int) -> Rows:
        assert kept is not None
        gradients = torch.empty_like(rows)
        for run, row in enumerate(rows):
            noise, target = self._noise_and_target(run, kept[run], step)
            found = self._engines[run].echo_gradient(row.index_select(0, self._order), noise, target)
            gradients[run].index_copy_(0, self._order, found)
        return gradients.mul_(self.stage.echo_weight * self._engines[0].reals_per_dimension)

    def _noise_and_target(self, run: int, kept: Tensor, step: int) -> tuple[Split, Tensor]:
        rng = rng_for(self._runs[run].task.seed, "noise", step)
        noise = self._old[run][_rehearsed(self._old[run], step)].noise(rng, self.stage.batch_size)
        return noise, self._engines[run].stream(kept.clone(), noise)

    @cached_property
    def _engines(self) -> list[EchoEngine]:
        if self._runs[0].has_own_body:
            return [run.echo_engine(self._execution) for run in self._runs]
        return [self._runs[0].echo_engine(self._execution)] * len(self._runs)

    @cached_property
    def _order(self) -> Tensor:
        """The two engines may lay their rows out differently."""
        return self._engines[0].flatten(self._places)


class BankEcho(Echo):
    """The same on a fixed bank of noise, whose targets are computed once. No copy of the model is kept."""

    def keep(self, rows: Rows) -> Tensor:
        runs = zip(self._engines, (row[self._order] for row in rows), self._banks, strict=True)
        return torch.stack([torch.stack([engine.stream(row, noise) for noise in bank]) for engine, row, bank in runs])

    def _noise_and_target(self, run: int, kept: Tensor, step: int) -> tuple[Split, Tensor]:
        old, rng = _rehearsed(self._old[run], step), rng_for(self._runs[run].task.seed, "noise", step)
        chosen = torch.from_numpy(rng.integers(self.stage.bank_size, size=self.stage.batch_size))
        return self._banks[run][old].take(chosen), kept[old].index_select(0, chosen.to(kept.device))

    @cached_property
    def _banks(self) -> list[list[Split]]:
        return [
            [each.noise(rng_for(each.task.seed, f"bank of {each.name}"), self.stage.bank_size) for each in old]
            for old in self._old
        ]


RETENTIONS: dict[str, type[Objective]] = {"none": Objective, "replay": Replay, "echo": Echo, "echo-bank": BankEcho}
