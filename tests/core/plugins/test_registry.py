"""A registry loads its own names, and the plug-ins of its own kind."""

import pytest

from reachlens import tasks
from reachlens.core.errors import InputError
from reachlens.core.plugins.finder import Finder
from reachlens.core.plugins.registry import Registry


def test_a_plug_in_is_adapted_once_and_only_by_the_registry_of_its_kind():
    plugin = Finder()(tasks.TASKS, tasks.define(a=4, b=4)(lambda a, b: a))
    assert tasks.TASKS.load(plugin) is tasks.TASKS.load(plugin)
    with pytest.raises(InputError, match="unknown control"):
        Registry("control", "reachlens").load(plugin)
