"""Apple's MPS has no float64. Here the CPU stands in for it, and refuses that type on whatever was sent there."""

from weakref import WeakSet

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

from reachlens.core.errors import InputError
from reachlens.studies.planning.plan import plan
from reachlens.studies.running.stacking import training_jobs
from reachlens.studies.store.folder import Folder
from reachlens.studies.store.manifest import write_plan

MPS = torch.device("mps")


def is_mps(value):
    return isinstance(value, str | torch.device) and str(value).startswith("mps")


class SimulatedMps(TorchFunctionMode):
    """What is computed from a tensor on the device is on it too. It is known by its storage."""

    def __init__(self):
        self.storages, self.calls = WeakSet(), 0

    def holds(self, value):
        return isinstance(value, torch.Tensor) and not value.is_sparse and value.untyped_storage() in self.storages

    def __torch_function__(self, function, types, args=(), kwargs=None):
        given, name = tree_leaves((args, kwargs)), getattr(function, "__name__", "")
        if name in ("device", "_parse_to"):
            return function(*args, **kwargs or {})
        if name == "__get__" and self.holds(args[0]) and function.__self__.__name__ in ("device", "is_mps"):
            return MPS if function.__self__.__name__ == "device" else True
        places = [each for each in given if isinstance(each, str | torch.device) and str(each) in ("cpu", "mps")]
        if name == "cpu" or places:
            lands = any(map(is_mps, places))
        elif name == "to" and isinstance(given[1], torch.Tensor):
            lands = self.holds(given[1])
        else:
            lands = self.holds(args[0]) if name == "copy_" else any(map(self.holds, given))
        args, kwargs = tree_map(lambda each: "cpu" if is_mps(each) else each, (args, kwargs or {}))
        found = function(*args, **kwargs)
        if name in ("to", "cpu") and found is args[0] and self.holds(found) != lands:
            found = found.clone()
        for each in tree_leaves(found) if lands else ():
            if isinstance(each, torch.Tensor) and not each.is_sparse:
                if each.dtype in (torch.float64, torch.complex128):
                    raise TypeError(f"the MPS framework doesn't support float64, in {name}")
                self.storages.add(each.untyped_storage())
                self.calls += 1
        return found


@pytest.fixture(autouse=True)
def _a_mac(monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)


def test_auto_leaves_a_float64_loss_on_the_cpu():
    auto = {"train.device": "auto", "seeds": 1}
    assert plan("grokking-small", auto).devices == ["cpu"]
    assert plan("grokking-small", auto | {"train.loss_precision": "float32"}).devices == ["mps"]


def test_a_float64_loss_on_mps_is_refused():
    with pytest.raises(InputError, match=r'^train\.loss_precision: mps has no float64; use "float32", or --device cpu'):
        plan("grokking-small", {"train.device": "mps"})


def test_the_simulation_refuses_float64_on_the_device_alone():
    with SimulatedMps():
        there = torch.ones(2).to("mps") * 2
        assert there.cpu().double().sum() == 4
        with pytest.raises(TypeError, match="float64"):
            there.double()


@pytest.mark.parametrize(
    ("name", "probes"),
    [
        ("induction", ["attention", "lens", "attribution", "ablation", "weights", "spectrum", "gradients", "llc"]),
        ("grokking-small", ["reachability", "fourier"]),
    ],
)
def test_a_run_and_its_probes_make_no_float64_on_the_device(name, probes, tiny_size, tmp_path):
    short = {"train.device": "mps", "train.steps": 2, "train.checkpoints": 2, "train.keep": 2}
    short["train.loss_precision"] = "float32"
    planned = plan(name, tiny_size(name) | short | {"seeds": 1, "controls": [], "primary": [], "probes": probes})
    write_plan(folder := Folder(tmp_path), planned)
    with SimulatedMps() as device:
        training_jobs(folder, planned.runs[-1:], 1, None)[0]()
    record = folder.run(planned.runs[-1].spec.id).record()
    assert (record.get("error"), set(record["probes"]), device.calls > 0) == (None, {"behaviour", *probes}, True)
