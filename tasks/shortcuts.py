"""The audit of a composite task: what a model could score without composing anything."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .task import Slot, Split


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
    hidden = [name for slot in constituents for name in slot.hidden]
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
        "partner_rate": float(seen(*names).mean()),
        "coverage": float((support > 0).mean()),
        "mean_support": float(support.mean()),
        "min_support": int(support.min()),
        "predictors": predictors,
        "floor": max(predictors.values()),
        "ceiling": 1.0,
    }
