"""The parts add up, each is what the weights say, and a model that is no such sum is refused."""

import pytest
import torch
import transformers as hf
from induction_circuit import induction_circuit
from transformer_lens.model_bridge.sources import build_bridge_from_module

from reachlens import models, probes, tasks
from reachlens.core.errors import InputError
from reachlens.models.editing import block_sites


def value(rows, metric):
    return rows[rows.metric == metric].value.item()


def assert_adds_up(rows, model, task, by_part):
    split = task.heldout
    logits = task.at_readout(split, model(split.tokens)).detach()[:, : task.n_classes]
    answers = logits.gather(1, split.labels[:, None])[:, 0]
    margins = answers - logits.scatter(1, split.labels[:, None], -torch.inf).amax(1)
    assert sum(by_part(rows, "logit_attribution").values()) == pytest.approx(float(answers.mean()), abs=1e-4)
    assert sum(by_part(rows, "margin_attribution").values()) == pytest.approx(float(margins.mean()), abs=1e-4)
    assert value(rows, "attribution_error") < 1e-4


@pytest.mark.parametrize("positions", ["learned", "rotary"])
@pytest.mark.parametrize("norm", ["LN", "RMS", "none"])
def test_under_every_norm_the_parts_add_up_and_each_is_what_the_weights_give(norm, positions, padded, shaken, by_part):
    model, split = shaken(padded, norm=norm, positions=positions), padded.heldout
    rows = probes.measure("attribution", model, padded, examples=len(split))
    assert_adds_up(rows, model, padded, by_part)

    weights, cache = model.state_dict(), model.run_with_cache(split.tokens)[1]
    seen = {site: padded.at_readout(split, each) for site, each in cache.items() if site in block_sites(2)}
    last, reads = seen["blocks.1.hook_resid_post"], weights["unembed.weight"][split.labels]
    biases = (reads @ weights["ln_final.bias"]).mean() if norm == "LN" else 0
    if norm != "none":
        last = last - last.mean(1, keepdim=True) * (norm == "LN")
        reads = reads * weights["ln_final.weight"] / (last.square().mean(1, keepdim=True) + 1e-5).sqrt()
        reads = reads - reads.mean(1, keepdim=True) * (norm == "LN")
    written = {"embeddings": seen["blocks.0.hook_resid_pre"], "biases": 0}
    for layer in range(2):
        for head, own in enumerate(weights[f"blocks.{layer}.attn.o.weight"].chunk(4, 1)):
            written[f"L{layer}H{head}"] = seen[f"blocks.{layer}.attn.hook_z"][:, head] @ own.T
        written[f"MLP {layer}"] = seen[f"blocks.{layer}.hook_mlp_out"]
        written["biases"] = written["biases"] + weights[f"blocks.{layer}.attn.o.bias"]
    expected = {name: float((reads * each).sum(1).mean()) for name, each in written.items()}
    expected["biases"] += float(biases)
    assert by_part(rows, "logit_attribution") == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("norm", ["LN", "RMS", "none"])
def test_the_induction_head_writes_the_answer_and_the_previous_token_head_writes_its_keys(norm, by_part):
    circuit = induction_circuit(norm=norm)
    rows = probes.measure("attribution", circuit.model(), circuit.task, examples=64)
    for metric, total, planted in (("margin", "answer_margin", "L1H2"), ("key", "key_advantage", "L0H1")):
        parts, whole = by_part(rows, f"{metric}_attribution"), value(rows, total)
        assert sum(parts.values()) == pytest.approx(whole, abs=1e-3)
        assert parts.pop(planted) > 0.85 * whole > 5
        assert max(abs(each) for name, each in parts.items() if name != "embeddings") < 0.05 * whole
    assert set(rows.reader.dropna()) == {"L1H2"}


def bridged(model):
    generator = torch.Generator().manual_seed(0)
    for weight in model.parameters():
        weight.data += 0.2 * torch.randn(weight.shape, generator=generator)
    return build_bridge_from_module(model, type(model).__name__, hf_config=model.config).eval()


SMALL = {"vocab_size": 20, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
SMALL |= {"intermediate_size": 32, "bos_token_id": 0, "eos_token_id": 0, "attn_implementation": "eager"}


@pytest.mark.parametrize("family", ["GPT2", "GPTNeoX", "Llama"])
def test_they_add_up_in_language_models_of_other_families(family, recall, by_part):
    model = bridged(hf.AutoModelForCausalLM.from_config(getattr(hf, f"{family}Config")(**SMALL)))
    rows = probes.measure("attribution", model, recall)
    assert_adds_up(rows, model, recall, by_part)
    assert len(by_part(rows, "logit_attribution")) == 8


def test_a_few_examples_cost_a_few_passes_and_none_over_the_training_sample(recall, shaken):
    model, sizes = shaken(recall), []
    model.add_hook("hook_embed", lambda embedded, hook: sizes.append(len(embedded)))
    probes.measure("attribution", model, recall, examples=8)
    assert sum(sizes) < 120


def test_a_model_that_has_diverged_is_refused(recall, shaken):
    model = shaken(recall)
    model.add_hook("unembed.hook_out", lambda logits, hook: logits * torch.nan)
    with pytest.raises(InputError, match="logits are not finite"):
        probes.measure("attribution", model, recall)


def test_logits_that_are_not_linear_in_the_normed_stream_are_refused(recall, shaken):
    model = shaken(recall)
    model.add_hook("unembed.hook_out", lambda logits, hook: logits.tanh())
    with pytest.raises(InputError, match="its parts miss the logit by"):
        probes.measure("attribution", model, recall)


def test_a_layer_that_does_not_add_to_the_stream_is_refused():
    task = tasks.create("fixed")
    with pytest.raises(InputError, match="layer 1 has no hook"):
        probes.measure("attribution", models.create("phase", task), task)
