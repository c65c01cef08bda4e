"""The order of a table's labels among the logits."""

import pytest

from reachlens import studies, tasks
from reachlens.studies.planning.plan import plan


def write(folder, labels):
    rows = [f"{a},{b},{labels[(a + b) % len(labels)]}" for a in range(6) for b in range(6)]
    (folder / "t.csv").write_text("\n".join(["left,right,label", *rows]))
    return folder / "t.csv"


@pytest.mark.parametrize(
    ("labels", "option", "classes"),
    [
        (["10", "-1", "2", "0.5"], "sorted", ("-1", "0.5", "2", "10")),
        (["no", "10", "maybe", "2"], "sorted", ("10", "2", "maybe", "no")),
        (["0", "1", "2"], [2, 0, "1"], ("2", "0", "1")),
    ],
)
def test_the_classes_are_in_the_order_asked_for_in_every_seed(tmp_path, labels, option, classes):
    for seed in range(2):
        task = tasks.create("table", seed, path=write(tmp_path, labels), classes=option)
        assert task.classes == classes
        sums = (task.train.latents["a"] + task.train.latents["b"]) % len(labels)
        assert [classes[each] for each in task.train.labels] == [labels[each] for each in sums]


@pytest.mark.parametrize(
    ("option", "message"),
    [([0], "1.* is missing"), ([0, 1, 7], "7.* is no label"), ([0, 1, 1], "listed twice"), ("up", "got 'up'")],
)
def test_a_list_must_have_each_label_once(tmp_path, option, message):
    with pytest.raises(studies.InputError, match=f"task.classes: .*{message}"):
        tasks.create("table", path=write(tmp_path, "01"), classes=option)


def test_the_default_stays_out_of_what_ids_hash(tmp_path):
    task = {"name": "table", "path": write(tmp_path, "01")}
    assert "classes" not in plan({"task": task, "seeds": 1}).study["task"]
    assert plan({"task": task | {"classes": [0, 1]}, "seeds": 1}).study["task"]["classes"] == ["0", "1"]
