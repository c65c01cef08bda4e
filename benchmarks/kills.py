"""Kills `reachlens run` at random moments until it finishes, and compares the folder with an unbroken run's.

python benchmarks/kills.py [--kills 26] [--seed 0] [--jobs 2] [STUDY...]
"""

import argparse
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

STUDIES = {
    "plain": """
        seeds = 2
        task = { name = "fixed", n_a = 16, n_b = 16, modulus = 5 }
        model = { d_model = 8 }
        train = { steps = 400, batch_size = 32, checkpoints = 8, keep = 4 }
        sweep = { "task.density" = [0.5, 1.0] }
    """,
    "staged": """
        seeds = 1
        controls = []
        probes = ["subtasks"]
        primary = []
        task = { name = "syntax" }
        model = { name = "phase", d_model = 4, d_mlp = 8 }
        probe.subtasks = { examples = 64, names = ["ADD/0", "MIN/0"] }
        sweep = { "train.stage2.retention" = ["none", "replay", "echo", "echo-bank"] }
        [train]
        steps = 200
        batch_size = 16
        bank_size = 32
        checkpoints = 4
        keep = 2
        mix = ["ADD/0", "SUB/0"]
        stage2 = { steps = 120, mix = ["MIN/0"] }
    """,
    "forked": """
        seeds = 2
        controls = []
        task = { name = "fixed", n_a = 16, n_b = 16, modulus = 5 }
        model = { d_model = 8 }
        train = { steps = 400, batch_size = 32, checkpoints = 8, keep = 2 }
        fork = { step = 50, copies = 2, edit.pause = { action = "freeze", part = "L0H0", steps = 100 } }
    """,
}
# The command itself, but saving so often that many kills land on a write.
COMMAND = """
import signal, sys
from importlib.abc import MetaPathFinder

signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background command inherits it ignored
from reachlens.studies.cli.launch import main

class Hasten(MetaPathFinder):
    def find_spec(self, name, *_):
        if name == "reachlens.studies.running.runner":
            from reachlens.studies.running import train_job
            train_job.SAVE_EVERY_SECONDS = 0.05

sys.meta_path.insert(0, Hasten())
print("started", file=sys.stderr, flush=True)
main()
"""
KINDS = ("Ctrl-C", "command", "worker", "all")
PHASES = {"start-up": 2, "worker start-up": 1, "training": 7, "report": 1}  # and how often each is aimed at
MARKS = {"start-up": "started", "worker start-up": "to train", "report": "Writing the report"}
PATIENCE_SECONDS = 60


class Command:
    """`reachlens run` in a process group of its own. Its standard error closes when the last of its processes ends."""

    def __init__(self, study: Path, out: Path, *options: str) -> None:
        self.out, self.lines, self.began = out, [], time.time()
        self.reached: dict[str, float] = {}
        arguments = [sys.executable, "-c", COMMAND, "run", study, "--out", out, *options]
        self.process = subprocess.Popen(
            arguments, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, start_new_session=True
        )
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    def _listen(self) -> None:
        with self.process.stderr as errors:
            for line in errors:
                self.lines.append(line)
                self.reached |= {phase: time.time() for phase, mark in MARKS.items() if mark in line}

    def wait_for(self, phase: str) -> None:
        """Or for a later phase, or the end."""
        enough = list(PHASES)[list(PHASES).index(phase) :]
        while self.process.poll() is None and self.phase() not in enough:
            time.sleep(0.01)

    def phase(self) -> str | None:
        with suppress(FileNotFoundError):
            if any(path.stat().st_mtime > self.began for path in self.out.glob(".progress/*")):
                self.reached.setdefault("training", time.time())
        return next((phase for phase in reversed(PHASES) if phase in self.reached), None)

    def kill(self, kind: str, rng: random.Random) -> str | None:
        """What it killed: the command, where there is no worker at work; and nothing, if that has ended."""
        if self.process.poll() is not None:
            return None
        with suppress(psutil.Error, ProcessLookupError):
            children = psutil.Process(self.process.pid).children()
            workers = [each for each in children if any("LokyProcess" in word for word in each.cmdline())]
            if kind == "worker" and workers and self.phase() != "report":
                rng.choice(workers).kill()
            elif kind in ("worker", "command"):
                self.process.kill()
                return "command"
            else:
                os.killpg(self.process.pid, signal.SIGINT if kind == "Ctrl-C" else signal.SIGKILL)
            return kind
        return self.kill(kind, rng)

    def end(self, patience: float | None = PATIENCE_SECONDS) -> int:
        self._listener.join(patience)
        if self._listener.is_alive():
            os.killpg(self.process.pid, signal.SIGKILL)
            raise AssertionError(f"a process was left behind:\n{''.join(self.lines)}")
        assert not any("Traceback" in line or "damaged" in line for line in self.lines), "".join(self.lines)
        return self.process.wait()


def _untimed(pairs: list[tuple[str, object]]) -> dict[str, object]:
    return {key: each for key, each in pairs if key not in ("seconds", "checksum")}


def contents(folder: Path) -> dict[str, object]:
    """Every file but the locks, less the seconds that runs took and the figures, which are drawn from the rest."""
    found: dict[str, object] = {}
    for path in (path for path in folder.rglob("*") if path.is_file() and path.name != ".lock"):
        name = path.relative_to(folder).as_posix()
        if path.name in ("run.json", "manifest.json") or path.match("forks/*/*.json"):
            found[name] = json.loads(path.read_bytes(), object_pairs_hook=_untimed)
        else:
            found[name] = None if path.suffix in (".svg", ".pdf", ".html") else path.read_bytes()
    return found


def differences(folder: Path, unbroken: Path) -> list[str]:
    ours, theirs = contents(folder), contents(unbroken)
    return sorted(name for name in ours | theirs if ours.get(name, "absent") != theirs.get(name, "absent"))


@dataclass(frozen=True)
class Kill:
    kind: str
    phase: str
    left_unfinished: bool
    seconds: float
    """Until its last process had ended."""


def trial(study: Path, n_kills: int, jobs: int, rng: random.Random) -> None:
    unbroken = Command(study, study.with_name("unbroken"), f"--jobs={jobs}")
    unbroken.wait_for("report")
    assert unbroken.end(None) == 0, "".join(unbroken.lines)
    times = [*(unbroken.reached[phase] for phase in PHASES), time.time()]
    lengths = {phase: end - start for phase, start, end in zip(PHASES, times, times[1:], strict=False)}
    lengths["training"] /= 3  # so that a folder takes several kills

    kills, folders = [], 0
    while len(kills) < n_kills:
        out, status = study.with_name(f"killed-{folders}"), None
        while status != 0:
            command, kind = Command(study, out, f"--jobs={jobs}"), None
            if len(kills) < n_kills:
                aim = rng.choices(list(PHASES), list(PHASES.values()))[0]
                command.wait_for(aim)
                time.sleep(rng.uniform(0, lengths[command.phase() or aim]))
                phase, at, kind = command.phase(), time.time(), command.kill(rng.choice(KINDS), rng)
            status = command.end(PATIENCE_SECONDS if kind else None)
            if kind and status:
                kills.append(Kill(kind, phase, any(out.glob("runs/*/resume.safetensors")), time.time() - at))
                print(study.stem, kills[-1], file=sys.stderr)
            assert status == 0 or kind, "".join(command.lines)
        assert not (different := differences(out, unbroken.out)), f"{out} differs in {different}"
        folders += 1
    print(f"{study.stem}: {len(kills)} kills over {folders} folders, each bit for bit as the unbroken one")
    print("  by kind:", dict(Counter(kill.kind for kill in kills)))
    print("  by phase:", dict(Counter(kill.phase for kill in kills)))
    print("  inside a run:", sum(kill.left_unfinished and kill.phase == "training" for kill in kills))
    longest = {
        kind: round(max(kill.seconds for kill in kills if kill.kind == kind), 1) for kind in {k.kind for k in kills}
    }
    print("  most seconds until no process was left:", longest, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", metavar="STUDY", help="plain or staged (default: both)")
    parser.add_argument("--kills", type=int, default=26, help="for each study")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=2)
    given = parser.parse_args()
    rng = random.Random(given.seed)
    for name in given.studies or STUDIES:
        with tempfile.TemporaryDirectory() as scratch:
            study = Path(scratch, f"{name}.toml")
            study.write_text(STUDIES[name])
            trial(study, given.kills, given.jobs, rng)


if __name__ == "__main__":
    main()
