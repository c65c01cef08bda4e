"""Sections as one page, as Markdown and as figure files."""

import re
from base64 import b64encode
from collections.abc import Iterator, Sequence
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from .blocks import Figure, Section
from .drawing import plots
from .drawing.shading import shade


def _markdown_text(text: object) -> str:
    return re.sub(r"([\\`*_\[\]<>|$&~#])", r"\\\1", " ".join(str(text).split()))


def render(name: str, sections: Sequence[Section]) -> Iterator[tuple[str, bytes | str]]:
    """Each file's path within the results folder, and its content."""
    images: dict[str, str] = {}
    stems: dict[str, str] = {}
    every = [each for section in sections for each in (section, *section.appendix)]
    figures = [block for section in every for block in section.blocks if isinstance(block, Figure)]
    for panel in (panel for figure in figures for panel in figure.panels if panel.name not in images):
        # Names such as "speed 1" and "speed -1" have one stem.
        stem = stems[panel.name] = panel.hashed_stem if panel.stem in stems.values() else panel.stem
        drawn = plots.draw(panel)
        images[panel.name] = b64encode(drawn["svg"]).decode()
        yield from ((f"figures/{stem}.{extension}", content) for extension, content in drawn.items())
    for file in ("report.html", "report.md"):
        templates = Environment(
            loader=FileSystemLoader(Path(__file__).with_name("templates")),
            autoescape=file.endswith(".html"),
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        templates.filters |= {"kind": lambda block: type(block).__name__, "md": _markdown_text, "shade": shade}
        template = templates.get_template(f"{file}.jinja")
        yield file, template.render(name=name, sections=sections, with_appendices=every, images=images, stems=stems)
