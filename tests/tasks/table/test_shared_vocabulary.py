"""One vocabulary for a table's columns, and the audit's hint that it wants one."""

from itertools import product

import pytest

from reachlens import studies, tasks
from reachlens.studies.planning.plan import plan


def write(folder, left, right):
    rows = [f"{a},{b},{int(a == b or a < 'c')}" for a, b in product(left, right)]
    (folder / "pairs.csv").write_text("\n".join(["left,right,label", *rows]))
    return folder / "pairs.csv"


@pytest.mark.parametrize(("shared", "n_tokens"), [(False, 13), (True, 8)])
def test_equal_cells_are_one_token_only_if_the_vocabulary_is_shared(tmp_path, shared, n_tokens):
    task = tasks.create("table", path=write(tmp_path, "abcdef", "bcdefg"), shared_vocabulary=shared)
    names, train = task.words()["tokens"], task.train
    cells = [[task.symbols[name][code] for code in train.latents[name]] for name in "ab"]
    assert [[names[token] for token in column] for column in train.tokens.T[1:]] == cells
    assert (train.tokens[:, 1] == train.tokens[:, 2]).tolist() == [
        shared and a == b for a, b in zip(*cells, strict=True)
    ]
    assert (task.n_tokens, "own_tokens" in tasks.audit(task)) == (n_tokens, not shared)


@pytest.mark.parametrize(("right", "is_said"), [("bcdefg", True), ("fghijk", False)])
def test_the_audit_says_when_columns_hold_the_same_symbols(tmp_path, cli, right, is_said):
    assert ("shared_vocabulary = true" in cli("audit", write(tmp_path, "abcdef", right)).stdout) == is_said


def test_the_default_leaves_no_trace_in_what_an_id_is_made_from(tmp_path):
    assert "shared_vocabulary" not in plan(write(tmp_path, "abcdef", "bcdefg")).runs[0].spec.task


@pytest.mark.usefixtures("in_process", "no_figures")
def test_a_sweep_over_it_trains_and_the_report_gives_the_hint(tmp_path):
    short = {"seeds": 1, "controls": [], "train.steps": 4, "sweep.task.shared_vocabulary": [False, True]}
    results = studies.run(write(tmp_path, "abcdef", "bcdefg"), tmp_path / "out", overrides=short, quiet=True)
    assert [run.task.n_tokens for run in results.runs] == [13, 8]
    assert "“left” and “right”" in {each["id"]: each["summary"] for each in results.findings}["audit/vocabulary"]
