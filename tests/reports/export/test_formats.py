"""The exported tables hold the known answer, and any text stays text."""

import csv
import io
import subprocess
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from reachlens.reports.analysis.races.precedence import primary_leads
from reachlens.reports.export import latex, spreadsheet
from reachlens.reports.export.escaping import escape

STEPS = np.arange(0, 1001, 25)
AWKWARD = [
    *(r"\end{longtable}", "a_b & 50% #1 $x^2$ {~", "[1pt] x", "*star", "^^M", '<a|b> "c" `d', "a\n\nb\x00\x7f"),
    *("− α β ℓ ₁ √ “a” – · ×", "é ñ ǖ ą ß ² ½", "中文 Жук 🙂 \u202e \ud800", "x" * 300_000, ""),
]


def ramp(flip):
    """It crosses the bar, 0.53, at this step."""
    return np.clip(0.53 + (STEPS - flip) / 400, 0.06, 1)


@pytest.fixture
def evidence(evidence_from):
    runs = [{"accuracy": ramp(flip), "signals": {"signal": ramp(early)}} for flip, early in [(400, 200), (500, 300)]]
    runs += [{"accuracy": ramp(5000), "signals": {"signal": ramp(early)}} for early in (300, 5000)]
    runs += [{"accuracy": ramp(600), "signals": {"signal": ramp(300)}, "regime": "transplant", "seed": 0}]
    return evidence_from(STEPS, runs)


def exported(format, evidence):
    return dict(format.files(evidence, [lead.finding().as_json() for lead in primary_leads(evidence)]))


def test_the_csv_files_hold_the_planted_flips_and_curves(evidence):
    findings, flips, curves = (pd.read_csv(io.BytesIO(each)) for each in exported(spreadsheet, evidence).values())
    none = np.nan
    np.testing.assert_allclose(flips.model_flip, [400, 500, none, none, 600])
    np.testing.assert_allclose(flips.censored_at, [none, none, 1000, 1000, none])
    np.testing.assert_allclose(flips["signal/flip"], [200, 300, 300, none, 300])
    np.testing.assert_allclose(flips["signal/lead"], [0.5, 0.4, none, none, 0.5])
    assert list(flips["signal/outcome"]) == ["flipped", "flipped", "false alarm", "neither", "flipped"]
    assert list(flips["signal/counted"]) == [True, True, False, False, False]
    assert findings.estimate[0] == pytest.approx(1 - (0.5 * 0.6) ** 0.5)
    own = curves[(curves.run == 1) & (curves.measure == "signal")]
    np.testing.assert_allclose(own[["step", "value"]].T, [STEPS, ramp(300)])


def test_the_latex_files_hold_the_planted_flips_and_means(evidence):
    _, flips, curves = (each.decode() for each in exported(latex, evidence).values())
    assert r"1 & 1 & 500 & 300 & 40\% & flipped" in flips
    assert r"2 & 2 & \textgreater{}1,000 & 300 & {--} & false alarm" in flips
    assert r"4 & 0 & 600 & 300 & (50\%) & flipped" in flips
    at_500 = [0.78, 0.53, 0.06, 0.06]
    assert "step & 0 & 250 & 500 & 750 & 1,000" in curves
    assert rf"& {np.mean(at_500):.2f} \ensuremath{{\pm}}{stats.t.ppf(0.975, 3) * stats.sem(at_500):.2f} &" in curves


def test_a_mean_is_not_taken_past_the_end_of_a_run(evidence):
    rows = evidence.measurements
    stopped = replace(evidence, measurements=rows[(rows.run != "0") | (rows.step <= 600)])
    assert "step & 0 & 150 & 300 & 450 & 600" in exported(latex, stopped)["curves.tex"].decode()


def test_a_formula_stays_text_and_a_number_stays_a_number():
    formulas, others = ["=1+1", "+a", "-a", "@a", "\ta", "\r=a", " =a", "＝a"], ["a=1", 'é,"中"\n=', -2, -0.5]
    content = spreadsheet.csv_file(pd.DataFrame({"=head": formulas + others, "number": -1e-9}))
    assert content.startswith(b"\xef\xbb\xbf")
    texts, numbers = zip(*csv.reader(io.StringIO(content.decode("utf-8-sig"), newline="")), strict=True)
    assert list(texts) == [f"'{each}" for each in ["=head", *formulas]] + list(map(str, others))
    assert set(numbers[1:]) == {"-1e-09"}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("plain words, 1.5 (so)", "plain words, 1.5 (so)"),
        ("# $ % & _ { }", r"\# \ensuremath{\$} \% \& \_ \{ \}"),
        (r"\a ~ ^", r"\textbackslash{}a \textasciitilde{} \textasciicircum{}"),
        ("< > |", r"\textless{} \textgreater{} \textbar{}"),
        ("[a] *", "{[}a{]} {*}"),
        ("a--b\n\nc", "a-{}-b c"),
        ("−α ℓ₁", r"\ensuremath{-}\ensuremath{\alpha} \ensuremath{\ell}\textsubscript{1}"),
        ("√ · × Ω", r"\ensuremath{\surd} \ensuremath{\cdot} \ensuremath{\times} \ensuremath{\Omega}"),
        ("“e\u0301” –", r"{``}\'{e}{''} {--}"),
        ("中\x00", r"\unsetcharacter{4E2D}\unsetcharacter{0000}"),
    ],
)
def test_latex_text_is_escaped(text, expected):
    assert escape(text) == expected


@pytest.mark.parametrize(("options", "preamble"), [("", ""), ("twocolumn", r"\usepackage[T1]{fontenc}")])
def test_pdflatex_sets_any_text_within_the_margins(options, preamble, evidence, program, tmp_path):
    characters = "".join(map(chr, [*range(0x500), *range(0x1E00, 0x2300)]))
    texts = AWKWARD + [characters[start : start + 64] for start in range(0, len(characters), 64)]
    columns = [latex.Column(text, 0.5, False) for text in AWKWARD[2:4]]
    table = latex.Table(" ".join(AWKWARD[:-2]), columns, [(text, [[text[:64], ""], [text[:64], ""]]) for text in texts])
    files = exported(latex, evidence) | {"awkward.tex": latex.tex_file(table, "a}%b")}
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    (packages,) = (line[2:] for line in files["flips.tex"].decode().splitlines() if line.startswith(r"% \usepackage"))
    body = "".join(rf"\input{{{name}}}" for name in files)
    paper = rf"\documentclass[{options}]{{article}}{preamble}{packages}\begin{{document}}{body}\end{{document}}"
    (tmp_path / "paper.tex").write_text(paper)
    command = [program("pdflatex"), "-halt-on-error", "-draftmode", "-no-shell-escape", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, stdin=subprocess.DEVNULL)
    log = (tmp_path / "paper.log").read_text(errors="replace")
    assert done.returncode == 0, log[-1000:]
    assert [line for line in log.splitlines() if line.startswith((r"Overfull \hbox", "Missing character"))] == []
