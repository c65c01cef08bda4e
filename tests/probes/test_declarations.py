"""A probe gives only the metrics and controls that it declares, and each row once."""

import subprocess
import sys

import pytest

from reachlens import models, probes, tasks
from reachlens.core.records.measures import Signal, Uses
from reachlens.probes import PROBES
from reachlens.probes.behaviour import Behaviour
from reachlens.probes.catalogue import DECLARED, plugin_metric
from reachlens.probes.probe import Measurement, Row

LOSS = Row("heldout_loss", 1.0)


def checked(rows, signals=()):
    class Giving(Behaviour):
        def measure(self, checkpoint):
            return Measurement(rows)

        def signals(self):
            return list(signals)

    return Giving(None, ()).checked_measure(None).rows


def test_declared_rows_pass_if_any_coordinate_tells_them_apart():
    changes = {"site": "s", "position": 0, "variable": "a", "control": "a-only", "coordinates": {"head": 0}}
    rows = [LOSS, *(LOSS._replace(**{key: value}) for key, value in changes.items())]
    assert checked(rows, [Signal("s", "s", "scale", "heldout_loss", None)]) == rows


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([Row("los", 1.0)], "behaviour: the metric 'los' is not declared"),
        ([Row("train_loss", 1.0, control="a-only")], "the control 'a-only' of train_loss is not declared"),
        ([LOSS._replace(coordinates={"part": "a"})], "have a column 'part'"),
        ([LOSS, LOSS._replace(value=2.0)], "heldout_loss.* twice"),
        ([LOSS._replace(coordinates=each) for each in ({"a": 1, "b": 2}, {"b": 2, "a": 1})], "twice"),
    ],
)
def test_an_undeclared_or_repeated_row_is_an_error(rows, message):
    with pytest.raises(ValueError, match=message):
        checked(rows)


def test_a_signal_of_an_undeclared_metric_is_an_error():
    with pytest.raises(ValueError, match="the metric 'los' is not declared"):
        checked([LOSS], [Signal("s", "s", "scale", "los", None)])


def test_every_probe_declares_its_metrics_and_a_name_means_one_thing():
    assert list(DECLARED) == list(PROBES.summaries) == [PROBES.load(name).name for name in DECLARED]
    every = {metric for metrics in DECLARED.values() for metric in metrics}
    assert len(every) == len({metric.name for metric in every})
    assert all(DECLARED.values())
    assert not any("." in metric.name for metric in every)


def test_a_plug_in_margin_is_declared_with_its_controls():
    @probes.define(margin=True)
    def first(heldout):
        return heldout.logits[:, 0]

    task = tasks.create("fixed", seed=0)
    rows = probes.measure(first, models.create("transformer", task), task)
    metric = plugin_metric("first.margin")
    assert set(rows.control) == {"none", *metric.controls}
    assert Uses.INTERNALS in metric.uses
    assert Uses.LATER_CHECKPOINT not in metric.uses


def test_the_catalogue_imports_no_torch():
    code = "import sys, reachlens.probes.catalogue; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
