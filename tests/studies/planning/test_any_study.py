"""Whatever a study file or a `--set` holds, the answer is a plan, or one line that names the key or the line."""

import json
import re
import tomllib
from functools import reduce

import pytest
import tomli_w
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from reachlens.models import MODELS
from reachlens.models.training.schedule import MeasuredStage, TrainOptions
from reachlens.probes import PROBES
from reachlens.studies import InputError
from reachlens.studies.planning.forks import Edit, ForkOptions
from reachlens.studies.planning.plan import plan
from reachlens.studies.planning.spec import REGIMES
from reachlens.studies.planning.study_file import StudyFile
from reachlens.studies.source.reading import parse_assignments
from reachlens.tasks import TASKS

SMALL_TASKS = {
    "fixed": {"n_a": 8, "n_b": 8, "modulus": 5},
    "modulated": {"n_a": 8, "n_b": 8, "modulus": 5},
    "modular": {"modulus": 13},
    "routing": {},
    "proof": {"queries": 50},
    "syntax": {},
    "hierarchy": {"P": 50, "L": 2, "v": 16, "m": 4},
}
STUDIES = [f"seeds = 1\n{tomli_w.dumps({'task': {'name': name} | size})}" for name, size in SMALL_TASKS.items()]
STUDIES[0] += """\
[model]
d_model = 8
[train]
steps = 20
mix = ["context=0"]
[train.stage2]
mix = ["context=1"]
frozen = ["attn"]
[sweep]
"train.stage2.retention" = ["none", "echo"]
"""
STUDIES[1] += """\
[probe.patching]
pairs = 8
[part.other]
probes = ["patching"]
sweep."model.name" = ["mlp", "transformer"]
"""

# The model `pretrained` would look up whatever name it is given.
LOCAL_MODELS = [name for name in MODELS.summaries if name != "pretrained"]
WORDS = [*TASKS.summaries, *LOCAL_MODELS, *PROBES.summaries, *REGIMES.summaries]
WORDS += ["auto", "all", "none", "stored", "echo", "echo-bank", "replay", "random", "geometric"]
WORDS += ["cells", "block", "group", "rational", "root", "rotary"]
WORDS += ["context=0", "a=1 b=9", "ADD/0", "MIN/1 key=MAX", "attn", "blocks.0", "keys.meta", "hook_embed", "context"]
WORDS += ["", ".", "~nobody/x", "x" * 5000, "a\nb", "\0", "missing.py", "missing:name"]


def toml_literal(value):
    """As the second item of a list, where a table too is written inline."""
    return tomli_w.dumps({"list": [0, value]}).removeprefix("list = [\n    0,\n    ").removesuffix(",\n]\n")


def keys_of(prefix, registry, names):
    return [f"{prefix}.{key}" for name in names for key in ("name", *registry.load(name).Options.model_fields)]


KEY_GROUPS = [
    keys_of("task", TASKS, TASKS.summaries),
    keys_of("model", MODELS, LOCAL_MODELS),
    [f"train.{key}" for key in TrainOptions.model_fields],
    [f"train.stage{number}.{key}" for number in (2, 3) for key in MeasuredStage.model_fields],
    [f"probe.{name}.{key}" for name in PROBES.summaries for key in PROBES.load(name).Options.model_fields],
    [*(f"fork.{key}" for key in ForkOptions.model_fields), *(f"fork.edit.a.{key}" for key in Edit.model_fields)],
    [*StudyFile.model_fields, "train.stage1", "train.stage2", "probe.patching", "part.other", "part.new", "seed"],
]
TEXT = st.text(max_size=6)
KNOWN_KEYS = st.one_of(*map(st.sampled_from, KEY_GROUPS))
PREFIXES = st.sampled_from(["", "", "", "sweep.", "part.other.", "part.other.sweep.", "part.other.part."])
KEYS = st.builds("{}{}{}".format, PREFIXES, KNOWN_KEYS | KNOWN_KEYS | TEXT, st.sampled_from([*[""] * 9, ".", ".x"]))

PLAUSIBLE = st.integers(-1, 9) | st.sampled_from([0.01, 0.5, 0.99]) | st.booleans() | st.sampled_from(WORDS)
EXTREME = st.sampled_from([2**31, 2**63, -(2**64), 10**400, 1e308, 1e-300]) | st.floats(allow_subnormal=False)
SCALARS = PLAUSIBLE | EXTREME | TEXT | st.dates() | st.times() | st.datetimes()
SHAPES = st.recursive(
    SCALARS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=2), max_leaves=4
)
VALUES = st.one_of(PLAUSIBLE, st.lists(PLAUSIBLE, max_size=2), EXTREME, st.lists(EXTREME, max_size=2), SHAPES)
DEPTHS = st.sampled_from([3, 40, 3000])
LITERALS = st.one_of(
    VALUES.map(toml_literal),
    DEPTHS.map(lambda n: "[" * n + "]" * n),
    DEPTHS.map(lambda n: "{a=" * n + "1" + "}" * n),
    DEPTHS.map(lambda n: "{" + "a." * n + "a=1}"),
    st.builds("{}{}".format, st.sampled_from(["", "0x", "1e", "0."]), DEPTHS.map(lambda n: "99" * n)),
)
ASSIGNMENTS = st.builds("{}={}".format, KEYS, LITERALS | st.sampled_from(WORDS) | st.text(st.characters())) | TEXT
SCRAPS = (
    st.binary(max_size=4) | LITERALS.map(str.encode) | st.sampled_from([bytes([each]) for each in b"[]{}\"'=.,#\n"])
)
EDITS = st.lists(st.tuples(st.integers(0, 300), st.integers(0, 8), SCRAPS), min_size=1, max_size=3)


def examples(count):
    return settings(max_examples=count, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))


def check_refusal(message):
    assert message.isprintable()
    assert len(message) <= 1000
    blamed, _, cause = message.partition(": ")
    if blamed == "study" or blamed.endswith(".toml"):
        assert re.search(r"line \d+|end of document", cause)
    elif re.split("[. ]", blamed)[0] not in (*StudyFile.model_fields, "seed", "--set"):
        assert re.search(r": (unknown (key|section)|.* over the limit)", message)


def check_study(path, content, assignments=()):
    if "pretrained" in f"{content}{assignments}":
        return None
    path.write_bytes(content)
    try:
        planned = plan(path, parse_assignments(assignments))
    except InputError as error:
        check_refusal(str(error))
        return None
    assert len({run.spec.id for run in planned.runs}) == len(planned.runs) > 0
    assert tomllib.loads(tomli_w.dumps(planned.study)) == json.loads(json.dumps(planned.study, allow_nan=False))
    return planned


@pytest.fixture
def path(tmp_path):
    return tmp_path / "any.toml"


@pytest.mark.parametrize("study", STUDIES, ids=SMALL_TASKS)
def test_the_studies_that_are_spoilt_below_are_sound(study):
    assert plan(tomllib.loads(study)).runs


@examples(100)
@given(content=st.binary() | st.text().map(str.encode))
def test_any_bytes(path, content):
    check_study(path, content)


@examples(100)
@given(study=st.sampled_from(STUDIES), edits=EDITS)
def test_any_slips_of_the_keyboard(path, study, edits):
    content = study.encode()
    for place, length, scrap in edits:
        start = place % (len(content) + 1)
        content = content[:start] + scrap + content[start + length :]
    check_study(path, content)


def merged(table, key, value):
    first, dot, rest = key.partition(".")
    inner = table.get(first)
    return table | {first: merged(inner if isinstance(inner, dict) else {}, rest, value) if dot else value}


@examples(200)
@given(study=st.sampled_from(STUDIES), changes=st.dictionaries(KEYS, VALUES, min_size=1, max_size=2))
def test_any_toml(path, study, changes):
    table = reduce(lambda table, change: merged(table, *change), changes.items(), tomllib.loads(study))
    check_study(path, tomli_w.dumps(table).encode())


@examples(200)
@given(study=st.sampled_from(STUDIES), assignments=st.lists(ASSIGNMENTS, min_size=1, max_size=2))
def test_any_set(path, study, assignments):
    check_study(path, study.encode(), assignments)


def joined(*pieces):
    return st.tuples(*map(st.sampled_from, pieces)).map("".join)


SUBTASKS = {
    "syntax": joined(
        ["ADD", "MIN", "SPREAD", "MEAN"],
        ["/0", "/1"],
        ["", "", " domain=3"],
        ["", "", " key=MAX"],
        ["", "", " meta=2"],
    ),
    "fixed": joined(["context=0", "context=1", "u=4", "a=7"], ["", "", " b=1", " context=1"]),
}
SLIPS = st.sampled_from(["", " ", "\n", "9", "9" * 5000, "٣", "-", "/", "=", " key=ADD", "all"])


def subtask_lists(task):
    """Mostly sound names, some with one slip, and a few of the other task's."""
    slipped = st.builds(
        lambda name, at, cut, slip: name[:at] + slip + name[at + cut :],
        *(SUBTASKS[task], st.integers(0, 24), st.integers(0, 2), SLIPS),
    )
    names = SUBTASKS[task] | slipped | st.one_of(*SUBTASKS.values())
    return st.lists(names, min_size=1, max_size=2)


@pytest.mark.parametrize("task", SUBTASKS)
def test_any_stages_and_subtasks(path, task):
    """It also draws from each subtask that is accepted, so that no name is left to fail in a worker."""
    study = (
        f'seeds = 1\nprobes = ["subtasks"]\nprimary = []\n{tomli_w.dumps({"task": {"name": task} | SMALL_TASKS[task]})}'
    )
    stage_keys = joined(["train.stage2.", "train.stage2.", "train.stage3."], list(MeasuredStage.model_fields))
    probe_keys = joined(["probe.subtasks."], list(PROBES.load("subtasks").Options.model_fields))
    naming_keys = st.sampled_from(["train.mix", "train.stage2.mix", "probe.subtasks.names"])
    changes = st.tuples(naming_keys, subtask_lists(task)) | st.tuples(stage_keys | probe_keys, PLAUSIBLE | VALUES)
    accepted = set()

    @examples(80)
    @given(changes=st.lists(changes, min_size=1, max_size=2))
    def check(changes):
        planned = check_study(path, study.encode(), [f"{key}={toml_literal(value)}" for key, value in changes])
        accepted.add(planned is not None)
        if planned:
            made, stages = planned.runs[0].spec.true_task(), planned.runs[0].spec.training().stages
            measured = planned.study["probe"]["subtasks"]["names"]
            for name in [*(name for stage in stages for name in stage.mix), *([] if measured == "auto" else measured)]:
                assert made.subtask(name).batch(0, 2).tokens.max() < made.n_tokens

    check()
    assert accepted == {True, False}


@examples(100)
@given(name=st.sampled_from(list(TASKS.summaries)), data=st.data())
def test_any_audit(cli, name, data):
    keys = st.sampled_from(["seed", *TASKS.load(name).Options.model_fields])
    own = st.builds("{}={}".format, keys, PLAUSIBLE | LITERALS)
    assignments = [f"{key}={value}" for key, value in SMALL_TASKS.get(name, {}).items()]
    assignments += data.draw(st.lists(own | ASSIGNMENTS, min_size=1, max_size=2))
    result = cli("audit", name, "--json", *(f"--set={each}" for each in assignments))
    if result.exit_code:
        assert (result.exit_code, result.stdout) == (2, "")
        check_refusal(result.stderr.removeprefix("error: ").removesuffix("\n"))
    else:
        assert min(json.loads(result.stdout)[split] for split in ("train", "heldout")) > 0
