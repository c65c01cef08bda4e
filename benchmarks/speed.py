"""Measure reachlens against what users write today, in turn and in one process, on one thread.

python benchmarks/speed.py [--only training sequences opt-in probing ...] [--device cpu]
"""

import argparse
import os
import platform
import tempfile
from collections.abc import Callable
from contextlib import redirect_stderr
from copy import deepcopy
from functools import partial
from io import StringIO
from itertools import count
from statistics import median
from time import perf_counter

import numpy as np
import torch
import transformer_lens.patching
from plain_phase import PlainPhase
from torch.nn.functional import cross_entropy
from torch.utils.flop_counter import FlopCounterMode

from reachlens import models, probes, studies, tasks
from reachlens.models.protocols import Execution
from reachlens.models.training.schedule import Stage
from reachlens.models.training.trainer import Trainer, keep_freed_memory, one_thread, stacks_exactly
from reachlens.probes.interventions.patching import Patching, logit_difference
from reachlens.probes.recorder import AtWeights, Recorder
from reachlens.studies.planning.plan import plan
from reachlens.studies.planning.probe_requests import ProbeRequest
from reachlens.studies.running.stacking import stacks
from reachlens.tasks.sequences.fresh import BLOCK

ROUNDS = 15
RECIPE = Stage(steps=10**6)
SMALL = {"seeds": 10, "controls": [], "probes": ["reachability"], "task.density": 1.0}
SMALL |= {"train.steps": 450, "train.checkpoints": 10}
TENFOLD = {"task.n_a": 202, "task.n_b": 203}
RECALL = {
    "seeds": 20,
    "controls": [],
    "task": {"name": "recall"},
    "model": {"d_model": 32, "n_layers": 2, "n_heads": 2, "attn_only": True},
    "train": {"steps": 10**6, "batch_size": 64, "lr": 3e-3, "beta2": 0.98, "weight_decay": 0.1},
}
Work = tuple[Callable[[], object], float]  # a function, and the units of work in one call


def in_turn(contenders: dict[str, Work], device: str = "cpu", rounds: int = ROUNDS) -> dict[str, list[float]]:
    """Seconds per unit in each round. Short alternating rounds share out a noisy machine's slow spells."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds + 1):
        for name, (work, units) in contenders.items():
            began = perf_counter()
            work()
            if device != "cpu":
                torch.accelerator.synchronize()
            times[name].append((perf_counter() - began) / units)
    return {name: each[1:] for name, each in times.items()}  # the first round warms up and compiles


def ratio(slow: list[float], fast: list[float]) -> str:
    ratios = sorted(a / b for a, b in zip(slow, fast, strict=True))
    return f"{median(ratios):.1f}× ({ratios[len(ratios) // 4]:.1f}–{ratios[-1 - len(ratios) // 4]:.1f})"


def baseline(width: int, layers: int, device: str, steps: int = 10) -> Work:
    task = tasks.create("modulated")
    model = models.create("transformer", task, d_model=width, n_layers=layers).to(device, print_details=False)
    betas = (RECIPE.beta1, RECIPE.beta2)
    optimiser = torch.optim.AdamW(model.parameters(), RECIPE.lr, betas, weight_decay=RECIPE.weight_decay)
    clock = count()

    def work() -> None:
        for _ in range(steps):
            batch = task.batch(0, next(clock), RECIPE.batch_size)
            optimiser.zero_grad()
            cross_entropy(model(batch.tokens.to(device))[:, -1], batch.labels.to(device)).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), RECIPE.clip)
            optimiser.step()

    return work, steps


def default_stack(width: int, layers: int, device: str, precision: str = "float32") -> list:
    """The runs that a worker of a 60-run sweep would train together."""
    settings = {"seeds": 60, "controls": [], "task.density": 1.0, "train.precision": precision}
    settings |= {"model.d_model": width, "model.n_layers": layers, "train.device": device}
    return [run.spec.architecture() for run in stacks(plan("quickstart", settings).runs, 1, None)[0]]


def product(runs: list, execution: Execution, steps: int = 10, stage: Stage = RECIPE) -> Work:
    trainer = Trainer(runs, [stage], execution)
    return lambda: trainer.advance(trainer.step + steps), steps * len(runs)


def matrix_products(device: str, side: int = 512, repeats: int = 20) -> Work:
    matrix = torch.randn(side, side, device=device)
    return lambda: [matrix @ matrix for _ in range(repeats)], 2 * side**3 * repeats


def training(device: str) -> None:
    print("| width | layers | baseline, ms | stack | default, ms | ratio | unstacked | MFLOP | peak GFLOP/s | share |")
    for width, layers in ((64, 1), (64, 2), (32, 1), (32, 2)):
        runs, execution = default_stack(width, layers, device), Execution(device)
        contenders = {
            "baseline": baseline(width, layers, device),
            "default": product(runs, execution),
            "alone": product(runs[:1], execution, steps=30),
            "peak": matrix_products(device),
        }
        times = in_turn(contenders, device)
        with FlopCounterMode(display=False) as counter:
            product(runs[:1], execution, steps=1)[0]()
        flops = counter.get_total_flops()
        share = median(flops * peak / step for peak, step in zip(times["peak"], times["default"], strict=True))
        print(
            f"| {width} | {layers} | {1e3 * median(times['baseline']):.1f} | {len(runs)} "
            f"| {1e3 * median(times['default']):.2f} | {ratio(times['baseline'], times['default'])} "
            f"| {ratio(times['baseline'], times['alone'])} | {flops / 1e6:.0f} "
            f"| {1e-9 / median(times['peak']):.0f} | {share:.0%} |"
        )


def sequence_baseline(run, stage: Stage, device: str, steps: int) -> Work:
    """It gets reachlens's batches, which cost less than drawing one at a time."""
    model, clock = run.build(run.initial_weights(0)).to(device, print_details=False), count()
    optimiser = torch.optim.AdamW(model.parameters(), stage.lr, (stage.beta1, stage.beta2), 1e-8, stage.weight_decay)

    def work() -> None:
        for _ in range(steps):
            batch = run.task.batch(0, next(clock), stage.batch_size)
            optimiser.zero_grad()
            cross_entropy(model(batch.tokens.to(device)).flatten(0, 1), batch.targets.to(device).flatten()).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), stage.clip)
            optimiser.step()

    return work, steps


def sequences(device: str, rounds: int = 5) -> None:
    """`recall`, in the stacks of two workers. A round is a whole block of fresh batches, so each pays for drawing."""
    print("| tokens | positions | baseline, ms | stack | default, ms | ratio | unstacked |")
    for settings in ({}, {"model.positions": "rotary"}, {"task.pairs": 32, "task.vocabulary": 128}):
        planned = stacks(plan(RECALL, settings | {"train.device": device}).runs, 2, None)[0]
        runs, stage = [run.spec.architecture() for run in planned], planned[0].spec.training()
        if device == "cpu" and not stacks_exactly(runs, stage, stage.execution):
            runs = runs[:1]  # as a worker would
        steps = BLOCK // stage.batch_size
        contenders = {  # copies, since a task keeps its last block
            "baseline": sequence_baseline(deepcopy(runs[0]), stage, device, steps),
            "default": product(runs, stage.execution, steps, stage),
            "alone": product([deepcopy(runs[0])], stage.execution, steps, stage),
        }
        times = in_turn(contenders, device, rounds)
        print(
            f"| {len(runs[0].task.alphabets)} | {runs[0].options.positions} | {1e3 * median(times['baseline']):.1f} "
            f"| {len(runs)} | {1e3 * median(times['default']):.2f} | {ratio(times['baseline'], times['default'])} "
            f"| {ratio(times['baseline'], times['alone'])} |"
        )


def parity_baseline(stage: Stage, device: str, steps: int) -> Work:
    model = torch.nn.Sequential(torch.nn.Linear(30, 64), torch.nn.ReLU(), torch.nn.Linear(64, 1)).to(device)
    optimiser = torch.optim.SGD(model.parameters(), stage.lr, weight_decay=stage.weight_decay)

    def work() -> None:
        for _ in range(steps):
            bits = 2.0 * torch.randint(2, (stage.batch_size, 30), device=device) - 1
            optimiser.zero_grad()
            (1 - model(bits)[:, 0] * bits[:, :4].prod(1)).relu().mean().backward()
            optimiser.step()

    return work, steps


def parity(device: str) -> None:
    """The study `parity`, in the stacks of two workers, drawing its batches included."""
    planned = stacks(plan("parity", {"train.device": device, "train.steps": 10**6}).runs, 2, None)[0]
    runs, stage = [run.spec.architecture() for run in planned], planned[0].spec.training()
    steps = BLOCK // stage.batch_size
    contenders = {
        "baseline": parity_baseline(stage, device, 4 * steps),
        "default": product(runs, stage.execution, steps, stage),
        "alone": product([deepcopy(runs[0])], stage.execution, steps, stage),
    }
    times = in_turn(contenders, device)
    print("| plain PyTorch, ms | stack | default, ms | ratio | unstacked |")
    print(
        f"| {1e3 * median(times['baseline']):.3f} | {len(runs)} | {1e3 * median(times['default']):.3f} "
        f"| {ratio(times['baseline'], times['default'])} | {ratio(times['baseline'], times['alone'])} |"
    )


def opt_in(device: str) -> None:
    print("| width | layers | baseline, ms | setting | ms | ratio |")
    for layers in (1, 2):
        runs, halved = (default_stack(64, layers, device, precision) for precision in ("float32", "bfloat16"))
        settings = {
            "compile": product(runs, Execution(device, compile=True)),
            "bfloat16": product(halved, Execution(device, precision="bfloat16"), steps=5),
            "both": product(halved, Execution(device, compile=True, precision="bfloat16"), steps=5),
        }
        times = in_turn({"baseline": baseline(64, layers, device)} | settings, device)
        for name in settings:
            print(
                f"| 64 | {layers} | {1e3 * median(times['baseline']):.1f} | {name} "
                f"| {1e3 * median(times[name]):.2f} | {ratio(times['baseline'], times[name])} |"
            )
        if layers == 2:
            profile_of(settings["both"], "compile and bfloat16")


def profile_of(work: Work, name: str) -> None:
    work[0]()
    with torch.profiler.profile() as profiler:
        work[0]()
    spent = {event.key: event.self_cpu_time_total for event in profiler.key_averages()}
    shares = sorted(((time / sum(spent.values()), key[:24]) for key, time in spent.items()), reverse=True)
    print(f"Profile at width 64, 2 layers, {name}:", ", ".join(f"{key} {share:.0%}" for share, key in shares[:10]))


def profile(device: str) -> None:
    profile_of(product(default_stack(64, 2, device), Execution(device)), "default")


def one_checkpoint(settings: dict, device: str) -> Work:
    spec = plan("quickstart", settings | {"train.device": device}).runs[0].spec
    run = spec.architecture()
    recorder = Recorder(run.task, {name: ProbeRequest(name).create(run) for name in ("behaviour", "reachability")})
    model = AtWeights(run, run.initial_weights(0), spec.training().execution)
    return lambda: recorder.observe(0, model), 1


def probing(device: str) -> None:
    print("| width | plain cached pass, ms | reachlens's pass and both probes, ms | ratio |")
    for width in (32, 64):
        run = default_stack(width, 2, device)[0]
        model = run.build(run.initial_weights(0)).to(device, print_details=False)
        tokens = torch.cat([run.task.train.tokens, run.task.heldout.tokens]).to(device)
        contenders: dict[str, Work] = {
            "plain": (torch.no_grad()(lambda model=model, tokens=tokens: model.run_with_cache(tokens)), 1),
            "ours": one_checkpoint(SMALL | {"model.d_model": width}, device),
        }
        times = in_turn(contenders, device)
        print(
            f"| {width} | {1e3 * median(times['plain']):.0f} | {1e3 * median(times['ours']):.0f} "
            f"| {ratio(times['plain'], times['ours'])} |"
        )


def patching(device: str) -> None:
    """A full sweep: every residual, attention, head and MLP cell, for three variables in both directions."""
    names = ("resid_pre", "resid_mid", "attn_out", "mlp_out", "attn_head_out_by_pos", "attn_head_out_all_pos")
    print(
        "| width | transformer_lens.patching, s | its cells | probes.measure, s | its cells | ratio | through hooks |"
    )
    for width in (32, 64):
        task = tasks.create("modulated")
        model, hooked = (
            models.create("transformer", task, d_model=width).to(device, print_details=False).eval() for _ in range(2)
        )
        hooked.add_hook("hook_embed", lambda activation, hook: None)  # any hook rules the tuned path out
        every = [each for pairs in Patching(task, ()).pairs.values() for each in (pairs, pairs.reversed())]

        @torch.no_grad()
        def theirs(model=model, every=every) -> int:
            cells = 0
            for pairs in every:
                cache = model.run_with_cache(pairs.source.tokens.to(device))[1]
                arguments = (model, pairs.base.tokens.to(device), cache)
                for name in names:
                    sweep = getattr(transformer_lens.patching, f"get_act_patch_{name}")
                    with redirect_stderr(StringIO()):  # its progress bars
                        cells += sweep(
                            *arguments, lambda out, p=pairs: logit_difference(out[:, -1].cpu(), p).mean()
                        ).numel()
            return cells

        ours, through_hooks = (partial(probes.measure, "patching", each, task) for each in (model, hooked))
        times = in_turn({"theirs": (theirs, 1), "ours": (ours, 1), "hooks": (through_hooks, 1)}, device, rounds=5)
        print(
            f"| {width} | {median(times['theirs']):.2f} | {theirs()} | {median(times['ours']):.2f} "
            f"| {(ours().metric == 'recovery').sum()} | {ratio(times['theirs'], times['ours'])} "
            f"| {median(times['hooks']):.2f} s |"
        )


def phase(device: str) -> None:
    """A step of `phase-keys`: with its penalty and its batch, against the same written plainly."""
    spec = plan("phase-keys", {"seeds": 1, "part": {}, "train.device": device}).runs[0].spec
    run, stage, steps = spec.architecture(), spec.training(), 40
    model, clock = PlainPhase(run.initial_weights(0)).to(device), count()
    optimiser = torch.optim.AdamW(model.parameters(), stage.lr, weight_decay=stage.weight_decay)
    mix = [run.task.subtask(name) for name in stage.mix]

    def plainly() -> None:
        for _ in range(steps):
            batch = stage.batch(mix, next(clock))
            optimiser.zero_grad()
            keys = (batch.extras[f"{name}_key"].to(device) for name in ("domain", "operation"))
            model.loss(batch.tokens.to(device), *keys, batch.labels.to(device)).backward()
            optimiser.step()

    def ours(tuned: bool) -> tuple[Trainer, Work]:
        trainer = Trainer([run], [stage], Execution(device, tuned))
        return trainer, (lambda: trainer.advance(trainer.step + steps), steps)

    (trainer, tuned), (_, hooked) = ours(True), ours(False)
    plainly(), tuned[0]()
    apart = (trainer.weights(0)["unembed.weight"] - model.unembed.detach().cpu()).abs().max()
    times = in_turn({"plain": (plainly, steps), "tuned": tuned, "hooked": hooked}, device)
    print(f"| plain, ms | default, ms | ratio | train.tuned = false, ms | read-outs apart after {steps} steps |")
    plain, fast, slow = (1e3 * median(each) for each in times.values())
    print(f"| {plain:.1f} | {fast:.1f} | {ratio(times['plain'], times['tuned'])} | {slow:.1f} | {apart:.0e} |")


def sampling(device: str) -> None:
    began = perf_counter()
    task = tasks.create("hierarchy", v=32, m=8, L=5, P=10**6)
    print(f"A million sentences of 32 tokens, split and with every ancestor: {perf_counter() - began:.1f} s")
    began = perf_counter()
    task.grammar.sample(10**6, np.random.default_rng(0))
    print(f"The sampler alone: {perf_counter() - began:.1f} s")


def scaling(device: str) -> None:
    """Whole studies, report included, on a pool that is already warm."""

    def seconds(settings: dict) -> float:
        with tempfile.TemporaryDirectory() as out:
            began = perf_counter()
            studies.run("quickstart", out, overrides=SMALL | settings, device=device, quiet=True)
            return perf_counter() - began

    seconds({"train.steps": 2})
    unit = seconds({})
    print(f"| study | seconds | ratio |\n| 10 runs, 8,192 examples | {unit:.1f} | 1.0 |")
    larger = {"100 runs": {"seeds": 100}, "82,012 examples": TENFOLD}
    for name, settings in larger.items():
        time = seconds(settings)
        print(f"| {name} | {time:.1f} | {time / unit:.1f} |")

    # A training step costs the same whatever the task's size, so a whole study would hide how probing grows.
    times = in_turn({"0": one_checkpoint(SMALL, device), "1": one_checkpoint(SMALL | TENFOLD, device)}, device)
    print(f"| probing alone, 8,192 examples | {median(times['0']):.3f} | 1.0 |")
    print(f"| probing alone, 82,012 examples | {median(times['1']):.3f} | {ratio(times['1'], times['0'])} |")


def main() -> None:
    parts = {"training": training, "sequences": sequences, "parity": parity, "opt-in": opt_in, "profile": profile}
    parts |= {"probing": probing, "patching": patching, "phase": phase, "sampling": sampling, "scaling": scaling}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    capability = torch.backends.cpu.get_cpu_capability()
    print(f"{platform.machine()} {capability}, {os.cpu_count()} cores, torch {torch.__version__}, {arguments.device}")
    keep_freed_memory()  # as workers do; the baseline gets the same benefit
    with one_thread():
        for name in arguments.only:
            print(f"\n{name}")
            parts[name](arguments.device)


if __name__ == "__main__":
    main()
