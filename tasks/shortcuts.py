"""The audit of a composite task: what a model could score without composing anything."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .task import Slot, Split


def factorises(examples: Split, context: Slot, constituents: Sequence[Slot]) -> bool:
    """Whether, in each context, the label only spells out one thing about each constituent.

    Symbols that ever share a label are one kind. The task factorises if the kinds are enough to fix the label,
    so that no constituent changes what another means.
    """
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    contexts, labels = examples.latents[context.name].numpy(), examples.labels.numpy()
    answers = np.unique(contexts * (labels.max() + 1) + labels, return_inverse=True)[1]
    kinds = np.zeros_like(answers)
    for slot in constituents:
        symbols = answers.max() + 1 + contexts * slot.size + examples.latents[slot.name].numpy()
        links = coo_array((np.ones(len(answers)), (answers, symbols)), shape=(symbols.max() + 1,) * 2)
        n_kinds, kind_of = connected_components(links, directed=False)
        kinds = np.unique(kinds * n_kinds + kind_of[symbols], return_inverse=True)[1]
    return bool(kinds.max() == answers.max())


def audit_composite(
    train: Split, heldout: Split, context: Slot, constituents: Sequence[Slot], n_classes: int
) -> dict[str, Any]:
    """Predictors are fitted on `train` and scored on `heldout`. Rates and accuracies run from 0 to 1."""

    def groups(*latents: str) -> tuple[np.ndarray, np.ndarray]:
        """An id for each training and each held-out example, equal where the named latents are."""
        ids = np.zeros(len(train) + len(heldout), dtype=np.int64)
        for name in latents:
            values = np.concatenate([train.latents[name].numpy(), heldout.latents[name].numpy()])
            ids = np.unique(ids * (values.max() + 1) + values, return_inverse=True)[1]
        return ids[: len(train)], ids[len(train) :]

    def seen(*latents: str) -> np.ndarray:
        train_ids, heldout_ids = groups(*latents)
        return np.isin(heldout_ids, train_ids)

    def accuracy_given(*latents: str) -> float:
        train_ids, heldout_ids = groups(*latents)
        counts = np.zeros((max(train_ids.max(), heldout_ids.max()) + 1, n_classes))
        np.add.at(counts, (train_ids, train.labels.numpy()), 1)
        # The overall label frequency breaks ties, and answers for a group that training never showed.
        counts += counts.sum(0) / (len(train) + 1)
        return float(np.mean(counts.argmax(1)[heldout_ids] == heldout.labels.numpy()))

    names = [slot.name for slot in constituents]
    # A symbol that hides nothing has no synonym but itself.
    hidden = [name for slot in constituents for name in slot.hidden or [slot.name]]
    predictors = {"majority": accuracy_given(context.name)}
    predictors |= {f"{name}-only": accuracy_given(context.name, name) for name in names}
    support = np.concatenate(
        [
            np.bincount(
                (train.latents[context.name] * slot.size + train.latents[slot.name]).numpy(),
                minlength=context.size * slot.size,
            )
            for slot in constituents
        ]
    )
    return {
        "train": len(train),
        "heldout": len(heldout),
        "leaked": int(seen(context.name, *names).sum()),
        "twin_rate": float(seen(context.name, *hidden).mean()),
        "hidden_values": sum(len(slot.hidden) for slot in constituents),
        **({"partner_rate": float(seen(*names).mean())} if context.size > 1 else {}),
        "coverage": float((support > 0).mean()),
        "mean_support": float(support.mean()),
        "min_support": int(support.min()),
        "predictors": predictors,
        "factorises": factorises(Split.join([train, heldout]), context, constituents),
        "floor": max(predictors.values()),
        "ceiling": 1.0,
    }
