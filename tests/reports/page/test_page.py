import re
from dataclasses import replace

import pytest
from playwright.sync_api import sync_playwright

from reachlens.reports.analysis.conditions import showcase
from reachlens.reports.analysis.races.precedence import leads
from reachlens.reports.analysis.selection import Rows
from reachlens.reports.analysis.statistics import over_seeds
from reachlens.reports.page.blocks import Figure, IntervalPanel, LinePanel, Section
from reachlens.reports.page.drawing.plots import draw
from reachlens.reports.page.drawing.shading import shade
from reachlens.reports.page.panels import race_panel
from reachlens.reports.report import Report


@pytest.fixture(scope="module")
def browser(program):
    path = program("chromium", "chromium-browser", "google-chrome")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.mark.parametrize(("width", "height"), [(1366, 768), (375, 667)], ids=["laptop", "phone"])
def test_the_page_stands_alone_and_is_readable(width, height, browser, tiny, tmp_path):
    alone = tmp_path / "report.html"
    alone.write_bytes(tiny.report_path.read_bytes())
    page, requests, problems = browser.new_page(viewport={"width": width, "height": height}), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: problems.append(message.text))
    page.on("pageerror", problems.append)
    page.goto(alone.as_uri())

    assert [url for url in requests if not url.startswith("data:")] == [alone.as_uri()]
    assert problems == []
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    answer = page.locator(".lead")
    assert answer.inner_text() == next(each["summary"] for each in tiny.findings if each["id"] == "answer")
    assert re.search(r"interval .+ to .+, 3 seeds", page.locator("#answer").inner_text())
    assert answer.bounding_box()["y"] + answer.bounding_box()["height"] < height
    # A figure's smallest text is 8 points, or 10.7 px at its natural size.
    scales = page.evaluate("[...document.images].map(image => image.clientWidth / image.naturalWidth)")
    assert len(scales) > 10
    assert all(0.8 < scale < 1.5 for scale in scales)
    targets = page.evaluate("[...document.querySelectorAll('nav a')].map(a => !!document.querySelector(a.hash))")
    assert targets == [True] * 9
    assert page.locator("figure").count() == page.locator("figcaption").count()


@pytest.mark.parametrize("name", ["mechanism", "ancestors", "hierarchy", "text", "ladder"])
def test_each_built_in_study_opens_with_its_own_answer_and_fits_a_phone(name, browser, small):
    results, problems = small(name), []
    page = browser.new_page(viewport={"width": 375, "height": 667})
    page.on("pageerror", problems.append)
    page.goto(results.report_path.as_uri())
    assert (problems, results.failed) == ([], [])
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    assert "internals" not in page.locator("h1").inner_text()
    assert page.locator("#answer figure").count() == 1
    assert page.locator("main i, main b").count() == 0  # the text's file name is markup


def test_the_scorecard_opens_its_study_links_to_every_figure_and_fits_a_phone(browser, small):
    results = small("hard-holdouts")
    page = browser.new_page(viewport={"width": 375, "height": 667})
    page.goto(results.report_path.as_uri())
    assert results.failed == []
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    verdicts = [each["verdict"] for each in results.findings if each["id"].startswith("scorecard/")]
    assert page.locator("#answer .scorecard .verdict").all_inner_texts() == verdicts
    linked = "[...document.querySelectorAll('.scorecard a')].map(a => !!document.querySelector(a.hash + ' img'))"
    assert page.evaluate(linked) == [True] * 10
    assert page.locator("#answer img").get_attribute("alt") == "holdout cells, by density"
    assert page.locator("h2", has_text="Steering").count() == 0


def test_the_grokking_report_draws_each_seeds_spectrum_and_no_reference_for_another_set_up(small):
    results = small("grokking-small")
    text = (results.path / "report.md").read_text(encoding="utf-8")
    assert [run.regime for run in results.runs] == ["main"] * 3 + ["random-labels"]
    assert text.count("The embedding's spectrum, seed") == 3
    assert not re.search(r"\b(nan|None|inf|Nanda|twin|hidden values)\b", text)
    assert sum(finding["primary"] for finding in results.findings) == 4


def test_the_slider_shows_each_checkpoints_own_recovery(browser, small):
    results = small("mechanism")
    page = browser.new_page()
    page.goto(results.report_path.as_uri())
    figure, steps = page.locator("#answer figure"), results.runs[0].steps
    rows = Rows(results.measurements).where(metric="recovery", variable="context", control="none")
    seen = []
    for step in reversed(steps):
        table = figure.locator("table:visible")
        assert figure.locator("output").inner_text() == f"step {step}"
        assert table.locator("caption").inner_text() == f"held-out source into trained base, step {step}"
        seen.append(table.locator("tr", has_text="after layer 0").locator("td").all_inner_texts())
        there = rows.where(step=step, site="blocks.0.hook_resid_post", direction="to-heldout")
        assert seen[-1] == [shade(there.where(position=position).mean()).text for position in range(3)]
        figure.locator("input").press("ArrowLeft")
    assert seen[0] != seen[-1]


def test_without_scripts_the_last_checkpoint_shows(browser, small):
    page = browser.new_context(java_script_enabled=False).new_page()
    page.goto(small("mechanism").report_path.as_uri())
    assert page.locator(".slider:visible").count() == 0
    assert page.locator("#answer table:visible caption").inner_text().endswith("step 300")


def test_markdown_has_every_figure_as_svg_and_pdf_and_every_verdict(tiny):
    text = (tiny.path / "report.md").read_text(encoding="utf-8")
    stems = set(re.findall(r"\(figures/(.+)\.svg\)", text))
    written = {path.name for path in (tiny.path / "figures").iterdir()}
    assert written == {f"{stem}.{kind}" for stem in stems for kind in ("svg", "pdf")}
    assert all(finding["claim"] in text for finding in tiny.findings if finding["primary"])
    assert not re.search(r"\b(nan|None|inf)\b", text)
    assert len({finding["id"] for finding in tiny.findings}) == len(tiny.findings)


def test_users_text_stays_text(tiny, no_figures):
    name = "<script>alert(1)</script> *a|b* $x^$"
    files = dict(Report(replace(tiny._evidence(), name=name)).files())
    assert "<script>" not in files["report.html"]
    assert "&lt;script&gt;" in files["report.html"]
    assert r"\<script\>alert(1)\</script\> \*a\|b\* \$x^\$" in files["report.md"]


def test_a_figure_takes_dollars_as_text_and_is_reproducible():
    panel = IntervalPanel("name", "$x^$", "x", [("$\\frac$", over_seeds([(0, 1.0)]), "k")])
    assert draw(panel) == draw(panel)


def test_control_and_audit_findings_follow_the_data(tiny):
    def verdicts(evidence):
        return {finding["id"]: finding["verdict"] for finding in Report(evidence).findings()}

    def with_accuracy(control, value):
        rows = tiny.measurements.copy()
        rows.loc[(rows.metric == "heldout_accuracy") & (rows.control == control), "value"] = value
        return replace(tiny._evidence(), measurements=rows)

    def with_audit(**facts):
        evidence = tiny._evidence()
        return replace(evidence, runs=[replace(run, audit=run.audit | facts) for run in evidence.runs])

    assert verdicts(with_accuracy("wrong-context", 0.0))["control/wrong-context"] == "supported"
    assert verdicts(with_accuracy("wrong-context", 1.0))["control/wrong-context"] == "refuted"
    assert verdicts(with_accuracy("none", 1.0))["generalises"] == "supported"
    assert verdicts(with_accuracy("none", 0.0))["generalises"] == "refuted"
    leaky, clean = verdicts(with_audit(leaked=1, twin_rate=0.5)), verdicts(with_audit(leaked=0, twin_rate=0.0))
    assert (leaky["holdout/exact"], leaky["holdout/twins"]) == ("refuted", "refuted")
    assert (clean["holdout/exact"], clean["holdout/twins"]) == ("supported", "supported")


@pytest.mark.parametrize(("accuracy", "verdict"), [(0.7, "supported"), (0.8, "refuted")])
def test_a_perfect_model_passes_a_control_that_often_keeps_the_answer(accuracy, verdict, tiny):
    evidence, rows = tiny._evidence(), tiny.measurements.copy()
    rows.loc[(rows.metric == "heldout_accuracy") & (rows.control == "a-only"), "value"] = accuracy
    runs = [replace(run, audit=run.audit | {"same_answer": {"a-only": 0.7}}) for run in evidence.runs]
    findings = Report(replace(evidence, runs=runs, measurements=rows)).findings()
    assert next(each["verdict"] for each in findings if each["id"] == "control/a-only") == verdict


def test_panels_whose_names_differ_only_in_signs_each_get_a_file(tiny, no_figures):
    report = Report(tiny._evidence())
    panels = [LinePanel(f"race speed {speed}", "", "", "", []) for speed in ("1", "-1", "+1", "1")]
    report.sections = [Section("answer", "", [Figure("", panels)])]
    files = dict(report.files())
    linked = re.findall(r"\((figures/.+\.svg)\)", files["report.md"])
    assert (len(set(linked)), linked[0] == linked[3], set(linked) <= set(files)) == (3, True, True)


def test_a_signal_that_is_no_margin_is_drawn_with_its_own_bar(tiny, no_figures):
    name = "separation.u@embedding"
    evidence = replace(tiny._evidence(), primary=[name])
    runs, panel = showcase(evidence).runs, race_panel(showcase(evidence), leads(evidence)[:1])
    untrained = [evidence.signal_curve(run, name).values[0] for run in runs]
    (own_bar,) = (line for line in panel.lines if not line.label)
    assert own_bar.colour == panel.lines[1].colour
    assert own_bar.band.mean == pytest.approx((sum(untrained) / len(runs) + 1) / 2)
    assert panel.limits[0] <= min(untrained) < 0
    assert "bar of its own colour" in dict(Report(evidence).files())["report.md"]
    assert "bar of its own colour" not in (tiny.path / "report.md").read_text(encoding="utf-8")
