"""The report: its sections in order, rendered as one page, as Markdown and as figure files."""

import re
from base64 import b64encode
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from .analysis.evidence import Evidence
from .analysis.findings import Finding
from .analysis.races.precedence import leads
from .contents import sections
from .page.blocks import Figure
from .page.drawing.shading import shade
from .page.races.answer import opening


def _markdown_text(text: object) -> str:
    return re.sub(r"([\\`*_\[\]<>|$&~#])", r"\\\1", " ".join(str(text).split()))


class Report:
    def __init__(self, evidence: Evidence) -> None:
        self._name = evidence.name
        analysed = leads(evidence)
        self._sections = opening(evidence, analysed, sections(evidence, analysed))

    def findings(self) -> list[dict[str, Any]]:
        blocks = [block for section in self._sections for block in (*section.blocks, *section.tabled)]
        return [block.as_json() for block in blocks if isinstance(block, Finding)]

    def files(self) -> Iterator[tuple[str, bytes | str]]:
        """Each file's path within the results folder, and its content."""
        from .page.drawing.plots import draw

        images: dict[str, str] = {}
        stems: dict[str, str] = {}
        figures = [block for section in self._sections for block in section.blocks if isinstance(block, Figure)]
        for panel in (panel for figure in figures for panel in figure.panels):
            if panel.name in images:
                continue
            # Names such as "speed 1" and "speed -1" have one stem.
            stem = stems[panel.name] = panel.hashed_stem if panel.stem in stems.values() else panel.stem
            drawn = draw(panel)
            images[panel.name] = b64encode(drawn["svg"]).decode()
            yield from ((f"figures/{stem}.{extension}", content) for extension, content in drawn.items())
        for name in ("report.html", "report.md"):
            templates = Environment(
                loader=FileSystemLoader(Path(__file__).with_name("page") / "templates"),
                autoescape=name.endswith(".html"),
                undefined=StrictUndefined,
                trim_blocks=True,
                lstrip_blocks=True,
            )
            templates.filters |= {"kind": lambda block: type(block).__name__, "md": _markdown_text, "shade": shade}
            template = templates.get_template(f"{name}.jinja")
            yield name, template.render(name=self._name, sections=self._sections, images=images, stems=stems)
