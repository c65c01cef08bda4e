import json
import re
import subprocess
import sys
import tomllib

import numpy as np
import pytest

from reachlens.studies import InputError
from reachlens.studies.planning.plan import plan
from reachlens.studies.running.stacking import stacks
from reachlens.studies.source.reading import parse_assignments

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
    ("task.den\nsity=1", r"task.den\nsity: unknown key; did you mean density"),
    ("seeds=1\nprobes=[]", r"seeds: got '1\nprobes=[]'"),
    (f"model.norm={'N' * 9999}", 'NNN\'; use "LN", "RMS" or "none"'),
    (f"seeds={'[' * 999}", "seeds: it is nested over the limit of 32 levels"),
    (f"{'part.a.' * 999}seeds=1", "seeds: it is nested over the limit of 32 levels"),
    (f"seeds={'9' * 5000}", "seeds: a number is over the limit of 100 digits"),
    (f"train.stage2={{steps=0x{'f' * 5000}}}", "train.stage2.steps: a number is over the limit of 100 digits"),
    (f"task.name={'x' * 300}:task", "task.name: there is no xxx"),
]


def ids(source="quickstart", **overrides):
    return {run.spec.id for run in plan(source, overrides).runs}


@pytest.mark.parametrize(("setting", "message"), BAD_SETTINGS, ids=[setting[:40] for setting, _ in BAD_SETTINGS])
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
        ("seeds = 1\n# é".encode("cp1252"), "line 2 is not UTF-8"),
        ("seeds = 1".encode("utf-16-le"), "line 1 holds null characters"),
        (b"", "task.name: missing"),
        (b"#" * (2**20 + 1), "over the limit of 1 MiB"),
        (b"seeds = 1\nprobes = " + b"[" * 999, "on line 2: it is nested over the limit"),
        (b"seeds = 1\n" + b"a." * 400_000 + b"a = 1", "on line 2: it is nested over the limit"),
        (b"[train]\nsteps = " + b"9" * 5000, "on line 2: a number is over the limit"),
        (b"[sweep]\n" + b"".join(b"task.a%d=[1,2]\n" % key for key in range(50)), "sweep: a trillion or more runs"),
    ],
    ids=lambda given: given if isinstance(given, str) else "",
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


def test_an_option_may_have_the_name_of_a_mappings_method():
    planned = plan("continual", {"seeds": 1, "task.keys": False})
    assert (planned.study["task"]["keys"], planned.remarks) == (False, [])


@pytest.mark.parametrize("arguments", [["--help"], ["run", "--help"], ["list"], ["show", "quickstart"]])
def test_light_commands_import_nothing_heavy(arguments):
    script = (
        "import sys; from reachlens.studies.cli.commands import app;"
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
    assert largest({"batch_size": 64}, name="recall") == 10
    assert largest({"batch_size": 64}, name="recall", pairs=32, vocabulary=65) == 2


@pytest.mark.parametrize(
    "naming",
    [
        'task = { name = "table", path = "beside.csv" }',
        'task.name = "table"\nsweep."task.path" = ["beside.csv"]',
        'task.name = "routing"\npart.mine.task = { name = "table", path = "beside.csv" }',
    ],
)
def test_a_table_is_found_beside_its_study_file(naming, tmp_path):
    (tmp_path / "beside.csv").write_text("a,b,label\n" + "".join(f"{i % 4},{i // 4},{i % 3}\n" for i in range(16)))
    (tmp_path / "s.toml").write_text(f"seeds = 1\n{naming}")
    assert plan(tmp_path / "s.toml").runs[-1].spec.task["path"] == str(tmp_path / "beside.csv")


def test_a_bad_table_in_a_part_names_both(tmp_path):
    (tmp_path / "empty.csv").touch()
    with pytest.raises(InputError, match=r"^part\.mine: .*empty\.csv: it is empty"):
        plan("quickstart", {"seeds": 1, "part.mine": {"task": {"name": "table", "path": tmp_path / "empty.csv"}}})


@pytest.mark.parametrize("name", ["x" * 300, "~nobody-here/x"], ids=["too long", "no such home"])
@pytest.mark.parametrize(
    "command",
    [
        "show {}",
        "audit {}.csv",
        "audit text --set path={}",
        "run quickstart --set task.name=table --set task.path={}",
        "run quickstart --set model.name=pretrained --set model.source={}/a/b",
    ],
)
def test_an_impossible_path_is_bad_input(command, name, cli):
    result = cli(*command.format(name).split())
    assert (result.exit_code, result.stderr.count("\n")) == (2, 1)
    assert re.search("no (such )?(file|folder)", result.stderr)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"part": {name: {} for name in "abcd"}}, "part: 14,000 runs is over the limit"),
        ({"primary": "nothing"}, "primary: no probe"),
        ({"sweep.task.density": [1, 1e-5]}, "task.density: 1e-05 keeps 0"),
    ],
)
def test_a_large_study_is_refused_before_its_runs_are_listed(overrides, message, monkeypatch):
    monkeypatch.setattr(
        "reachlens.studies.planning.plan.enumerate_runs", lambda *_: pytest.fail("it began to list runs")
    )
    with pytest.raises(InputError, match=message):
        plan("quickstart", {"seeds": 2000} | overrides)
