import os
import shutil
from functools import cache

import numpy as np
import pytest
from typer.testing import CliRunner

from reachlens import studies
from reachlens.models.training import one_thread
from reachlens.studies.cli import app

TINY = """
seeds = 3
[task]
name = "fixed"
n_a = 25
n_b = 25
modulus = 5
[model]
d_model = 16
[train]
steps = 300
batch_size = 128
lr = 0.01
checkpoints = 24
keep = 4
[sweep]
"task.density" = [0.1, 0.5, 1.0]
"""
BRIEF_TRAINING = {"train.steps": 60, "train.warmup": 5, "train.batch_size": 32, "train.checkpoints": 8}
BRIEF = BRIEF_TRAINING | {"model.d_model": 8}
SMALL = {
    "mechanism": {"task": {"name": "fixed", "n_a": 25, "n_b": 25, "modulus": 5}, "sweep": {}, "model.d_model": 16}
    | {
        "train": {"steps": 300, "batch_size": 128, "lr": 0.01, "checkpoints": 24, "keep": 3},
        "train.transplant_step": 40,
    }
    | {"probe": {"patching": {"pairs": 64}, "erasure": {"checkpoints": 2, "variables": ["u", "answer"]}}}
    | {"probe.steering": {"doses": [0, 1], "ranks": [1, 2], "subspace_steps": 5, "variables": "context", "pairs": 64}},
    "ancestors": BRIEF | {"task.P": 999, "train.keep": 2, "probe.ancestors.sentences": 64, "model.n_layers": 1},
    "hierarchy": BRIEF
    | {"seeds": 1, "train.checkpoints": 4, "sweep.task.P": [6, 60, 600], "model.n_layers": 1, "model.channels": 16}
    | {"probe.invariance.sentences": 16},
    "ladder": BRIEF_TRAINING
    | {"sweep.task.density": [0.05, 1.0], "sweep.task.name": ["fixed"], "part.routing.sweep.task.density": [0.074, 1.0]}
    | {"part.proof.task.queries": 2000, "part.proof.sweep.task.grid": [3, 16], "train.checkpoints": 3},
    "hard-holdouts": BRIEF_TRAINING
    | {"task.n_a": 16, "task.n_b": 16, "task.modulus": 7, "train.checkpoints": 4, "train.steps": 12}
    | {"model.d_model": 8, "seeds": 2, "control_seeds": 1}
    | {"sweep.task.holdout": ["cells"], "sweep.model.d_model": [4, 8], "sweep.task.density": [0.5, 1.0]}
    | {"part.operators.sweep": {"task.operator": ["table"]}, "part.uneven.sweep.task.density": [0.4]}
    | {"part.depth.sweep": {"model.name": ["attention-only"], "model.n_layers": [1, 2]}}
    | {"part.patience.sweep.task.operator": ["group"]},
    "grokking-small": BRIEF | {"task.modulus": 13, "train.steps": 20, "train.checkpoints": 5},
    "text": BRIEF | {"train.checkpoints": 3, "sweep.task.context": [1, 2], "sweep.task.P": [16, 128, 1024]},
}


@pytest.fixture(autouse=True)
def _one_thread():
    with one_thread():
        yield


@pytest.fixture(scope="session")
def tiny_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("studies") / "tiny.toml"
    path.write_text(TINY)
    return path


@pytest.fixture(scope="session")
def tiny(tiny_file, tmp_path_factory):
    """A whole study, run once. Tests that write to it use `tiny_copy`."""
    return studies.run(tiny_file, tmp_path_factory.mktemp("results") / "tiny", jobs=2, quiet=True)


@pytest.fixture(scope="session")
def small(tmp_path_factory):
    """Runs a built-in study, shrunk, once."""
    folder = tmp_path_factory.mktemp("small")
    words = np.random.default_rng(0).choice(["the ", "quick ", "brown ", "fox ", "<b>$x^$\n"], 4000)
    (folder / "<i>$a^$.txt").write_text("".join(words))

    @cache
    def run(name):
        own = SMALL[name] | ({"task.path": folder / "<i>$a^$.txt"} if name == "text" else {})
        return studies.run(name, folder / name, overrides={"seeds": 3} | own, jobs=2, quiet=True)

    return run


@pytest.fixture
def tiny_copy(tiny, tmp_path):
    return shutil.copytree(tiny.path, tmp_path / "copy")


@pytest.fixture
def no_figures(monkeypatch):
    """Drawing takes seconds, and most tests of the runner never look."""
    monkeypatch.setattr("reachlens.reports.drawing.draw", lambda panel: {"svg": b"<svg/>"})


@pytest.fixture
def cli():
    return lambda *arguments: CliRunner().invoke(app, [str(each) for each in arguments], catch_exceptions=False)


@pytest.fixture
def snapshot():
    """Each file under a folder, with its content and the time it was written."""

    def take(folder):
        files = [path for path in folder.rglob("*") if path.is_file() and path.name != ".lock"]
        return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in files}

    return take


@pytest.fixture(scope="session")
def program():
    """A program's path. Without it a test is skipped, except in CI, where it fails."""

    def find(*names):
        found = next(filter(None, map(shutil.which, names)), None)
        if found is None:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{names[0]} is not installed")
        return found

    return find
