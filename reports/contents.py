"""The report's topics, in the order of the page. Each module's `section` takes the evidence, and may return None."""

from .page.behaviour import answers, audit, bridge, controls, effects, forgetting, losses, parts, provenance, subtasks
from .page.circuits import ablation, attention, attribution, lens
from .page.forecasting import backtest
from .page.forks import cause, limit, transplant
from .page.mechanisms import ancestors, directions, erasure, heads, own_probes, patching, steering, weights
from .page.races import examples, layers, loss_steps, order, questions, sweep
from .papers import grokking
from .papers.hierarchy import correlations, learning, sensitivity, text
from .papers.phase_keys import section as phase_keys
from .papers.retrieval_theory import alarms, ladder, proof, rounds, scorecard, support, twinless

OPENING = [scorecard, forgetting, phase_keys, ladder, proof, order, questions, backtest, twinless, alarms]
OPENING += [examples, sweep]
FOR_EACH_PART = [parts, forgetting]
# These are asked of the main experiment, and again of each part.
PROBES = [cause, limit, answers, effects, bridge, subtasks, attention, attribution, ablation, lens]
PROBES += [patching, heads, steering, erasure, directions, grokking, rounds, support]
PROBES += [transplant, learning, sensitivity, text, ancestors, loss_steps, losses, correlations, weights, own_probes]
CLOSING = [controls, layers, audit, provenance]
