"""Verdicts that were once wrong, on models that are really trained."""

import itertools

import pytest
import torch

from reachlens import probes, studies, tasks
from reachlens.core.records.audit import accuracy_bar

pytestmark = pytest.mark.usefixtures("no_figures", "in_process")


def true_and_rivals(heldout):
    labels = heldout.labels[:, None]
    return heldout.logits.gather(1, labels)[:, 0], heldout.logits.scatter(1, labels, -torch.inf)


@probes.define(ideal=1)
def log_accuracy(heldout):
    accuracy = (heldout.logits.argmax(1) == heldout.labels).float().mean().clamp(min=1e-3)
    return 1 + accuracy.log() / torch.tensor(17.0).log()


@probes.define(margin=True)
def top3(heldout):
    true, rivals = true_and_rivals(heldout)
    return true - rivals.topk(3).values[:, -1]


@probes.define
def entropy(heldout):
    return torch.distributions.Categorical(logits=heldout.logits).entropy()


def test_probes_that_read_only_the_logits_come_first_and_get_no_yes(tmp_path):
    study = {"seeds": 3, "controls": [], "probes": [log_accuracy, top3, entropy], "task": {"name": "modulated"}}
    study |= {"model": {"n_layers": 1}, "train": {"steps": 1000, "lr": 0.01, "checkpoints": 30, "keep": 2}}
    names = [f"{name}@last" for name in ("log_accuracy", "top3", "entropy")]
    results = studies.run(study | {"primary": names}, tmp_path, quiet=True)
    found = {each["id"]: each for each in results.findings}
    assert all(found[f"precedence/{name}"]["estimate"] > 0.1 for name in names[:2])
    assert found["precedence/entropy@last"]["verdict"] == "void"
    assert {found[f"{question}/{name}"]["verdict"] for question in ("rival", "information") for name in names} <= {
        "refuted",
        "inconclusive",
        "void",
    }
    assert [found[f"information/{name}"].get("unit") for name in names] == [None, *["AUROC, per example"] * 2]
    assert found["answer"]["verdict"] != "supported"
    assert "**Yes" not in (tmp_path / "report.md").read_text(encoding="utf-8")


def table(folder, label, size):
    path = folder / "rows.csv"
    path.write_text(
        "a,b,label\n" + "".join(f"{a},{b},{label(a, b)}\n" for a, b in itertools.product(range(size), repeat=2))
    )
    return path


def test_a_table_whose_label_is_one_input_is_learnt_and_said_to_need_no_composition(tmp_path):
    size = {"seeds": 3, "controls": [], "model.d_model": 16, "train.steps": 120, "train.batch_size": 64}
    results = studies.run(table(tmp_path, lambda a, b: a, 12), tmp_path / "out", overrides=size, quiet=True)
    found = {each["id"]: each for each in results.findings}
    assert (found["generalises"]["verdict"], found["generalises"]["accuracy"]) == ("supported", 1.0)
    assert found["precedence/target_margin@last"]["flipped"] == 3
    assert (found["audit/shortcut"]["verdict"], found["audit/composition"]["verdict"]) == ("refuted", "refuted")
    first_screen = (tmp_path / "out" / "report.md").read_text(encoding="utf-8").partition("\n## ")[0]
    assert "A shortcut that ignores some of the inputs already solves this task" in first_screen


@pytest.mark.parametrize("seed", range(3))
def test_the_floor_of_a_small_table_is_not_below_chance(seed, tmp_path):
    audit = tasks.audit(tasks.create("table", seed, path=table(tmp_path, lambda a, b: (a + b) % 5, 5)))
    assert max(audit["predictors"].values()) < 0.2 == audit["floor"]


@pytest.mark.parametrize(
    ("floor", "chance", "bar"), [(0.3, 0.1, 0.65), (1.0, 0.1, 0.55), (0.97, 0.97, 0.985), (0.99, 0.5, 0.75)]
)
def test_the_bar_falls_back_to_chance_only_where_a_shortcut_leaves_no_room_and_a_blind_guess_does(floor, chance, bar):
    assert accuracy_bar({"floor": floor, "ceiling": 1.0, "chance": chance}) == pytest.approx(bar)
