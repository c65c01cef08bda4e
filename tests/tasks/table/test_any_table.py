"""Whatever a file holds, the answer is a task, or one line that names the file or the key."""

import csv
import json
from io import StringIO
from itertools import product

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from reachlens import tasks

HEADERS = [["left", "right", "label"], ["op", "left", "right", "result"], ["a", "b", "split", "parity", "label"]]
PAIRS = list(product(range(4), repeat=2))
TABLES = [
    [HEADERS[0], *([a, b, (a + b) % 3] for a, b in PAIRS)],
    [HEADERS[1], *([op, a, b, (a + b if op == "+" else a * b) % 4] for op in "+*" for a, b in PAIRS)],
    [HEADERS[2], *([a, b, "test" if a == b else "train", a % 2, (a - b) % 3] for a, b in PAIRS)],
]
NAMES = st.sampled_from([*dict.fromkeys(name for header in HEADERS for name in header), "context", "auto", "none", ""])
ODD = st.sampled_from(["train", "test", " ", "\u200b", "\n", '"', ";", "|", "nan", "1,5", "²", "x" * 200_000])
CELLS = NAMES | ODD | st.integers(0, 3) | st.text(max_size=3)
SYMBOLS = st.text("aZ7é,;\t|\"' .-", min_size=1, max_size=4).map(str.strip).filter(bool)
PLACES = st.integers(0, 400)
SHARES = st.floats(0, 1, allow_subnormal=False) | st.floats(allow_subnormal=False)
OPTIONS = st.lists(
    st.tuples(st.sampled_from(["label", "context", "split"]), NAMES)
    | st.tuples(st.sampled_from(["inputs", "latents"]), st.lists(NAMES, max_size=3))
    | st.tuples(st.sampled_from(["heldout", "density"]), SHARES)
    | st.just(("allow_leaks", True)),
    max_size=2,
).map(dict)


def examples(count):
    return settings(max_examples=count, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))


def saved(rows, **dialect):
    text = StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue().encode()


@pytest.fixture
def read(tmp_path):
    def create(content, **options):
        # A new name each time, since a file is known by its name, size and time.
        path = tmp_path / f"{hash(content)}.csv"
        path.write_bytes(content)
        try:
            return tasks.create("table", path=path, **options)
        finally:
            path.unlink()

    return create


def check_table(read, content, options):
    try:
        task = read(content, **options)
    except tasks.InputError as error:
        assert str(error).isprintable()
        assert len(str(error)) <= 1000
        assert str(error).startswith("task.") or str(error).partition(": ")[0].endswith(".csv")
        return
    audit = json.loads(json.dumps(task.audit(), allow_nan=False))
    assert (audit["train"] >= 2, audit["heldout"] >= 1) == (True, True)
    assert audit["leaked"] == 0 or options["allow_leaks"]
    assert len(task.words()["positions"]) == task.train.tokens.shape[1]


@examples(150)
@given(content=st.binary() | st.text('ab01,;\t|"\n\r ', max_size=60).map(str.encode), options=OPTIONS)
def test_any_bytes(read, content, options):
    check_table(read, content, options)


@examples(150)
@given(rows=st.lists(st.lists(CELLS, max_size=4), max_size=8), options=OPTIONS)
def test_any_cells(read, rows, options):
    check_table(read, saved(rows), options)


@examples(300)
@given(
    table=st.sampled_from(TABLES),
    changes=st.lists(st.tuples(PLACES, PLACES, st.lists(CELLS, max_size=2)), max_size=2),
    added=st.lists(st.tuples(PLACES, st.sampled_from(HEADERS) | st.lists(CELLS, max_size=5)), max_size=1),
    damage=st.lists(st.tuples(PLACES, st.integers(0, 400), st.binary(max_size=2)), max_size=1),
    options=OPTIONS,
)
def test_any_changes_to_a_sound_table(read, table, changes, added, damage, options):
    rows = [list(row) for row in table]
    for row, column, cells in changes:
        start = column % len(table[0])
        rows[row % len(rows)][start : start + 1] = cells
    for row, cells in added:
        rows.insert(row % (len(rows) + 1), cells)
    content = saved(rows)
    for start, length, scrap in damage:
        content = content[:start] + scrap + content[start + length :]
    check_table(read, content, options)


@examples(100)
@given(
    symbols=st.lists(SYMBOLS, unique=True, min_size=4, max_size=4),
    delimiter=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    ending=st.sampled_from(["\n", "\r\n"]),
)
def test_what_the_csv_module_writes_is_read_back(read, symbols, delimiter, quoting, ending):
    rows = [[symbols[cell] for cell in row] for row in TABLES[0][1:]]
    task = read(saved([HEADERS[0], *rows], delimiter=delimiter, quoting=quoting, lineterminator=ending))
    found = [
        [task.symbols["a"][a], task.symbols["b"][b], task.classes[label]]
        for split in (task.train, task.heldout)
        for a, b, label in zip(split.latents["a"], split.latents["b"], split.labels, strict=True)
    ]
    assert sorted(found) == sorted(rows)
