"""Does depth act as recursive retrieval? Retrieval repeated on its own result, beside the model's answers."""

import torch
from pydantic import Field

from ...tasks.task import Composite
from ..checkpoint import Checkpoint
from ..geometry import cosines
from ..probe import Checkpoints, CostlyOptions, Measurement, Probe, rows_of
from ..scores import share_positive
from .symbols import NO_RETRIEVAL, Symbols

FEWEST_ERRORS = 10


class RoundsOptions(CostlyOptions):
    checkpoints: Checkpoints = 2
    rounds: int = Field(4, ge=2, le=32, description="a number of rounds, from 2 to 32")


class Rounds(Probe[RoundsOptions]):
    """Round 1 is retrieval at the embedding. Each later one compares symbols by the table that the last filled in.

    `round_accuracy` is a round's held-out accuracy. `shared_errors` is, of the examples that both it and the model
    get wrong, the share with the very same wrong answer; one over the number of wrong classes is chance.
    """

    name = "rounds"
    Options = RoundsOptions
    needs, instead = (Composite,), NO_RETRIEVAL

    def prepare(self) -> None:
        self._symbols = Symbols(self.task)

    @torch.inference_mode()
    def measure(self, checkpoint: Checkpoint) -> Measurement:
        voters, site, queries = self._symbols.voters, self.sites[0], self._symbols.queries(self.task.heldout)
        given = checkpoint.examples.by_control(checkpoint.queries.logits.argmax(1))["none"]
        learnt = voters.fit(*(cosines(symbols) for symbols, _ in self._symbols.represent(checkpoint.train, site)))
        found = Measurement()
        for control, retrieval in (("none", learnt), ("data-only", voters.data_only())):
            for number in range(1, self.options.rounds + 1):
                if number > 1:
                    retrieval = voters.again(retrieval)
                answers = retrieval.answers(queries)
                shared = (answers == given)[(answers != queries.labels) & (given != queries.labels)]
                share = float(shared.double().mean()) if len(shared) >= FEWEST_ERRORS else torch.nan
                values = {"round_accuracy": share_positive(retrieval.margins(queries)), "shared_errors": share}
                found.rows.extend(rows_of(values, site, control=control, coordinates={"round": number}))
        return found
