"""The report's sections, in order. Each takes the evidence and the leads, and may have nothing to say."""

from . import answer, audit, controls, examples, layers, order, provenance, sweep

SECTIONS = (
    answer.section,
    order.section,
    examples.section,
    sweep.section,
    controls.section,
    layers.section,
    audit.section,
    provenance.section,
)
