"""Is an old task lost in the stream, or in the read-out? Put back the read-out that the second stage began with.

python examples/restored_readout.py results/continual
"""

import sys

import pandas as pd
import torch

from reachlens import studies

results = studies.load(sys.argv[1])
first_stage, rows = results.study["train"], []
for run in results.runs:
    model, before = run.model(), run.model(first_stage["steps"]).state_dict()
    old_readout = {name: weight for name, weight in before.items() if name.startswith("unembed")}
    for readout, weights in {"as trained": {}, "restored": old_readout}.items():
        model.load_state_dict(weights, strict=False)
        for name in first_stage["mix"]:
            examples = run.task.subtask(name).heldout
            with torch.no_grad():
                answers = model(examples.tokens, **examples.extras)[:, -1].argmax(-1)
            accuracy = (answers == examples.labels).float().mean().item()
            rows.append(run.point | {"seed": run.seed, "read-out": readout, "accuracy": accuracy})

print("The old tasks' held-out accuracy at the end")
print(pd.DataFrame(rows).pivot_table("accuracy", [*results.study["sweep"], "read-out"], "seed", margins=True).round(3))
