"""The report's topics, in the order of the page. Each may have nothing to say."""

from .page.behaviour import audit, bridge, controls, forgetting, losses, parts, provenance, subtasks
from .page.mechanisms import ancestors, directions, erasure, heads, own_probes, patching, steering
from .page.races import examples, layers, loss_steps, order, sweep, transplant
from .page.topics import Topic
from .papers import grokking
from .papers.hierarchy import correlations, learning, sensitivity, text
from .papers.phase_keys import section as phase_keys
from .papers.retrieval_theory import alarms, ladder, proof, rounds, scorecard, support, twinless

OPENING: list[Topic] = [
    scorecard.section,
    forgetting.section,
    phase_keys.section,
    ladder.section,
    proof.section,
    order.section,
    twinless.section,
    alarms.section,
    examples.section,
    sweep.section,
]
FOR_EACH_PART: list[Topic] = [parts.section, forgetting.section]
# These are asked of the main experiment, and again of each part.
PROBES: list[Topic] = [
    bridge.section,
    subtasks.section,
    patching.section,
    heads.section,
    steering.section,
    erasure.section,
    directions.section,
    grokking.section,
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
]
CLOSING: list[Topic] = [controls.section, layers.section, audit.section, provenance.section]
