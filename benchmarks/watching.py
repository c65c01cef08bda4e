"""What the default watcher adds to a plain TransformerLens loop, and whether its memory grows.

python benchmarks/watching.py [--only time memory] [--steps 1800] [--models tuned-32 tuned-64 hooks-32]
"""

import argparse
import gc
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from time import process_time

import psutil
import torch
from torch.nn.functional import cross_entropy

from reachlens import models, studies, tasks
from reachlens.models.training.schedule import Stage
from reachlens.models.training.trainer import one_thread

RECIPE = Stage(steps=10**6)
MODELS = {"tuned-32": (32, True), "tuned-64": (64, True), "hooks-32": (32, False)}
"""Each has a width, and is read by the tuned path or else, as a transformer of any other kind is, through hooks."""
MEASUREMENTS, WARM_UP = 1000, 100


def plain_loop(model, task):
    """A function that makes one update."""
    optimiser = torch.optim.AdamW(model.parameters(), RECIPE.lr, weight_decay=RECIPE.weight_decay)

    def update(step: int) -> None:
        batch = task.batch(0, step, RECIPE.batch_size)
        optimiser.zero_grad()
        cross_entropy(model(batch.tokens)[:, -1], batch.labels).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), RECIPE.clip)
        optimiser.step()

    return update


def time_added(steps: int, names: list[str]) -> None:
    """Processor time, split within one loop, so that a slow spell of the machine falls on both sides."""

    @contextmanager
    def counted(part: str) -> Iterator[None]:
        began = process_time()
        yield
        seconds[part] += process_time() - began

    print("| model | steps | measurements | loop, s | watcher's steps, s | opening and closing, s | added |")
    task = tasks.create("modulated")
    for name, length in [(names[0], 2), *((name, steps) for name in names)]:  # the first pays for the imports
        width, is_tuned = MODELS[name]
        model = models.create("transformer", task, d_model=width, n_layers=2)
        if not is_tuned:
            model.add_hook("hook_embed", lambda activation, hook: None)  # any hook rules the tuned path out
        update, seconds, measured = plain_loop(model, task), {"loop": 0.0, "steps": 0.0, "ends": 0.0}, []
        with tempfile.TemporaryDirectory() as out:
            with counted("ends"):
                watcher = studies.watch(model, task, out, log=measured.append)
            for step in range(length):
                with counted("steps"):
                    watcher.step(step)
                with counted("loop"):
                    update(step)
            with counted("ends"):
                watcher.close()
        if length == steps:
            times = " | ".join(f"{each:.2f}" for each in seconds.values())
            added = (seconds["steps"] + seconds["ends"]) / seconds["loop"]
            print(f"| {name} | {steps:,} | {len(measured)} | {times} | {added:.1%} |", flush=True)


def memory() -> None:
    """A small task, measured at every step. Keeping its measurements would take what the last column shows."""
    task = tasks.create("fixed", n_a=25, n_b=25, modulus=5)
    model = models.create("transformer", task, d_model=16, n_layers=1)
    update = plain_loop(model, task)
    print("| measurements | resident, MB | Python objects | written, MB |")
    with tempfile.TemporaryDirectory() as out, studies.watch(model, task, out, every=1) as watcher:
        for step in range(WARM_UP + MEASUREMENTS + 1):
            watcher.step(step)
            update(step)
            if step >= WARM_UP and (step - WARM_UP) % (MEASUREMENTS // 4) == 0:
                gc.collect()
                resident, objects = psutil.Process().memory_info().rss, len(gc.get_objects())
                written = sum(path.stat().st_size for path in Path(out).rglob("*") if path.is_file())
                print(f"| {step:,} | {resident / 1e6:.1f} | {objects:,} | {written / 1e6:.1f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=["time", "memory"], default=["time", "memory"])
    parser.add_argument("--steps", type=int, default=1800, help="by default, those of the quickstart")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    arguments = parser.parse_args()
    with one_thread():
        if "time" in arguments.only:
            time_added(arguments.steps, arguments.models)
        if "memory" in arguments.only:
            memory()


if __name__ == "__main__":
    main()
