"""Likely slips in a table get a note before training, and a sound table gets none."""

from itertools import product

import pytest

from reachlens import tasks
from reachlens.studies.planning.plan import plan

ROWS = [(a, b, (a + b) % 3) for a, b in product(range(6), repeat=2)]


def written(tmp_path, header, rows):
    (path := tmp_path / "t.csv").write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]))
    return path


@pytest.mark.parametrize(
    ("header", "rows", "note", "meant"),
    [
        ("a,b,label", [(a, b, float(c) if a else c) for a, b, c in ROWS], "'0' beside '0.0', and 2 more", None),
        ("a,b,label", [(("SMALL", "small", *"cdef")[a], b, c) for a, b, c in ROWS], "'SMALL' beside 'small'", None),
        ("a,Answer,b", [(a, c, b) for a, b, c in ROWS if b < 3], "column 'Answer' is an input", {"label": "b"}),
        ("a,b,is_test,label", [(a, b, a == b, c) for a, b, c in ROWS], "'is_test' is an input", {"inputs": ["a", "b"]}),
        ("a,b,isTrain,label", [(a, b, a == b, c) for a, b, c in ROWS], "'isTrain' is an input", {"inputs": ["a", "b"]}),
    ],
)
def test_a_slip_is_noted_unless_the_options_say_that_it_is_meant(header, rows, note, meant, tmp_path, cli):
    path = written(tmp_path, header, rows)
    assert sum(note in each for each in plan(path, {"seeds": 1}).notes) == 1
    assert note in cli("audit", path).stdout
    assert meant is None or tasks.create("table", path=path, **meant).doubts() == []


@pytest.mark.parametrize("header", ["a,b,label", "x,y,result", "latest,value,sum"])
def test_a_sound_table_has_no_note(header, tmp_path):
    assert tasks.create("table", path=written(tmp_path, header, ROWS)).doubts() == []
