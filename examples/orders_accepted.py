"""Is a model that scores over 51% on ADD/1 composing, or partly blind to order? Show it an order that no domain has.

python examples/orders_accepted.py results/phase-keys
"""

import sys

import torch

from reachlens import studies

ORDERS = {"a b r (domain 0)": [1, 2, 3], "r a b (domain 1)": [3, 1, 2], "a r b (neither)": [1, 3, 2]}

print("ADD's accuracy under domain 1's key, after training on domain 0")
for run in studies.load(sys.argv[1]).runs:
    if run.point == {"part": "transfer", "model.orthogonality": 0.05}:
        model, sums = run.model(), run.task.subtask("ADD/0 domain=1").train
        for order, places in ORDERS.items():
            with torch.no_grad():
                answers = model(sums.tokens[:, [0, *places, 4]], **sums.extras)[:, -1].argmax(-1)
            print(f"seed {run.seed}, {order}: {(answers == sums.labels).float().mean():.1%}")
