"""Results, runs and findings as HTML, for Jupyter. Every word in them may be a user's, so all are escaped."""

from base64 import b64encode
from pathlib import Path
from typing import Any

from jinja2 import DictLoader, Environment, StrictUndefined

from ...core.phrases import count
from ...probes import ALWAYS_MEASURED
from .stored import StoredRun, StoredStudy

MOST_ROWS = 30

# The classes keep MathJax off a symbol such as $x^$, in the classic notebook and in JupyterLab.
TEMPLATES = {
    "frame": '<div class="tex2jax_ignore mathjax_ignore">{% block body %}{% endblock %}</div>',
    "table": """{% macro table(header, rows) %}<table>
{% if header %}<thead><tr>{% for cell in header %}<th style="text-align:left">{{ cell }}</th>{% endfor %}</tr></thead>
{% endif %}<tbody>{% for row in rows %}<tr>{% for cell in row %}<td style="text-align:left">{{ cell }}</td>
{% endfor %}</tr>{% endfor %}</tbody></table>{% endmacro %}""",
    "findings": """{% extends "frame" %}{% from "table" import table %}{% block body %}
{{ table(header, rows[:most]) }}
{% if rows[most:] %}<details><summary>{{ rows[most:] | length }} more</summary>{{ table(header, rows[most:]) }}
</details>{% endif %}{% endblock %}""",
    "results": """{% extends "frame" %}{% block body %}<p><b>{{ name }}</b>: {{ tally }}</p>
{% for finding in answers %}<p><b>{{ finding.verdict }}</b>: {{ finding.summary }}</p>{% endfor %}
{% if figure %}<img alt="The report's first figure" style="max-width:100%;background:white"
src="data:image/svg+xml;base64,{{ figure }}">{% endif %}
{% for run in failed[:most] %}<p>Run {{ run.id }} (seed {{ run.seed }}) failed: {{ run.error }}</p>{% endfor %}
<p>{{ where }}</p>{% endblock %}""",
    "run": """{% extends "frame" %}{% from "table" import table %}{% block body %}<p><b>Run {{ id }}</b></p>
{{ table(none, facts.items()) }}{% endblock %}""",
}
_PAGES = Environment(loader=DictLoader(TEMPLATES), autoescape=True, undefined=StrictUndefined)
_PAGES.globals["most"] = MOST_ROWS


class Findings(list[dict[str, Any]]):
    """A list of dicts, which a notebook shows as a table."""

    def _repr_html_(self) -> str:
        header = ["id", "claim", "verdict", "estimate", "interval", "seeds"]
        rows = [
            [
                finding["id"] + " (primary)" * finding["primary"],
                finding["claim"],
                finding["verdict"],
                "" if finding["estimate"] is None else f"{finding['estimate']:.3g}",
                " to ".join(f"{end:.3g}" for end in finding["interval"] or ()),
                finding["seeds"],
            ]
            for finding in self
        ]
        return _PAGES.get_template("findings").render(header=header, rows=rows)


def answers(findings: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The primary findings, or else the headlines."""
    return [each for each in findings if each["primary"]] or [each for each in findings if each.get("headline")]


def results_html(stored: StoredStudy, findings: list[dict[str, Any]], report: Path) -> str:
    # The figure goes in as an image, in which nothing runs, whoever wrote the folder.
    first = [report.parent / "figures" / f"{stem}.svg" for stem in stored.folder.figures()[:1]]
    return _PAGES.get_template("results").render(
        name=stored.manifest["name"],
        tally=f"{count(len(stored.runs), 'run')} finished, {len(stored.failed)} failed, {len(stored.pending)} pending",
        answers=answers(findings),
        figure=next((b64encode(file.read_bytes()).decode() for file in first if file.is_file()), None),
        failed=stored.failed,
        where=f"The report is {report}" if report.exists() else "There is no report yet; studies.report writes one.",
    )


def run_html(run: StoredRun) -> str:
    spec = run.spec
    facts = {"seed": spec.seed, "regime": spec.regime, "task": spec.task["name"], "model": spec.model["name"]}
    facts |= run.point | {"probes": ", ".join(run.probes), "steps": ", ".join(map(str, run.record["stored_steps"]))}
    if ALWAYS_MEASURED in run.probes:
        rows = run.rows(ALWAYS_MEASURED).to_pandas()
        last = rows[(rows.step == rows.step.max()) & (rows.control == "none")]
        facts |= {f"{row.metric} at step {row.step}": f"{row.value:.3f}" for row in last.itertuples()}
    return _PAGES.get_template("run").render(id=spec.id, facts=facts)
