"""How the runs of an imported log are stored. They have curves and settings, but no task and no weights."""

from .measures import Metric, Uses

LOGGED_TASK = "log"
PREFIX = "log."
"""Of a column's metric, which keeps it apart from every built-in one."""
HELDOUT, TRAINING, INTERNALS = "logged-outputs", "logged-training", "logged-internals"
USES = {HELDOUT: Uses.OUTPUTS | Uses.HELDOUT_LABELS, TRAINING: Uses.OUTPUTS, INTERNALS: Uses.INTERNALS}
"""By the name that stands for a column's probe."""


def logged_metric(probe: str, name: str) -> Metric:
    return Metric(name, name.removeprefix(PREFIX), "", None, USES[probe])
