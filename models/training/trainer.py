"""Seeded training of a stack of runs that share a shape and a recipe, and nothing else."""

import ctypes
import platform
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from math import inf
from time import monotonic
from typing import NamedTuple

import torch
from torch import Tensor

from ..protocols import Execution, Trainable, Weights
from .objective import Objective
from .optimisers import OPTIMISERS, OptimiserState
from .retention import RETENTIONS
from .stage import Stage

STACKING_TRIALS = 8


@contextmanager
def one_thread() -> Iterator[None]:
    """One thread fixes the order of sums. Flushing denormals stops a saturated softmax slowing the CPU."""
    threads = torch.get_num_threads()
    was_flushing = bool(torch.tensor(1e-30, dtype=torch.float32, device="cpu") * 1e-10 == 0)  # torch has no getter
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(was_flushing)
        torch.set_num_threads(threads)


def keep_freed_memory() -> None:
    """Stop glibc handing each step's buffers back to the kernel, only to fault them in again at the next.

    It cannot be undone, so it is for workers alone.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # from malloc.h
        ctypes.CDLL(None).mallopt(trim_threshold, 256 * 2**20)
        ctypes.CDLL(None).mallopt(mmap_threshold, 32 * 2**20)


def stacks_exactly(runs: Sequence[Trainable], stage: Stage, execution: Execution) -> bool:
    """Whether each run's gradient in this stack is, bit for bit, its gradient alone.

    A BLAS picks its kernel by shape and alignment, and for some (one head, five classes) stacking changes the
    pick. The trials use weights of order one: near-uniform logits would round a difference away.
    """
    if stage.batch_size < 16:  # too few sums: different kernels could agree by chance
        return False
    execution = replace(execution, loss="cross-entropy")  # a hinge's gradient would hide a difference in the logits
    together = runs[0].engine([run.task for run in runs], stage.batch_size, execution)
    apart = [run.engine([run.task], stage.batch_size, execution) for run in runs]
    like, generator = runs[0].initial_weights(0), torch.Generator().manual_seed(0)

    def draw(weight: Tensor) -> Tensor:
        noise = torch.randn(weight.shape, generator=generator)
        return weight + noise / 4 if weight.ndim == 1 else noise / weight.shape[-1] ** 0.5

    for trial in range(STACKING_TRIALS):
        rows = [together.flatten({name: draw(weight) for name, weight in like.items()}) for _ in runs]
        batches = [run.task.batch(run.task.seed, trial, stage.batch_size) for run in runs]
        alone = [each.gradients(row[None], [batch])[1] for each, row, batch in zip(apart, rows, batches, strict=True)]
        if not torch.equal(together.gradients(torch.stack(rows), batches)[1], torch.cat(alone)):
            return False
    return True


class Variation(NamedTuple):
    """How a fork's training differs from its run's."""

    stream: int = 0
    """Of batches. 0 is the run's own."""
    held: Weights | None = None
    """Masks of the weights that stay as they are, until the step `held_until`."""
    held_until: int = 0


class Trainer:
    """Each run draws its weights and batches from its own task's seed, and is clipped on its own."""

    def __init__(
        self,
        runs: Sequence[Trainable],
        stages: Sequence[Stage],
        execution: Execution,
        starts: Sequence[Weights] = (),
        variations: Sequence[Variation] = (),
    ) -> None:
        self.step = 0
        kinds: list[type[Objective]] = [Objective, *(RETENTIONS[stage.retention] for stage in stages[1:])]
        self._objectives = [kind(runs, stages, place, execution) for place, kind in enumerate(kinds)]
        self._layout = self._objectives[0].engine
        starts = starts or [run.initial_weights(run.task.seed) for run in runs]
        self._rows = torch.stack([self._layout.flatten(weights) for weights in starts]).to(execution.device)
        self._optimisers = [OPTIMISERS[stage.optimizer](stage, self._layout, execution.device) for stage in stages]
        self._state = OptimiserState(self._rows.new_zeros(2, *self._rows.shape), self._rows.new_zeros(len(runs)))
        self._kept: Tensor | None = None
        """What the stage's retention method keeps of each run: a frozen copy, or a bank's targets."""
        self._streams = [each.stream for each in variations]
        self._holds = {
            run: (self._layout.flatten(each.held).to(execution.device), each.held_until)
            for run, each in enumerate(variations)
            if each.held
        }

    def advance(self, until: int, deadline: float = inf) -> None:
        """Train until `until` steps are done, counted across the stages, or a step ends past `monotonic`'s deadline."""
        start = 0
        for objective, optimiser in zip(self._objectives, self._optimisers, strict=True):
            stage = objective.stage
            while start <= self.step < min(until, start + stage.steps):
                if self.step == start:
                    self._state.moments.zero_()
                    self._state.updates.zero_()
                    self._kept = objective.keep(self._rows)
                gradients = objective.gradients(self._rows, self._kept, self.step, self._streams)
                with objective.holding_frozen(self._rows, gradients, self._held()), torch.inference_mode():
                    if stage.clip:
                        norms = torch.linalg.vector_norm(gradients, dim=1, keepdim=True)
                        gradients.mul_((stage.clip / (norms + 1e-6)).clamp_(max=1))
                    optimiser.update(self._rows, gradients, self._state, stage.learning_rate(self.step - start))
                self.step += 1
                if monotonic() >= deadline:
                    return
            start += stage.steps

    def _held(self) -> Tensor | None:
        masks = {run: mask for run, (mask, until) in self._holds.items() if self.step < until}
        if not masks:
            return None
        held = torch.zeros_like(self._rows, dtype=torch.bool)
        for run, mask in masks.items():
            held[run] = mask
        return held

    def diverged(self, run: int) -> bool:
        """A NaN or infinity never leaves the weights, so it is enough to look at checkpoints."""
        return not bool(self._rows[run].isfinite().all())

    def weights(self, run: int) -> Weights:
        return self._layout.unflatten(self._rows[run].cpu())

    def state(self, run: int) -> dict[str, Tensor]:
        """What `restore` needs to go on exactly as an unbroken run would."""
        parts = {"row": self._rows[run], "moments": self._state.moments[:, run], "updates": self._state.updates[run]}
        parts |= {} if self._kept is None else {"kept": self._kept[run]}
        return {name: part.cpu().clone(memory_format=torch.contiguous_format) for name, part in parts.items()}

    def restore(self, states: Sequence[dict[str, Tensor]], step: int) -> None:
        """A state without its `row` leaves the weights that the trainer was made with."""
        self.step = step
        for run, state in enumerate(states):
            self._rows[run] = state.get("row", self._rows[run])
            self._state.moments[:, run] = state["moments"]
            self._state.updates[run] = state["updates"]
        if "kept" in states[0]:
            self._kept = torch.stack([state["kept"] for state in states]).to(self._rows.device)

    def skip_to(self, step: int, weights: Sequence[Weights]) -> None:
        """Take the weights that these runs are known to have there. Training can go on only from a stage's end."""
        self.step = step
        self._rows.copy_(torch.stack([self._layout.flatten(each) for each in weights]))
