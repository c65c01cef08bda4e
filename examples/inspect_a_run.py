"""Find an example that retrieval gets right while the model is still wrong, and show who votes for it.

python examples/inspect_a_run.py results/quickstart
"""

import sys

from reachlens import studies

results = studies.load(sys.argv[1])
run = max((run for run in results.runs if run.regime == "main"), key=lambda run: run.audit["train"])
for step in run.steps:
    examples = run.examples(step)
    ahead = examples[(examples["retrieval_margin/hook_embed"] > 0) & (examples["logit_margin"] <= 0)]
    print(f"step {step:>5}: retrieval is right and the model wrong on {len(ahead)} of {len(examples)}")
    if step == run.steps[len(run.steps) // 3] and len(ahead):
        print(ahead.head(1).T, run.neighbours(int(ahead.index[0]), step), sep="\n")
