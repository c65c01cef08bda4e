"""What the measures of progress cost at a checkpoint, in steps of training: `python benchmarks/progress.py`."""

from statistics import median
from time import process_time
from unittest.mock import patch

from reachlens.models.training.trainer import Trainer, keep_freed_memory, one_thread
from reachlens.probes.recorder import AtWeights, Recorder
from reachlens.studies.planning.plan import plan
from reachlens.studies.planning.probe_requests import ProbeRequest

STUDIES, PROBES = ("induction", "parity"), ("weights", "spectrum", "gradients", "llc")
CHECKPOINTS, INTERVAL = 10, 100


def costs(study: str) -> dict[str, float]:
    """Median CPU seconds of one step of a run that trains alone, and of each probe once the accuracy is measured."""
    spec = plan(study, {"seeds": [1000]}).runs[0].spec
    model, training = spec.architecture(), spec.training()
    trainer, seconds = Trainer([model], training.stages, training.execution), {name: [] for name in ("step", *PROBES)}
    probes = {name: ProbeRequest(name).create(model) for name in ("behaviour", *PROBES)}
    first, recorder = trainer.weights(0), Recorder(model.task, probes, training=training)
    recorder.first = lambda: first
    for step in range(INTERVAL, CHECKPOINTS * INTERVAL + 1, INTERVAL):
        began = process_time()
        trainer.advance(step)
        seconds["step"].append((process_time() - began) / INTERVAL)
        with patch("reachlens.probes.recorder.perf_counter", process_time):
            recorder.observe(step, AtWeights(model, trainer.weights(0), training.execution))
        for name in PROBES:
            seconds[name].append(recorder.seconds[name])
    return {name: median(each) for name, each in seconds.items()}


if __name__ == "__main__":
    keep_freed_memory()
    with one_thread():
        for study in STUDIES:
            found = costs(study)
            steps = (f"{name} {found[name] / found['step']:.1f}" for name in PROBES)
            print(f"{study}: a step takes {found['step'] * 1000:.2f} ms. In steps:", ", ".join(steps))
