"""The examples, and the page that walks through them, run as they are written but for their length."""

import re
import runpy
import shlex
import shutil
import tomllib
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from reachlens import studies
from reachlens.reports.page.mechanisms import own_probes

ROOT = Path(__file__).parents[1]
EXAMPLES = ROOT / "examples"
SHORT = {"steps": 10, "batch_size": 32, "checkpoints": 3}


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / "your-task.md").read_text("utf-8"), re.DOTALL)


@pytest.mark.usefixtures("no_figures")
def test_the_study_file_runs_its_task_model_and_probe(tmp_path, cli):
    short = [f"--set=train.{key}={value}" for key, value in SHORT.items()]
    done = cli("run", EXAMPLES / "my_study.toml", "--out", tmp_path, "--jobs", 2, "--set=seeds=1", *short)
    assert done.exit_code == 0, done.stderr
    assert "nearest margin at the embedding" in done.stdout
    results = studies.load(tmp_path, trust=True)
    (figure,) = own_probes.section(results._evidence()).blocks
    assert [(each.title, len(each.lines)) for each in figure.panels] == [("nearest.accuracy", 4), ("nearest.margin", 4)]
    run = results.runs[0]
    assert run.model()(run.task.heldout.tokens).shape == (518, 3, 12)
    assert run.examples()["nearest.margin/hook_embed"].notna().all()
    shown, whole = tomllib.loads(blocks("toml")[0]), tomllib.loads((EXAMPLES / "my_study.toml").read_text())
    assert (shown["probes"], shown["task"]["name"]) == (whole["probes"], whole["task"]["name"])


@pytest.mark.usefixtures("no_figures")
def test_the_page_runs(tmp_path, monkeypatch):
    run, short = studies.run, {"seeds": 1, "train": SHORT}
    monkeypatch.setattr(studies, "run", lambda study, out: run(study | short, out, jobs=2, quiet=True), raising=False)
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    for block in blocks("python"):
        exec(block, names)
    assert studies.load("results/clock-two-layers").findings[0]["id"] == "precedence/nearest@embedding"


@pytest.mark.usefixtures("no_figures")
def test_a_folder_of_checkpoints_is_analysed_as_its_page_says(tmp_path, cli, monkeypatch):
    monkeypatch.chdir(
        shutil.copytree(EXAMPLES / "checkpoints", tmp_path / "own", ignore=lambda *_: ["ckpt", "results"])
    )
    script, page = Path("train.py").read_text(), (ROOT / "docs" / "checkpoints.md").read_text("utf-8")
    exec(re.sub(r"(?m)^STEPS, EVERY = .*", "STEPS, EVERY = 60, 30", script), {"__name__": "__main__"})
    command, study, code = (re.search(rf"(?s)```{kind}\n(.*?)```", page)[1] for kind in ("sh", "toml", "python"))
    assert tomllib.loads(study) == tomllib.loads(Path("study.toml").read_text())
    done = cli(*shlex.split(command.replace("\\\n", "").partition("reachlens ")[2]))
    assert done.exit_code == 0, done.stderr
    results, regimes = studies.load("results"), ["main"] * 3 + ["random-labels"] * 3
    assert [(run.regime, run.steps) for run in results.runs] == [(each, [0, 30, 60]) for each in regimes]
    assert [each["id"] for each in results.findings if each.get("warning")] == []
    exec(code.replace("300", "60"), {})
    assert studies.load("two-files").runs[0].steps == [0, 60]


def test_the_notebook_runs_in_a_kernel_and_an_edited_cell_takes_effect(tmp_path):
    notebook = nbformat.read(EXAMPLES / "your_task.ipynb", as_version=4)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    (settings,) = (cell for cell in cells if "parameters" in cell.metadata.get("tags", ()))
    settings.source = f"seeds, train = 1, {SHORT}\nfrom reachlens.reports.page.drawing import plots\n"
    settings.source += "plots.draw = lambda panel: {'svg': b'<svg/>'}"
    edited = cells[0].source.replace("% 12", "% 6") + "\nstudy['task'] = {'name': clock}\n"
    edited += "int(studies.run(study, 'edited', jobs=2).runs[0].examples().label.max())"
    broken = "tasks.create(tasks.define(a=2, b=2)(lambda a, b: a / b))"
    notebook.cells += [
        nbformat.v4.new_code_cell(edited),
        nbformat.v4.new_code_cell(broken, metadata={"tags": ["raises-exception"]}),
    ]
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()

    results, findings, run = (cell.outputs[-1].data["text/html"] for cell in cells[3:6])
    assert "hour share at the embedding" in results
    assert "precedence/hour_share@embedding (primary)" in findings
    assert "hour_share" in run
    assert notebook.cells[-2].outputs[-1].data["text/plain"] == "5"
    (line,) = notebook.cells[-1].outputs[-1].traceback
    assert "ZeroDivisionError: division by zero, at line 1" in line


@pytest.mark.parametrize(
    ("script", "study", "words"),
    [("orders_accepted", "phase-keys", "(neither)"), ("restored_readout", "continual", "restored")],
)
def test_a_script_reads_its_study(script, study, words, small, monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", [script, str(small(study).path)])
    runpy.run_path(str(EXAMPLES / f"{script}.py"))
    assert words in capsys.readouterr().out
