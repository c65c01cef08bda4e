"""The sections that follow the first screen, in order. Each may have nothing to say."""

from collections.abc import Iterable, Sequence

from .analysis.behaviour import audit, bridge, forgetting, losses
from .analysis.evidence import Evidence
from .analysis.mechanisms import ancestors, directions, erasure, heads, patching, steering
from .analysis.races import transplant
from .analysis.races.precedence import Lead
from .page.behaviour import controls, own_probes, parts, provenance, subtasks
from .page.blocks import Section
from .page.races import examples, layers, loss_steps, order, sweep
from .papers import grokking as fourier
from .papers.hierarchy import correlations, learning, sensitivity, text
from .papers.phase_keys import section as phase_keys
from .papers.retrieval_theory import alarms, ladder, proof, rounds, support, twinless

OPENING = (
    forgetting.section,
    phase_keys.section,
    ladder.section,
    proof.section,
    order.section,
    twinless.section,
    alarms.section,
    examples.section,
    sweep.section,
)
# These are built for the main experiment, and again for each part.
SPECIAL = (
    bridge.section,
    subtasks.section,
    patching.section,
    heads.section,
    steering.section,
    erasure.section,
    directions.section,
    fourier.section,
    rounds.section,
    support.section,
    transplant.section,
    learning.section,
    sensitivity.section,
    text.section,
    ancestors.section,
    loss_steps.section,
    losses.section,
    correlations.section,
    own_probes.section,
)
CLOSING = (controls.section, layers.section, audit.section, provenance.section)


def sections(evidence: Evidence, leads: Sequence[Lead]) -> list[Section]:
    def built(builders: Iterable[parts.Build]) -> list[Section]:
        return [section for build in builders if (section := build(evidence, leads))]

    return [*built(OPENING + SPECIAL), *parts.sections(evidence, (forgetting.section, *SPECIAL)), *built(CLOSING)]
