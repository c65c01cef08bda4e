"""Results, runs and findings as HTML, for Jupyter. Every word in them may be a user's, so all are escaped."""

from base64 import b64encode
from html import escape
from pathlib import Path
from typing import Any

import pandas as pd
from jinja2 import StrictUndefined, Template

from ...core.phrases import count
from ...probes import ALWAYS_MEASURED
from .stored import StoredRun, StoredStudy

MOST_ROWS = 30
# The classes keep MathJax off a symbol such as $x^$, in the classic notebook and in JupyterLab.
FRAME = '<div class="tex2jax_ignore mathjax_ignore">{}</div>'
RESULTS = """<p><b>{{ name }}</b>: {{ tally }}</p>
{% for finding in answers %}<p><b>{{ finding.verdict }}</b>: {{ finding.summary }}</p>{% endfor %}
{% if figure %}<img alt="The report's first figure" style="max-width:100%;background:white"
src="data:image/svg+xml;base64,{{ figure }}">{% endif %}
{% for run in failed %}<p>Run {{ run.id }} (seed {{ run.seed }}) failed: {{ run.error }}</p>{% endfor %}
<p>{{ where }}</p>"""


def _table(rows: list[Any], *, header: bool = True) -> str:
    html = pd.DataFrame(rows, dtype=object).map(str).to_html(index=False, header=header, border=0, justify="left")
    return html.replace("<td>", '<td style="text-align:left">')


class Findings(list[dict[str, Any]]):
    """A list of dicts, which a notebook shows as a table."""

    def _repr_html_(self) -> str:
        rows = [
            {
                "id": finding["id"] + " (primary)" * finding["primary"],
                "claim": finding["claim"],
                "verdict": finding["verdict"],
                "estimate": "" if finding["estimate"] is None else f"{finding['estimate']:.3g}",
                "interval": " to ".join(f"{end:.3g}" for end in finding["interval"] or ()),
                "seeds": finding["seeds"],
            }
            for finding in self
        ]
        rest = rows[MOST_ROWS:]
        more = f"<details><summary>{len(rest)} more</summary>{_table(rest)}</details>" if rest else ""
        return FRAME.format(_table(rows[:MOST_ROWS]) + more)


def answers(findings: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The primary findings, or else the headlines."""
    return [each for each in findings if each["primary"]] or [each for each in findings if each.get("headline")]


def results_html(stored: StoredStudy, findings: list[dict[str, Any]], report: Path) -> str:
    # The figure goes in as an image, in which nothing runs, whoever wrote the folder.
    first = [report.parent / "figures" / f"{stem}.svg" for stem in stored.folder.figures()[:1]]
    return Template(FRAME.format(RESULTS), autoescape=True, undefined=StrictUndefined).render(
        name=stored.manifest["name"],
        tally=f"{count(len(stored.runs), 'run')} finished, {len(stored.failed)} failed, {len(stored.pending)} pending",
        answers=answers(findings),
        figure=next((b64encode(file.read_bytes()).decode() for file in first if file.is_file()), None),
        failed=stored.failed[:MOST_ROWS],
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
    return FRAME.format(f"<p><b>Run {escape(spec.id)}</b></p>{_table([*facts.items()], header=False)}")
