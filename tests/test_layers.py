"""Which folder may import which."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
MAY_IMPORT = {"tasks": set(), "models": {"tasks"}, "probes": {"tasks", "models"}, "reports": set()}


@pytest.mark.parametrize("folder", MAY_IMPORT)
def test_imports_flow_one_way(folder):
    imported = set()
    for path in (ROOT / folder).rglob("*.py"):
        to_root = r"\." * len(path.relative_to(ROOT).parts)
        pattern = rf"(?:from {to_root}(?: import )?|(?:from|import) reachlens(?:\.| import ))(\w+)"
        imported |= set(re.findall(pattern, path.read_text(encoding="utf-8")))
    assert imported == MAY_IMPORT[folder]


def test_the_analyses_import_no_section():
    importing = [path.name for path in (ROOT / "reports").glob("*.py") if b"from .sections" in path.read_bytes()]
    assert importing == ["report.py"]
