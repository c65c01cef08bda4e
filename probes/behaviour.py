"""What the model's outputs show."""

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn.functional import cross_entropy

from ..core.records.measures import TOP_K, gap_examples
from .checkpoint import Checkpoint
from .probe import Measurement, Probe, Row
from .scores import margin, share_positive

NEAREST_GAPS, SPREAD_GAPS = 16, 8


def logit_gaps(logits: Float[Tensor, "example cls"], labels: Int[Tensor, " example"]) -> Float[Tensor, "example rival"]:
    """The true logit minus each of the others, from the strongest rival on."""
    true = logits.gather(1, labels[:, None])
    return (true - logits).scatter(1, labels[:, None], torch.inf).sort(1).values[:, :-1]


def outputs_by_example(logits: Float[Tensor, "example cls"], labels: Int[Tensor, " example"]) -> Tensor:
    """What a forecast may know of an example without a look inside the model.

    The columns are its true logit, the log probability of its label, the mean margin of the examples with that label,
    and then its gaps: of many, the nearest and an even spread of the rest.
    """
    gaps = logit_gaps(logits, labels)
    by_label = labels.bincount(gaps[:, 0].double())[labels] / labels.bincount()[labels]
    if gaps.shape[1] > NEAREST_GAPS + SPREAD_GAPS:
        spread = torch.linspace(NEAREST_GAPS, gaps.shape[1] - 1, SPREAD_GAPS).long()
        gaps = torch.cat([gaps[:, :NEAREST_GAPS], gaps[:, spread]], 1)
    true, log_probability = (each.gather(1, labels[:, None]) for each in (logits, logits.log_softmax(1)))
    columns = torch.column_stack([true, log_probability, by_label, gaps])[gap_examples(len(labels))]
    return columns.clamp(-6e4, 6e4).half()


class Behaviour(Probe):
    """Accuracy, loss and logit margin. It is measured at every checkpoint of every run that has a model."""

    name = "behaviour"

    @staticmethod
    def example_bytes(n_sites: int, stored: bool) -> int:
        return 4

    @staticmethod
    def sample_bytes(n_heldout: int, n_classes: int) -> int:
        return 2 * len(range(n_heldout)[gap_examples(n_heldout)]) * (3 + min(n_classes - 1, NEAREST_GAPS + SPREAD_GAPS))

    def measure(self, checkpoint: Checkpoint) -> Measurement:
        queries, readout = checkpoint.queries, self.task.readout
        logits, labels = checkpoint.all_train_logits, checkpoint.examples.scored.labels
        rows = [
            Row("train_accuracy", share_positive(margin(logits, labels)), position=readout),
            Row("train_loss", float(cross_entropy(logits, labels)), position=readout),
        ]
        if validation := self.task.splits.get("validation"):
            loss = cross_entropy(checkpoint.read(validation, -1).logits, validation.labels)
            rows.append(Row("validation_loss", float(loss), position=readout))
        by_control = checkpoint.examples.by_control
        margins = by_control(margin(queries.logits, queries.split.labels))
        losses = by_control(cross_entropy(queries.logits, queries.split.labels, reduction="none"))
        for control in margins:
            values = {
                "heldout_accuracy": share_positive(margins[control]),
                "heldout_loss": float(losses[control].mean()),
                "logit_margin": float(margins[control].mean()),
            }
            rows.extend(Row(*item, position=readout, control=control) for item in values.items())
        heldout, labels = queries.logits[: len(self.task.heldout)], self.task.heldout.labels
        above = (logit_gaps(heldout, labels) <= 0).sum(1).double()  # a tie counts against the answer
        rows.append(Row("answer_rank", float(above.mean()) + 1, position=readout))
        rows.extend(Row(f"top{k}_accuracy", float((above < k).double().mean()), position=readout) for k in TOP_K)
        arrays = {"logit_margin": margins["none"].clone(), "outputs": outputs_by_example(heldout, labels)}
        return Measurement(rows, arrays)
