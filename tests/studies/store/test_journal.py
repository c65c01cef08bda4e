import gc
import tracemalloc
from contextlib import closing

import pytest
import torch

from reachlens.core.errors import InputError
from reachlens.probes.probe import Measurement, Row
from reachlens.studies.store.folder import RunFolder
from reachlens.studies.store.journal import Journal, is_being_written, read_rows, read_whole

HEADING = {"spec": {"id": "run"}, "probes": {}, "bar": 0.5}


def measured(value):
    arrays = {"z": torch.full((3, 2), value).T, "a": torch.tensor([10, 10]).byte()}  # 10 is a line end
    return {"probe": Measurement([Row("metric", value, "site", 2, coordinates={"head": 1})], arrays)}


def values(so_far):
    return [(step, row.value) for step, row in so_far.rows("probe")]


@pytest.fixture
def folder(tmp_path):
    return RunFolder(tmp_path / "run")


def written(folder, steps):
    with closing(Journal(folder, HEADING)) as journal:
        marks = []
        for step in steps:
            journal.append(step, measured(float(step)), seconds=step)
            marks.append(journal.sync())
    return marks


def test_rows_arrays_and_notes_come_back_while_it_is_written(folder):
    assert (read_rows(folder), read_whole(folder), is_being_written(folder)) == (None, None, False)
    with closing(Journal(folder, HEADING)) as journal:
        for step, value in [(0, 0.1), (20, 0.2), (10, 0.3), (20, 0.4)]:
            journal.append(step, measured(value), hash="abc")
        assert is_being_written(folder)
        assert values(read_rows(folder)) == [(0, 0.1), (10, 0.3), (20, 0.4)]
    assert not is_being_written(folder)
    entry = read_whole(folder).entries[-1]
    assert (entry.rows, entry.notes) == ({"probe": measured(0.4)["probe"].rows}, {"hash": "abc"})
    assert list(entry.arrays["probe"]) == ["z", "a"]
    torch.testing.assert_close(entry.arrays["probe"], measured(0.4)["probe"].arrays, rtol=0, atol=0)


def test_a_kill_at_any_byte_loses_only_the_entry_that_was_being_written(folder):
    marks, content = written(folder, [0, 1]), folder.journal_file.read_bytes()
    for size in range(marks[0].size, marks[1].size):
        folder.journal_file.write_bytes(content[:size])
        assert values(read_rows(folder)) in ([(0, 0)], [(0, 0), (1, 1)])
        assert read_whole(folder).mark == marks[0]
    with closing(Journal(folder, HEADING, marks[0])) as journal:
        journal.append(2, measured(2.0))
    assert values(read_whole(folder)) == [(0, 0), (2, 2)]


def test_going_back_forgets_the_later_steps(folder):
    marks = written(folder, [0, 1, 2, 3])
    assert values(read_whole(folder, marks[1])) == [(0, 0), (1, 1)]
    with closing(Journal(folder, HEADING, marks[-1])) as journal:
        journal.forget_from(1)
        journal.append(2, measured(0.5))
    assert values(read_rows(folder)) == [(0, 0), (2, 0.5)]


@pytest.mark.parametrize("offset", [20, -1], ids=["rows", "arrays"])
def test_damage_before_the_end_is_named_and_not_gone_on_from(folder, offset):
    marks, content = written(folder, [0, 1, 2]), bytearray(folder.journal_file.read_bytes())
    content[marks[0].size + offset] ^= 1
    folder.journal_file.write_bytes(content)
    for until in (None, marks[-1]):
        with pytest.raises(InputError, match=r"journal\.bin: missing or damaged"):
            read_whole(folder, until)


def test_appending_keeps_nothing_and_rewrites_nothing(folder):
    with closing(Journal(folder, HEADING)) as journal:
        journal.append(0, measured(0.0))
        start = folder.journal_file.read_bytes()
        tracemalloc.start()
        for step in range(1000):
            journal.append(step, measured(1.0))
        gc.collect()
        kept = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
    assert kept < 100_000  # Python caches about half of that; the entries would take several times as much
    assert folder.journal_file.read_bytes().startswith(start)
