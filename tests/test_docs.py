"""The docs' commands and code run, their links lead somewhere, and their reference names every option."""

import re
import runpy
import shlex
import shutil
import sys
import tomllib
from base64 import b64encode
from importlib import import_module
from pathlib import Path
from types import ModuleType

import pytest
import typer

from reachlens import studies
from reachlens.models import MODELS
from reachlens.probes import PROBES
from reachlens.probes.catalogue import DECLARED
from reachlens.reports import contents, report
from reachlens.studies.planning.plan import plan
from reachlens.studies.running import estimating
from reachlens.studies.source.reading import builtins
from reachlens.tasks import TASKS

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}
SHORT = {"seeds": 1, "train.steps": 10, "train.warmup": 5, "train.batch_size": 32, "train.checkpoints": 2}
FILES = ("task.path", "model.source")  # the docs name a text and hub models, which the tests do not have


def page(name):
    return PAGES[name].read_text(encoding="utf-8")


def blocks(name, *languages):
    """Each fenced block in one of the languages, with its language."""
    fenced = re.findall(r"(?ms)^```(\w*)\n(.*?)^```", page(name))
    return [(language, code) for language, code in fenced if language in languages]


def first_block(name, language):
    return blocks(name, language)[0][1]


def commands(code):
    lines = code.replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("reachlens ")]


def commands_on(name):
    return [command for _, code in blocks(name, "sh", "") for command in commands(code)]


@pytest.fixture
def typed(cli, tmp_path, monkeypatch):
    """Runs a command in a folder that has a clone's examples, and checks that it succeeds."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)

    def run(words):
        redirected = ">" in words
        done = cli(*(words[:-2] if redirected else words))
        assert done.exit_code == 0, f"reachlens {shlex.join(words)}: {done.stderr}"
        if redirected:
            Path(words[-1]).write_text(done.stdout, encoding="utf-8")

    return run


@pytest.mark.usefixtures("no_figures", "in_process")
@pytest.mark.parametrize(
    ("name", "folders"),
    [("README.md", {"quickstart", "ops", "mine"}), ("tutorial.md", {"stronger-test", "short-ancestors"})],
)
def test_a_new_user_can_follow_the_page_at_a_tiny_size(name, folders, typed, tiny_size, monkeypatch):
    def shrunk(call):
        def run(study, out, *, overrides, **options):
            size = tiny_size(study) if study in builtins() else {"sweep": {}, "model.n_layers": 1}
            return call(study, out, overrides=overrides | size | SHORT, **options)

        return run

    for call in ("run", "estimate"):
        monkeypatch.setattr(studies, call, shrunk(getattr(studies, call)))
    names = {}
    for language, code in blocks(name, "sh", "python"):
        if language == "python":
            exec(code, names)
        for command in commands(code):
            typed(command)
    assert {path.parent.name for path in Path("results").glob("*/report.html")} == folders


@pytest.mark.parametrize("name", [name for name in PAGES if commands_on(name)])
def test_each_command_is_accepted(name, typed, tiny_size, monkeypatch):
    """A study is planned, which checks the page's settings, and not trained. `audit` and `show` run whole."""
    planned = []

    def only_plan(study, out, *, overrides, **options):
        size = tiny_size(study) if study in builtins() else {}
        planned.append(plan(study, size | overrides | {key: size[key] for key in FILES if key in size}))
        raise typer.Exit

    def only_parse(*arguments, **options):
        raise typer.Exit

    monkeypatch.setattr(studies, "run", only_plan)
    monkeypatch.setattr(estimating, "estimate", only_plan)
    for call in ("analyse", "from_logs", "forecast", "backtest", "probe", "report", "compare", "export"):
        monkeypatch.setattr(studies, call, only_parse)
    for command in commands_on(name):
        typed(command)
    assert len(planned) == sum(command[0] == "run" for command in commands_on(name))


@pytest.mark.usefixtures("in_process")
def test_the_built_ins_on_the_page_about_extending_make_a_study(tmp_path, monkeypatch):
    for registry in (TASKS, MODELS, PROBES):
        for table in ("summaries", "_targets"):
            monkeypatch.setattr(registry, table, dict(getattr(registry, table)))
    monkeypatch.setitem(DECLARED, "confidence", ())
    topics = list(contents.PROBES)
    for module in (contents, report):
        monkeypatch.setattr(module, "PROBES", topics)
    for _, code in blocks("extending.md", "python"):
        path = re.match(r"# (\S+)\.py\n", code)[1]
        name = "reachlens." + path.replace("/", ".").removesuffix(".__init__")
        if not (ROOT / f"{path}.py").exists():
            monkeypatch.setitem(sys.modules, name, ModuleType(name))
            sys.modules[name].__package__ = name.rpartition(".")[0]
        exec(code, vars(sys.modules.get(name) or import_module(name)))

    results = studies.run(tomllib.loads(first_block("extending.md", "toml")), tmp_path, quiet=True)
    assert results.failed == []
    assert {each["id"]: each["verdict"] for each in results.findings}["confidence/larger"] == "supported"
    assert (tmp_path / "figures" / "confidence.svg").exists()


def test_the_reference_names_every_key_and_its_study_is_the_quickstart():
    study = plan(tomllib.loads(first_block("studies.md", "toml"))).study
    assert study == plan("quickstart").study
    keys = ["seeds", "controls", "probes", "primary", *study["task"], *study["model"], *study["train"]]
    assert [key for key in keys if f"`{key}`" not in page("studies.md")] == []


def test_the_page_about_probes_names_every_probe_and_option():
    keys = {key for name in PROBES.summaries for key in (name, *PROBES.load(name).Options.model_fields)}
    assert [key for key in keys if f"`{key}`" not in page("probes.md")] == []


@pytest.mark.parametrize("registry", [TASKS, MODELS], ids=["tasks", "models"])
def test_each_built_in_is_in_the_reference_and_one_page_names_all_its_options(registry):
    def names(text, keys):
        return all(re.search(rf"`\"?{key}\"?`", text) for key in keys)

    for name in registry.summaries:
        keys = [name, *registry.load(name).Options.model_fields]
        assert names(page("studies.md"), [name]), name
        assert any(names(page(where), keys) for where in PAGES), keys


def test_the_study_on_the_page_about_stages_is_accepted():
    runs = plan(tomllib.loads(first_block("stages.md", "toml")), {"seeds": 1}).runs
    assert [run.spec.training().stages[1].retention for run in runs] == ["none", "replay", "echo"]


def test_the_code_on_the_page_about_phase_keys_runs():
    names = {}
    exec(first_block("phase-keys.md", "python"), names)
    assert "keys.domain.hook_angles" in names["cache"]


def test_the_code_on_the_page_about_sequences_runs():
    names = {"__name__": "__main__"}
    for _, code in blocks("sequences.md", "python"):
        exec(code, names)
    assert plan(names["study"]).study["model"]["name"] == "mlp"


def test_the_python_page_runs(tiny, monkeypatch):
    monkeypatch.setattr(studies, "run", lambda study, out: tiny, raising=False)
    names = {}
    exec(first_block("python.md", "python"), names)
    assert names["model"].cfg.d_model == 16


def test_the_example_runs(tiny, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["", str(tiny.path)])
    runpy.run_path(str(ROOT / "examples" / "inspect_a_run.py"))
    assert "step   300: retrieval is right" in capsys.readouterr().out


def test_the_readme_quotes_the_example_report_and_shows_its_figure():
    report = (ROOT / "examples" / "quickstart-report.html").read_text(encoding="utf-8")
    lead, interval = re.search(r"flips (\d+%) earlier .*?(\(.*?\))", " ".join(page("README.md").split())).groups()
    assert f"a lead of {lead} of the time to the flip {interval}" in report
    assert b64encode((ROOT / "docs" / "headline.svg").read_bytes()).decode() in report


@pytest.mark.parametrize("name", PAGES)
def test_links_lead_somewhere(name):
    def leads_somewhere(target, anchor):
        path = PAGES[name].parent / (target or name)
        if not (anchor and path.exists()):
            return path.exists()
        headings = re.findall(r"(?m)^#+ (.+)", path.read_text(encoding="utf-8"))
        return anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]

    links = re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page(name))
    assert [link for link in links if not leads_somewhere(*link)] == []
