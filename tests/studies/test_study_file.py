import json
import subprocess
import sys
import tomllib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reachlens.studies import InputError
from reachlens.studies.plan import plan
from reachlens.studies.source import parse_assignments
from reachlens.studies.stacking import stacks

BAD_SETTINGS = [
    ("seed=3", "seed: unknown key; did you mean seeds"),
    ("seeds=0", "seeds: got 0"),
    ("seeds=[1, 1]", "seeds: a seed is listed twice"),
    ("seeds=9000", "over the limit of 10,000"),
    ("task.densty=1", "task.densty: unknown key; did you mean density"),
    ("task.density=0", "task.density: got 0; use a share of the training pool, in (0, 1]"),
    ("task.density=1.5", "task.density: got 1.5"),
    ("task.density=nan", "task.density: got nan"),
    ("task.density=0,4", "task.density: got '0,4'"),
    ('task.density="0.4"', "in (0, 1], without quotes"),
    ("train.steps=10.5", "train.steps: got 10.5"),
    ("task.density=0.00001", "task.density: 1e-05 keeps 0 of 7372"),
    ("task.name=modulted", "task.name: unknown task 'modulted'; did you mean modulated"),
    ("task.n_a=100000", "task.n_a: got 100000"),
    ("model.name=lstm", "model.name: unknown model 'lstm'; choose from transformer"),
    ("model.d_model=30", "model.d_model: 30 is not divisible by model.n_heads = 4; use a multiple of 4"),
    ("model.n_layers=true", "model.n_layers: got True"),
    ("train.keep=[5000]", "train.keep: step 5000 is past train.steps"),
    ("train.device=tpu", "train.device: got 'tpu'"),
    ("trian.steps=3", "did you mean train"),
    ("train=3", "train: got 3; use a table"),
    ("probes=reach", "probes: unknown probe 'reach'"),
    ("controls=shuffled", "controls: unknown control 'shuffled'"),
    ("primary=target_margin@lst", "did you mean target_margin@last"),
    ("sweep.task.density=[0.5, 2]", "task.density: got 2"),
    ("sweep.task.density=0.5", "sweep.task.density: got 0.5; use a list"),
    ("sweep.task.density=[1, 1.0]", "listed twice"),
    ("sweep.seeds=[1, 2]", "sweep.seeds: not a key of"),
    ("density", "write KEY=VALUE"),
]


def ids(source="quickstart", **overrides):
    return {run.spec.id for run in plan(source, overrides).runs}


@pytest.mark.parametrize(("setting", "message"), BAD_SETTINGS)
def test_bad_input_gets_one_line_and_writes_nothing(setting, message, cli, tmp_path):
    result = cli("run", "quickstart", "--out", tmp_path / "out", "--set", setting)
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert message in result.stderr
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"seeds = \n", "line 1"),
        ("seeds = 1\nprobes\u00a0= []\n".encode(), r"mend 'probes\\xa0= \[\]'"),
        (b"seeds = 1\nprobes = [\n", r"mend 'probes = \['"),
        ("seeds = 1".encode("utf-16"), "save it as UTF-8"),
        (b"", "task.name: missing"),
    ],
)
def test_a_bad_file_is_named(content, message, tmp_path):
    (tmp_path / "bad.toml").write_bytes(content)
    with pytest.raises(InputError, match=message):
        plan(tmp_path / "bad.toml")


def test_a_file_as_people_save_it_is_the_same_study(cli, tmp_path):
    text = cli("show", "quickstart").stdout.replace('"task.density"', "task.density").replace("1.0]", "1,]")
    (tmp_path / "mine.toml").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert plan(tmp_path / "mine.toml").study == plan("quickstart").study


def test_values_as_scripts_write_them_are_the_same_study():
    loose = {"seeds": range(5), "train.steps": 1.8e3, "model.d_model": np.int64(32), "controls": ("random-labels",)}
    loose["sweep.task.density"] = np.array([0.1, 0.4, 1.0])
    assert json.dumps(plan("quickstart", loose).study) == json.dumps(plan("quickstart").study)
    assert ids(**loose) == ids()


def test_builtin_studies():
    quick, strong = plan("quickstart").runs, plan("stronger-test").runs
    assert (len(quick), len(strong)) == (3 * 5 + 5, 2 * 3 * 6 * 5 + 2 * 3 * 5)
    assert {run.point["task.density"] for run in strong if run.spec.regime == "random-labels"} == {1.0}
    assert {run.spec.id for run in quick} < {run.spec.id for run in strong}


def test_setting_a_swept_key_takes_it_out_of_the_sweep():
    study = plan("quickstart", parse_assignments(["task.density=0.4", "model.act_fn=gelu", "seeds=[7]"])).study
    assert (study["sweep"], study["task"]["density"], study["model"]["act_fn"]) == ({}, 0.4, "gelu")


def test_an_id_hashes_the_run_and_not_its_place():
    one = {"seeds": [0], "controls": [], "task.density": 1}
    assert ids(**one) == ids(**one, **{"model.n_heads": 4}) == ids(**one | {"probes": []}) < ids()
    changes = [{"seeds": [1]}, {"train.lr": 0.01}, {"model.norm": "RMS"}, {"train.device": "cuda"}]
    changes += [{"train.compile": True}, {"train.precision": "bfloat16"}, {"task.name": "fixed"}]
    assert len(ids(**one).union(*(ids(**one | change) for change in changes))) == 1 + len(changes)
    assert ids(**one) == {"1a1dcbd232ba"}  # folders written by earlier releases find their runs by it


VALUES = st.recursive(
    st.booleans() | st.integers(-3, 70) | st.floats(allow_subnormal=False) | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["name", "density", ""]), inner, max_size=2)
    ),
    max_leaves=3,
)
KEYS = "seeds controls probes primary task model train sweep task.name task.modulus model.d_mlp model.name train.keep "
KEYS += "train.checkpoints train.steps sweep.task.name sweep.task sweep.model.d_model sweep.train.steps . task."


@settings(max_examples=250, deadline=None, derandomize=True)
@given(st.dictionaries(st.sampled_from(KEYS.split()), VALUES, min_size=1, max_size=2))
def test_any_settings_give_a_plan_or_one_line(overrides):
    try:
        assert plan({"seeds": 1, "task": {"name": "fixed", "n_a": 8, "n_b": 8}}, overrides).runs
    except InputError as error:
        assert "\n" not in str(error)


@pytest.mark.parametrize("arguments", [["--help"], ["run", "--help"], ["list"], ["show", "quickstart"]])
def test_light_commands_import_nothing_heavy(arguments):
    script = (
        "import sys; from reachlens.studies.cli import app;"
        f"app({arguments}, standalone_mode=False);"
        "sys.exit(' '.join({'torch', 'pandas', 'numpy', 'transformer_lens'} & set(sys.modules)) or 0)"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout


def test_list_show_and_audit(cli):
    listed = {tuple(line.split()[:2]) for line in cli("list").stdout.splitlines()}
    assert {("study", "stronger-test"), ("task", "fixed"), ("model", "transformer"), ("probe", "reachability")} < listed
    assert tomllib.loads(cli("show", "stronger-test").stdout)["seeds"] == 5
    assert "did you mean quickstart" in cli("show", "quikstart").stderr
    audit = json.loads(cli("audit", "modulated", "--json", "--set", "task.density=0.4", "--set", "seed=2").stdout)
    assert (audit["train"], audit["heldout"], audit["leaked"]) == (2948, 820, 0)
    assert "twin rate" in cli("audit", "fixed").stdout
    assert cli("audit", "fixed", "--set", "density=2").exit_code == 2


def test_stacks_shrink_as_tasks_grow():
    def largest(train=(), **task):
        study = {"seeds": 10, "controls": [], "task": task, "train": dict(train)}
        return max(map(len, stacks(plan(study).runs, 1, None)))

    assert largest(name="fixed") == 10
    assert largest(name="fixed", n_a=256, n_b=256, modulus=256) <= 5
    assert largest({"checkpoints": 2000, "keep": "all"}, name="fixed") <= 5


def test_a_table_is_found_beside_its_study_file(tmp_path):
    (tmp_path / "beside.csv").write_text("a,b,label\n" + "".join(f"{i % 4},{i // 4},{i % 3}\n" for i in range(16)))
    (tmp_path / "s.toml").write_text('seeds = 1\n[task]\nname = "table"\npath = "beside.csv"')
    assert plan(tmp_path / "s.toml").study["task"]["path"] == str(tmp_path / "beside.csv")
