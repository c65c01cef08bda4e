"""The proof check: how far does snapping a query to a grid move its features?"""

import torch

from ...core.seeding import rng_for
from ...tasks.alien.proof import Gridded
from ..checkpoint import Checkpoint
from ..probe import Measurement, Probe, Row, rows_of


class Proof(Probe):
    """Distances between features, beside the bound of √2 grid spacings."""

    name = "proof"
    needs = (Gridded,)
    reads_model = False

    def measure(self, checkpoint: Checkpoint) -> Measurement:
        task, queries = self.task, self.task.heldout
        target = task.features(*(queries.latents[name] for name in ("context", "a", "b")))
        context, a, b = queries.tokens.unbind(1)
        anywhere = torch.from_numpy(rng_for(task.seed, "random-points").integers(len(task.grid), size=(2, len(a))))
        retrieved = {"none": (context, a, b), "wrong-context": (1 - context, a, b), "random": (context, *anywhere)}
        rows = [Row("bound", 2**0.5 / (len(task.grid) - 1))]
        for control, (context, a, b) in retrieved.items():
            errors = (task.features(context, task.grid[a], task.grid[b]) - target).norm(dim=1)
            solved = (errors <= task.tolerance).double().mean()
            values = {"mean_error": errors.mean(), "max_error": errors.max(), "solved": solved}
            rows += rows_of(values | {"error_deviation": errors.std(correction=0)}, control=control)
        return Measurement(rows)
