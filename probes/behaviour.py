"""What the model's outputs show."""

from torch.nn.functional import cross_entropy

from .checkpoint import Checkpoint
from .probe import Measurement, Probe, Row
from .scores import margin, share_positive


class Behaviour(Probe):
    """Accuracy, loss and logit margin. It is measured at every checkpoint of every run that has a model."""

    name = "behaviour"

    @staticmethod
    def example_bytes(n_sites: int, stored: bool) -> int:
        return 4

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
        return Measurement(rows, {"logit_margin": margins["none"].clone()})
