"""torch promises nothing of its private names, so the range of its versions ends at the last one that was checked."""

import tomllib
from operator import attrgetter
from pathlib import Path

import pytest
import torch
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[1]
LAST_CHECKED = (2, 14)  # to raise it, run the tests with the new release


def test_no_later_release_is_allowed():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    (allowed,) = (each.specifier for each in map(Requirement, project["dependencies"]) if each.name == "torch")
    major, minor = LAST_CHECKED
    assert (f"{major}.{minor}.0" in allowed, f"{major}.{minor + 1}.0" in allowed) == (True, False)


@pytest.mark.parametrize(
    ("make", "names"),
    [
        (torch.nn.Identity, ["_parameters", "_buffers", "_modules", "_forward_hooks", "_forward_pre_hooks"]),
        (lambda: torch.compile(torch.nn.Identity(), backend="eager"), ["_orig_mod"]),
        (torch.Tensor, ["_base", "_version"]),
        (lambda: torch, ["ops.aten._softmax_backward_data", "utils._pytree.tree_leaves", "utils._pytree.tree_map"]),
    ],
)
def test_the_installed_torch_has_the_private_names_that_are_used(make, names):
    attrgetter(*names)(make())
