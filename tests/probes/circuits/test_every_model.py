"""Whatever the task and the model, a probe gives rows, or is refused before training with the reason."""

import pytest

from reachlens import models, probes, tasks
from reachlens.core.errors import InputError
from reachlens.studies.planning.plan import plan

PROBES = ("attention", "lens", "attribution", "ablation")
TASKS = {
    "fixed": {"n_a": 16, "n_b": 16, "modulus": 5},
    "routing": {},
    "syntax": {"keys": False},
    "recall": {"pairs": 2, "vocabulary": 6, "heldout": 32},
    "parity": {"bits": 12, "heldout": 32},
    "hierarchy": {"P": 60},
}
SMALL = {"d_model": 8, "n_layers": 1, "n_heads": 2}


@pytest.mark.parametrize(
    ("task", "model", "options", "usable"),
    [
        *((task, "transformer", SMALL, PROBES) for task in ("fixed", "syntax", "hierarchy")),
        ("recall", "attention-only", SMALL, PROBES),
        ("fixed", "phase", {"d_model": 4, "d_mlp": 8}, ("attention", "lens", "ablation")),
        ("parity", "mlp", {}, ("lens",)),
        ("routing", "two-path", {}, ("lens",)),
        ("hierarchy", "cnn", {"channels": 8}, ("lens",)),
        ("fixed", "none", {}, ()),
    ],
)
def test_a_probe_measures_or_is_refused_before_training(task, model, options, usable):
    study = {"task": {"name": task, **TASKS[task]}, "model": {"name": model, **options}, "seeds": 1, "primary": []}
    for probe in sorted(set(PROBES) - set(usable)):
        with pytest.raises(InputError, match=f"{probe} needs (a transformer|a model|every layer to add)"):
            plan(study | {"probes": [probe]})
    if usable:
        plan(study | {"probes": list(usable)})
        made = tasks.create(task, **TASKS[task])
        untrained = models.create(model, made, **options)
        for probe in usable:
            assert probes.measure(probe, untrained, made, examples=8).value.notna().any()
