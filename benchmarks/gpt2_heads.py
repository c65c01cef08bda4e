"""Do the probes find GPT-2 small's known heads, as TransformerLens's detector does? It downloads the model (550 MB)."""

import numpy as np
import torch
from transformer_lens.head_detector import detect_head
from transformer_lens.model_bridge import TransformerBridge

from reachlens import probes, tasks

KNOWN = {"previous_token": ["L4H11"], "induction": ["L5H1", "L5H5", "L6H9", "L7H2", "L7H10"]}
SEQUENCES = 8
TEXT = "lamp river seven cloud fork tiger blue engine salt window " * 2

model = TransformerBridge.boot_transformers("openai-community/gpt2", device="cpu")
task = tasks.create("recall", seed=0, pairs=12, vocabulary=4096)

rows = (
    probes.measure("attention", model, task, examples=SEQUENCES).query("control == 'none'").dropna(subset="component")
)
for score, known in KNOWN.items():
    highest = rows[rows.metric == score].nlargest(len(known) + 3, "value").itertuples()
    print(f"{score}:", ", ".join(f"{row.component}{'*' * (row.component in known)} {row.value:.2f}" for row in highest))
print("A star marks a known head.")

rows = probes.measure("attribution", model, task, examples=SEQUENCES)
totals = rows.groupby("metric", observed=True).value.sum()
print(f"mean logit {totals.answer_logit:.5f}, sum of its parts {totals.logit_attribution:.5f}")
print(f"largest gap in any example {totals.attribution_error:.1e}")

# The detector takes text, and averages over all positions. So this task scores every position of one text.
tokens = np.repeat(model.to_tokens(TEXT).numpy(), 2, 0)
task = tasks.from_tensors(train=(tokens[:, ::-1].copy(), tokens), heldout=(tokens, tokens))
rows = probes.measure("attention", model, task).query("control == 'none'")
for score in KNOWN:
    ours = rows[rows.metric == score].value.to_numpy() * rows[rows.metric == f"{score}_queries"].value.item()
    with torch.no_grad():
        theirs = detect_head(model, TEXT, f"{score}_head").flatten().numpy()
    print(f"{score}: the detector differs by at most {abs(ours - theirs).max():.1e} over {len(theirs)} heads")
