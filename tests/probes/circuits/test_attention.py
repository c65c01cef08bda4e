"""The scores of heads, against a circuit built by hand and against TransformerLens's head detector."""

from math import log

import pytest
import torch
from induction_circuit import induction_circuit
from transformer_lens.head_detector import detect_head

from reachlens import models, probes, tasks
from reachlens.core.errors import InputError
from reachlens.probes.circuits.attention import Attention


def value(rows, metric, control="none"):
    return rows[(rows.metric == metric) & (rows.control == control)].value.iloc[0]


def test_the_planted_heads_score_one_and_the_others_as_even_attention_does(by_part):
    circuit = induction_circuit()
    rows = probes.measure("attention", circuit.model(), circuit.task, examples=64)
    for score, planted in (("previous_token", "L0H1"), ("induction", "L1H2")):
        heads = by_part(rows, score)
        assert heads.pop(planted) == pytest.approx(1, abs=1e-3)
        assert max(heads.values()) < value(rows, score, "uniform") + 0.1
        assert rows[rows.metric == f"best_{score}"].value.max() == pytest.approx(1, abs=1e-3)
    assert by_part(rows, "attention_entropy")["L0H1"] == pytest.approx(0, abs=1e-3)


def test_the_scores_are_the_head_detectors_without_the_queries_that_have_no_such_key(shaken, by_part, monkeypatch):
    @tasks.define_sequences(vocabulary=4)
    def scored_everywhere(rng, n):
        tokens = rng.integers(4, size=(n, 10))
        return tasks.Examples(tokens=tokens, targets=tokens[:, ::-1].copy())

    task = tasks.create(scored_everywhere, seed=0, heldout=16)
    model = shaken(task)
    rows = probes.measure("attention", model, task)
    monkeypatch.setattr(type(model), "to_tokens", lambda self, text, truncate: task.heldout.tokens[int(text)][None])
    for score in ("previous_token", "induction"):
        theirs = detect_head(model, [*map(str, range(len(task.heldout)))], f"{score}_head")
        ours = torch.tensor([*by_part(rows, score).values()]) * value(rows, f"{score}_queries")
        assert theirs.std() > 0.01
        assert torch.allclose(ours.float(), theirs.flatten(), atol=1e-6)


def test_padding_and_the_first_position_do_not_count(padded, by_part):
    model = models.create("transformer", padded)
    for name, weight in model.state_dict().items():
        if ".attn.q." in name:
            weight.zero_()  # so every head attends evenly
    rows, split = probes.measure("attention", model, padded, examples=4096), padded.heldout
    readouts = split.readouts.tolist()
    examples = [(tokens[: last + 1], last) for tokens, last in zip(split.tokens.tolist(), readouts, strict=True)]
    expected = {
        "previous_token": [1 / (at + 1) for _, last in examples for at in range(1, last + 1)],
        "induction": [seen / (last + 1) for tokens, last in examples if (seen := tokens[:-1].count(tokens[-1]))],
        "attention_entropy": [log(at + 1) for _, last in examples for at in range(last + 1)],
    }
    for metric, each in expected.items():
        found = [*by_part(rows, metric).values(), value(rows, metric, "uniform")]
        assert found == pytest.approx([sum(each) / len(each)] * 9, abs=1e-4)


def test_a_task_without_repeats_has_no_induction_score_and_no_such_signal(recall):
    task = tasks.create("fixed")
    rows = probes.measure("attention", models.create("transformer", task), task)
    assert value(rows, "induction_queries") == 0
    assert not rows.metric.isin(["induction", "best_induction"]).any()
    sites = (
        ["hook_embed", "blocks.0.hook_resid_post", "blocks.1.hook_resid_post"],
        ["blocks.0.attn.hook_z", "blocks.1.attn.hook_z"],
    )
    previous = ["previous_token@layer0", "previous_token@last"]
    assert [signal.name for signal in Attention(task, *sites).signals()] == [*previous, "k_composition@last"]
    assert [each.name for each in Attention(recall, *sites).signals()] == [
        *previous,
        "induction@layer0",
        "induction@last",
        "k_composition@last",
    ]


@pytest.mark.parametrize("probe", ["attention", "attribution", "ablation"])
def test_a_model_without_heads_or_mlp_hooks_is_refused(probe):
    task = tasks.create("fixed")
    with pytest.raises(InputError, match=f"{probe} needs a transformer.*use lens"):
        probes.measure(probe, models.create("mlp", task), task)


def test_a_head_that_attends_to_the_values_by_position_scores_as_much_on_another_example(by_part):
    circuit = induction_circuit()
    circuit.attend_to_every_value(head=0)
    rows = probes.measure("attention", circuit.model(), circuit.task, examples=64)
    own, other = by_part(rows, "induction"), by_part(rows, "induction", "other-example")
    assert own["L1H0"] > value(rows, "induction", "uniform") + 0.1
    assert (own["L1H0"], other["L1H0"]) == pytest.approx((1 / 6, 1 / 6), abs=1e-3)
    assert other["L1H2"] == pytest.approx(1 / 6, abs=0.06)
