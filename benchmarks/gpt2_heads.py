"""Does `attention` find GPT-2 small's known heads, and agree with the head detector? It downloads 550 MB."""

import numpy as np
import torch
from transformer_lens.head_detector import detect_head
from transformer_lens.model_bridge import TransformerBridge

from reachlens import probes, tasks

KNOWN = {"previous_token": ["L4H11"], "induction": ["L5H1", "L5H5", "L6H9", "L7H2", "L7H10"]}
SEQUENCES = 8
TEXT = "lamp river seven cloud fork tiger blue engine salt window " * 2

model = TransformerBridge.boot_transformers("openai-community/gpt2", device="cpu")

# Induction heads are usually looked for on random tokens that come twice in one order. `recall` shuffles its pairs.
half = np.random.default_rng(0).choice(4096, (2 * SEQUENCES, 24), replace=False)
twice = np.hstack([half, half])
x, y = twice[:, :-1], np.where(np.arange(47) < 24, -100, twice[:, 1:])
cases = {
    "repeated": tasks.from_tensors(train=(x[:SEQUENCES], y[:SEQUENCES]), heldout=(x[SEQUENCES:], y[SEQUENCES:])),
    "recall": tasks.create("recall", seed=0, pairs=12, vocabulary=4096),
}
for name, task in cases.items():
    rows = probes.measure("attention", model, task, examples=SEQUENCES).query("control == 'none'")
    for score, known in KNOWN.items():
        ranked = enumerate(rows[rows.metric == score].sort_values("value", ascending=False).itertuples(), 1)
        shown = [(rank, row) for rank, row in ranked if rank <= len(known) + 2 or row.component in known]
        heads = (f"{rank}. {row.component}{'*' * (row.component in known)} {row.value:.2f}" for rank, row in shown)
        print(f"{name}, {score}:", ", ".join(heads))
print("A star marks a known head.")

# The detector takes text, and averages over all positions. So this task scores every position of one text.
tokens = np.repeat(model.to_tokens(TEXT).numpy(), 2, 0)
task = tasks.from_tensors(train=(tokens[:, ::-1].copy(), tokens), heldout=(tokens, tokens))
rows = probes.measure("attention", model, task).query("control == 'none'")
for score in KNOWN:
    ours = rows[rows.metric == score].value.to_numpy() * rows[rows.metric == f"{score}_queries"].value.item()
    with torch.no_grad():
        theirs = detect_head(model, TEXT, f"{score}_head").flatten().numpy()
    print(f"{score}: the detector differs by at most {abs(ours - theirs).max():.1e} over {len(theirs)} heads")
