"""Results, runs and findings as HTML, for Jupyter. Every word in them may be a user's, so all are escaped."""

from __future__ import annotations

import re
from base64 import b64encode
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jinja2 import DictLoader, Environment, StrictUndefined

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


def results_html(
    name: str, tally: str, findings: list[dict[str, Any]], failed: list[dict[str, Any]], report: Path
) -> str:
    answers = [each for each in findings if each["primary"]] or [each for each in findings if each.get("headline")]
    where = f"The report is {report}" if report.exists() else "There is no report yet; studies.report writes one."
    facts = {"name": name, "tally": tally, "answers": answers, "failed": failed, "where": where}
    return _PAGES.get_template("results").render(facts, figure=_first_figure(report.with_suffix(".md")))


def run_html(run_id: str, facts: Mapping[str, Any]) -> str:
    return _PAGES.get_template("run").render(id=run_id, facts=facts)


def _first_figure(page: Path) -> str | None:
    """As an image, in which nothing runs, whoever wrote the folder."""
    text = page.read_text(encoding="utf-8", errors="replace") if page.exists() else ""
    first = re.search(r"\((figures/[a-z0-9.-]+\.svg)\)", text)
    if first is None or not (page.parent / first[1]).is_file():
        return None
    return b64encode((page.parent / first[1]).read_bytes()).decode()
