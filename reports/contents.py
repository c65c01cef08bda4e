"""The sections that follow the first screen, in order. Each may have nothing to say."""

from collections.abc import Iterable, Sequence

from ..blocks import Section
from ..evidence import Evidence
from ..precedence import Lead
from . import (
    alarms,
    ancestors,
    audit,
    bridge,
    controls,
    correlations,
    directions,
    erasure,
    examples,
    forgetting,
    fourier,
    heads,
    ladder,
    layers,
    learning,
    loss_steps,
    losses,
    order,
    own_probes,
    parts,
    patching,
    phase_keys,
    proof,
    provenance,
    rounds,
    sensitivity,
    steering,
    subtasks,
    support,
    sweep,
    text,
    transplant,
    twinless,
)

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
