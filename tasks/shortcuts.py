"""The audit of a composite task: what a model could score without composing anything."""

from collections.abc import Sequence

import numpy as np

from ..core.records.audit import Audit
from .rows import joint_ids, row_ids, seen_in
from .task import Slot, Split


def factorises(examples: Split, context: Slot, constituents: Sequence[Slot]) -> bool:
    """Whether, in each context, the label only spells out one thing about each constituent.

    Symbols that ever share a label are one kind. The task factorises if the kinds are enough to fix the label,
    so that no constituent changes what another means.
    """
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    contexts, labels = examples.latents[context.name].numpy(), examples.labels.numpy()
    answers, kinds = row_ids([contexts, labels]), []
    for slot in constituents:
        symbols = answers.max() + 1 + contexts * slot.size + examples.latents[slot.name].numpy()
        links = coo_array((np.ones(len(answers)), (answers, symbols)), shape=(symbols.max() + 1,) * 2)
        kinds.append(connected_components(links, directed=False)[1][symbols])
    return bool(row_ids(kinds).max() == answers.max())


def audit_composite(train: Split, heldout: Split, context: Slot, inputs: Sequence[Slot], n_classes: int) -> Audit:
    """Predictors are fitted on `train` and scored on `heldout`. Rates and accuracies run from 0 to 1."""

    def accuracy_given(*latents: str) -> float:
        train_ids, heldout_ids = joint_ids(train, heldout, latents)
        counts = np.zeros((max(train_ids.max(), heldout_ids.max()) + 1, n_classes))
        np.add.at(counts, (train_ids, train.labels.numpy()), 1)
        # The overall label frequency breaks ties, and answers for a group that training never showed.
        counts += counts.sum(0) / (len(train) + 1)
        return float(np.mean(counts.argmax(1)[heldout_ids] == heldout.labels.numpy()))

    names = [slot.name for slot in inputs]
    # A symbol that hides nothing has no synonym but itself.
    hidden = [name for slot in inputs for name in slot.hidden or [slot.name]]
    predictors = {"majority": accuracy_given(context.name)}
    predictors |= {f"{name}-only": accuracy_given(context.name, name) for name in names}
    support = np.concatenate([train.support(slot, context).numpy().ravel() for slot in inputs])
    # In a small table, each held-out row leaves its own label short in training, and a predictor falls below chance.
    chance = max(1 / n_classes, float((heldout.labels == train.labels.bincount().argmax()).double().mean()))
    facts: Audit = {
        "train": len(train),
        "heldout": len(heldout),
        "leaked": int(seen_in(train, heldout, [context.name, *names]).sum()),
        "twin_rate": float(seen_in(train, heldout, [context.name, *hidden]).mean()),
        "hidden_values": sum(len(slot.hidden) for slot in inputs),
        "partner_rate": float(seen_in(train, heldout, names).mean()),
        "coverage": float((support > 0).mean()),
        "mean_support": float(support.mean()),
        "min_support": int(support.min()),
        "predictors": predictors,
        "factorises": factorises(Split.join([train, heldout]), context, inputs),
        "chance": chance,
        "floor": max(chance, *predictors.values()),
        "ceiling": 1.0,
    }
    if context.size == 1:
        del facts["partner_rate"]
    return facts
