"""Which files count as the user's own."""

from importlib import import_module

import pytest

from reachlens.core.plugins.own_code import is_own_file


@pytest.mark.parametrize("folder", ["core", "tasks", "models", "probes", "reports", "studies"])
def test_no_folder_of_the_package_is_the_users(folder):
    assert not is_own_file(import_module(f"reachlens.{folder}").__file__)


def test_another_file_of_the_checkout_is_the_users():
    assert is_own_file(__file__)
