"""A step of sparse parity, batches included, against a plain PyTorch loop: in turn, in one process, on one thread.

python benchmarks/parity.py [--device cpu]
"""

import argparse
from statistics import median

import torch
from speed import Work, in_turn, ratio
from torch import nn

from reachlens.models.training.trainer import Trainer, keep_freed_memory, one_thread, stacks_exactly
from reachlens.studies.planning.plan import plan
from reachlens.studies.running.stacking import stacks

BITS, RELEVANT, HIDDEN, BATCH, LR, DECAY = 30, 4, 64, 32, 0.1, 0.01
STEPS = 256  # whole blocks of batches, so that every round pays the same for drawing them
WORKERS = 2
STUDY = {
    "seeds": 20,
    "task": {"name": "parity", "bits": BITS, "relevant": RELEVANT},
    "model": {"name": "mlp", "d_hidden": HIDDEN},
    "train": {"optimizer": "sgd", "loss": "hinge", "lr": LR, "weight_decay": DECAY, "batch_size": BATCH}
    | {"steps": 10**6, "warmup": 0, "cooldown": 0, "clip": 0},
}


def baseline(device: str) -> Work:
    """As little as a user could write: no hooks, one logit, and no check that a batch is not held out."""
    model = nn.Sequential(nn.Linear(BITS, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, 1)).to(device)
    optimiser = torch.optim.SGD(model.parameters(), LR, weight_decay=DECAY)

    def work() -> None:
        for _ in range(STEPS):
            bits = 2.0 * torch.randint(2, (BATCH, BITS), device=device) - 1
            optimiser.zero_grad()
            (1 - bits[:, :RELEVANT].prod(1) * model(bits)[:, 0]).relu().mean().backward()
            optimiser.step()

    return work, STEPS


def product(planned: list) -> Work:
    runs, training = [run.spec.architecture() for run in planned], planned[0].spec.training()
    if training.device == "cpu" and not stacks_exactly(runs, training, training.execution):
        runs = runs[:1]  # as a worker would
    trainer = Trainer(runs, training.stages, training.execution)
    return lambda: trainer.advance(trainer.step + STEPS), STEPS * len(runs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    device = parser.parse_args().device
    keep_freed_memory()  # as workers do; the baseline gets the same benefit
    with one_thread():
        stack = stacks(plan(STUDY, {"train.device": device}).runs, WORKERS, None)[0]
        contenders = {"baseline": baseline(device), "default": product(stack), "alone": product(stack[:1])}
        times = in_turn(contenders, device)
    print("| baseline, ms | stack | default, ms | ratio | unstacked |")
    print(
        f"| {1e3 * median(times['baseline']):.3f} | {contenders['default'][1] // STEPS} "
        f"| {1e3 * median(times['default']):.4f} | {ratio(times['baseline'], times['default'])} "
        f"| {ratio(times['baseline'], times['alone'])} |"
    )


if __name__ == "__main__":
    main()
