"""Do the probes find GPT-2 small's known heads, and do its attributions add up? It downloads the model (550 MB)."""

from transformer_lens.model_bridge import TransformerBridge

from reachlens import probes, tasks

KNOWN = {"previous_token": ["L4H11"], "induction": ["L5H1", "L5H5", "L6H9", "L7H2", "L7H10"]}
SEQUENCES = 8

model = TransformerBridge.boot_transformers("openai-community/gpt2", device="cpu")
task = tasks.create("recall", seed=0, pairs=12, vocabulary=4096)

rows = probes.measure("attention", model, task, examples=SEQUENCES).dropna(subset="part")
for score, known in KNOWN.items():
    highest = rows[rows.metric == score].nlargest(len(known) + 3, "value")
    print(
        f"{score}:", ", ".join(f"{row.part}{'*' * (row.part in known)} {row.value:.2f}" for row in highest.itertuples())
    )
print("A star marks a known head.")

rows = probes.measure("attribution", model, task, examples=SEQUENCES)
totals = rows.groupby("metric", observed=True).value.sum()
print(f"mean logit {totals.answer_logit:.5f}, sum of its parts {totals.logit_attribution:.5f}")
print(f"largest gap in any example {totals.attribution_error:.1e}")
