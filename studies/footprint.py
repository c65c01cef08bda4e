"""The memory and disk that runs need, from their sizes alone. The factors are fitted with benchmarks/memory.py."""

from collections.abc import Sequence
from itertools import accumulate
from operator import mul

from ..probes import PROBES
from ..probes.checkpoint import CHUNK_PAIRS, SAMPLE_PER_TOKEN, SMALLEST_SAMPLE
from .plan import PlannedRun

FLOAT = 4
PROCESS_BYTES = 300 * 10**6  # Python, torch and pandas
PLAIN_BYTES = 200 * 10**6  # TransformerLens
MAPPED_BYTES = 700 * 10**6  # address space that a process reserves and does not touch


def array_bytes(run: PlannedRun) -> int:
    """Of the arrays that grow with the task. They are held until the run ends."""
    stored, total = set(run.spec.training().stored_steps()), 0
    for request in run.probes:
        probe = PROBES.load(request.name)
        total += sum(probe.example_bytes(run.n_sites, step in stored) for step in request.steps(run.spec))
    return run.n_heldout * total


def checkpoint_bytes(run: PlannedRun) -> int:
    return FLOAT * run.n_weights * len(run.spec.training().stored_steps())


def first_stage_bytes(run: PlannedRun) -> int:
    return FLOAT * run.n_weights * len(run.spec.training().own_measured())


def resume_bytes(run: PlannedRun) -> int:
    """The weights and AdamW's two moments, with the arrays so far."""
    return 3 * FLOAT * run.n_weights + array_bytes(run)


def worker_bytes(run: PlannedRun, n_runs: int) -> int:
    """The peak resident memory of a worker that trains a stack of runs like this one."""
    weights, on_cpu = FLOAT * run.n_weights, run.spec.train["device"] == "cpu"
    examples = run.n_heldout * (1000 + 8 * run.n_classes)
    held = examples + array_bytes(run) + weights * (4 if on_cpu else 1)
    batch = max(stage.batch_size for stage in run.spec.training().stages)
    training = n_runs * 2 * weights + (n_runs if _is_tuned(run) else 1) * _pass_bytes(run, batch, _n_layers(run))
    peaks = training * on_cpu, weights + _probing_bytes(run), 3 * resume_bytes(run)
    return PROCESS_BYTES + PLAIN_BYTES * (not _is_tuned(run)) + n_runs * held + max(peaks)


def _is_tuned(run: PlannedRun) -> bool:
    return not run.n_weights or (run.spec.train["tuned"] and not run.untuned_because)


def _n_layers(run: PlannedRun) -> int:
    return max(run.n_sites - 1, 1)


def _alphabets(run: PlannedRun) -> Sequence[int]:
    return run.shape[3:]


def _width(run: PlannedRun) -> int:
    """Where the options do not say, that of a transformer with as many weights."""
    stated = run.spec.model.get("d_model")
    return stated if isinstance(stated, int) else int((run.n_weights / 12 / _n_layers(run)) ** 0.5)


def _pass_bytes(run: PlannedRun, n_examples: int, n_layers: int) -> int:
    """The activations of so many layers, and the logits."""
    width, hidden, n_positions = _width(run), run.spec.model.get("d_mlp"), len(_alphabets(run))
    hidden = 0 if run.spec.model.get("attn_only") else hidden if isinstance(hidden, int) else 4 * width
    if _is_tuned(run):  # examples share their prefixes, and attention holds a vector for each pair of positions
        tokens = sum(min(count, n_examples) for count in accumulate(_alphabets(run), mul))
        per_token = (5 + 2 * n_positions) * width + hidden
    else:
        tokens, per_token = n_examples * n_positions, 12 * width + 2 * hidden + 8 * n_positions
    return FLOAT * (tokens * per_token * n_layers + 3 * n_examples * run.n_classes)


def _probing_bytes(run: PlannedRun) -> int:
    n_positions = len(_alphabets(run))
    sample, queries = max(SMALLEST_SAMPLE, SAMPLE_PER_TOKEN * run.shape[0]), 4 * run.n_heldout
    chunk = min(4096, CHUNK_PAIRS // n_positions**2, max(sample, queries))
    streams = FLOAT * run.n_sites * _width(run) * (2 * queries + (sample + 2 * chunk) * n_positions)
    return streams + _pass_bytes(run, chunk, 1) + 6 * FLOAT * queries * run.n_classes
