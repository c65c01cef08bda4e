"""Each kind of file gives back the state that was saved, and whatever does not fit the model is refused."""

import json
from argparse import Namespace
from collections import defaultdict, deque
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file, save_model
from torch import nn

from reachlens.models.saved.files import locate, read_state
from reachlens.models.saved.fitting import fitted
from reachlens.studies import InputError


def network(seed=0, width=4):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(3, width), nn.BatchNorm1d(width), nn.Linear(width, 2))


STATE = network().state_dict()


def under(prefix, state=STATE):
    return {prefix + key: value for key, value in state.items()}


def loaded(path, model=None, prefix=None):
    return fitted(read_state(locate(path), prefix), (model or network(1)).state_dict(keep_vars=True))


def optimizer_state():
    optimizer = torch.optim.Adam((model := network()).parameters())
    model(torch.randn(5, 3)).sum().backward()
    optimizer.step()
    return optimizer.state_dict()


def in_shards(path):
    path.mkdir()
    homes = {key: f"model-{place % 2}.safetensors" for place, key in enumerate(STATE)}
    for name in set(homes.values()):
        save_file({key: STATE[key] for key in STATE if homes[key] == name}, path / name)
    (path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": homes}))


class Config(dict):
    pass


EXTRAS = {"history": defaultdict(list, loss=[np.float64(0.5)]), "recent": deque([1]), "numbers": np.ones(2)}
SAVERS = {
    "safetensors": lambda path: save_file(STATE, path),
    "torch": lambda path: torch.save(STATE, path),
    "torch's older format": lambda path: torch.save(STATE, path, _use_new_zipfile_serialization=False),
    "beside an optimiser": lambda path: torch.save({"opt": optimizer_state(), "model": STATE, "step": 3}, path),
    "under a name of its own": lambda path: torch.save({"opt": optimizer_state(), "mine": STATE}, path),
    "beside objects": lambda path: torch.save({"args": Namespace(out=Path("x")), "model": STATE}, path),
    "among other containers": lambda path: torch.save(Config(model=STATE, **EXTRAS), path),
    "torch.compile": lambda path: torch.save(torch.compile(network()).state_dict(), path),
    "DataParallel": lambda path: torch.save(nn.DataParallel(network()).state_dict(), path),
    "inside several wrappers": lambda path: save_file(under("backbone._orig_mod.module."), path),
    "shards": in_shards,
}


@pytest.mark.parametrize("kind", SAVERS)
def test_the_saved_state_comes_back(kind, tmp_path):
    SAVERS[kind](tmp_path / "file")
    torch.testing.assert_close(loaded(tmp_path / "file"), dict(STATE), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({key: STATE[key] for key in STATE if key != "1.running_mean"}, r"1 missing key \(1.running_mean\)"),
        (STATE | {"3.weight": torch.ones(1)}, r"1 unexpected key \(3.weight\)"),
        (under("student.") | under("teacher."), "9 unexpected keys .* with a prefix"),
        (network(width=5).state_dict(), r"0.weight has the shape \(5, 3\), and the model's has \(4, 3\)"),
        (STATE | {"0.weight": STATE["0.weight"].to(torch.int8)}, "0.weight is torch.int8"),
        ({"step": 3}, "holds no state dict"),
        (torch.ones(2), "holds a Tensor"),
        (network(), "a whole pickled object.*save model.state_dict"),
    ],
)
def test_a_state_that_does_not_fit_is_refused(content, message, tmp_path):
    torch.save(content, tmp_path / "file")
    with pytest.raises(InputError, match=message):
        loaded(tmp_path / "file")


@pytest.mark.parametrize("is_nested", [True, False])
def test_a_prefix_picks_one_of_two_models(is_nested, tmp_path):
    other = network(2).state_dict()
    torch.save({"model": other, "ema": STATE} if is_nested else under("model.", other) | under("ema."), tmp_path / "f")
    torch.testing.assert_close(loaded(tmp_path / "f", prefix="ema"), dict(STATE))
    with pytest.raises(InputError, match=r"none of its keys starts with 'best\.'; they start with .*ema"):
        loaded(tmp_path / "f", prefix="best")


def test_one_of_two_tied_weights_is_enough_and_two_must_agree(tmp_path):
    untied, tied = (nn.Sequential(nn.Embedding(5, 3), nn.Linear(3, 5, bias=False)) for _ in range(2))
    tied[1].weight = tied[0].weight
    save_model(tied, tmp_path / "tied")
    torch.testing.assert_close(loaded(tmp_path / "tied", tied), dict(tied.state_dict()))
    with pytest.raises(InputError, match="1 missing key"):
        loaded(tmp_path / "tied", untied)
    save_model(untied, tmp_path / "untied")
    with pytest.raises(InputError, match="differ, and the model ties them"):
        loaded(tmp_path / "untied", tied)


class MakesAFile:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


@pytest.mark.parametrize("is_zip", [True, False])
def test_loading_runs_no_code_of_the_file(is_zip, tmp_path):
    path, made = tmp_path / "file", tmp_path / "made"
    torch.save({"model": STATE, "hook": MakesAFile(made)}, path, _use_new_zipfile_serialization=is_zip)
    if is_zip:
        assert loaded(path).keys() == STATE.keys()
    else:
        with pytest.raises(InputError, match="only running its code could load"):
            loaded(path)
    assert not made.exists()
    torch.load(path, weights_only=False)["hook"].close()
    assert made.exists()


def test_a_file_that_is_not_whole_is_refused_by_name(tmp_path):
    def refuses(content, message):
        (tmp_path / "step5").write_bytes(content)
        with pytest.raises(InputError, match=f"step5 {message}"):
            loaded(tmp_path / "step5")

    for kind in ("safetensors", "torch"):
        SAVERS[kind](tmp_path / kind)
        refuses((tmp_path / kind).read_bytes()[:-30], "cannot be read")
    refuses(b"", "is empty")
    refuses(b"version https://git-lfs", "is a Git LFS pointer")
    in_shards(tmp_path / "shards")
    (tmp_path / "shards" / "model-1.safetensors").unlink()
    with pytest.raises(InputError, match="lacks the shard model-1"):
        loaded(tmp_path / "shards")
