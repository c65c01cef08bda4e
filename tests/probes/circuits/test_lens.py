import pytest
from induction_circuit import induction_circuit

from reachlens import models, probes, tasks
from reachlens.probes.scores import margin


def test_the_answer_appears_after_the_induction_head_and_not_before():
    circuit = induction_circuit(heldout=128)
    rows = probes.measure("lens", circuit.model(), circuit.task)
    embedding, first, last = rows[rows.metric == "lens_accuracy"].value
    assert max(embedding, first) < 0.12
    assert last == 1
    likeliest = rows[(rows.site == "blocks.1.hook_resid_post") & (rows["rank"] == 1)]
    assert likeliest.label.tolist() == circuit.task.heldout.labels[:3].tolist()
    assert likeliest.value.min() > 0.99


def test_it_is_the_final_norm_and_unembedding_at_each_examples_own_readout(padded, shaken):
    model, split, site = shaken(padded), padded.heldout, "blocks.0.hook_resid_post"
    rows = probes.measure("lens", model, padded, examples=len(split))
    logits = model.unembed(model.ln_final(model.run_with_cache(split.tokens)[1][site])).detach()
    expected = float(margin(padded.at_readout(split, logits), split.labels).mean())
    assert rows[(rows.metric == "lens_margin") & (rows.site == site)].value.item() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(("model", "task", "n_sites"), [("mlp", "fixed", 2), ("cnn", "hierarchy", 1)])
def test_a_model_without_attention_is_read_wherever_the_last_sites_shape_fits(model, task, n_sites):
    task = tasks.create(task)
    rows = probes.measure("lens", models.create(model, task), task, examples=32)
    assert rows.site.nunique() == n_sites
