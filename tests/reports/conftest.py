import numpy as np
import pandas as pd
import pytest

from reachlens.core.records.measures import Signal
from reachlens.probes.catalogue import DECLARED, plugin_metric
from reachlens.reports.analysis.evidence import Evidence, RunEvidence

TASK = {"name": "task"}


class Arrays(dict):
    def steps(self, name):
        return self["steps"]


def make_evidence(steps, runs, primary=("signal",), kind="margin"):
    """Evidence from curves. A run is a dict: `accuracy`, `signals`, and optionally seed, density, regime, arrays."""
    made, curves = [], []
    for place, run in enumerate(runs):
        signals = {name: Signal(name, name, kind, name, "site", array=name) for name in run["signals"]}
        arrays = Arrays(run.get("arrays", {}), steps=list(steps))
        point, audit = {"task.density": run.get("density", 1.0)}, {"floor": 0.06, "ceiling": 1.0}
        made.append(
            RunEvidence(
                str(place), run.get("seed", place), run.get("regime", "main"), point, audit, signals, arrays, TASK, {}
            )
        )
        curves.append((str(place), "heldout_accuracy", None, run["accuracy"]))
        curves.append((str(place), "heldout_loss", None, 1 - np.asarray(run["accuracy"])))
        curves += [(str(place), name, "site", values) for name, values in run["signals"].items()]
    ids, metrics, sites, values = zip(*curves, strict=True)
    columns = {"run": ids, "metric": metrics, "site": sites}
    rows = pd.DataFrame({name: pd.Categorical(column).repeat(len(steps)) for name, column in columns.items()})
    rows = rows.assign(step=np.tile(steps, len(ids)), value=np.concatenate(values), variable=None, control="none")
    own = {name for run in runs for name in run["signals"]}
    return Evidence(
        "simulated",
        rows.assign(probe="own"),
        made,
        list(primary),
        DECLARED | {"own": [*map(plugin_metric, own)]},
        amount="task.density",
    )


@pytest.fixture(scope="session")
def evidence_from():
    return make_evidence
