"""The three subcircuits, on a circuit built by hand: each fires there, and falls silent when its own part is spoilt."""

import pytest
import torch
from induction_circuit import ANSWER_LOGIT, N_HEADS, SHARPNESS, induction_circuit

from reachlens import models, probes, tasks
from reachlens.core.errors import InputError

CENTRED = 31 / 32  # a token's score, less the mean over the 32 tokens


def planted_alone():
    circuit = induction_circuit()
    for layer, planted in enumerate((circuit.previous_token_head, circuit.induction_head)):
        for head, values in enumerate(circuit.weights[f"blocks.{layer}.attn.v.weight"].chunk(N_HEADS)):
            values *= head == planted
    return circuit


def measured(circuit):
    rows = probes.measure("subcircuits", circuit.model(), circuit.task, examples=32)
    return dict(zip(rows.metric, rows.value, strict=True))


def test_each_subcircuit_has_the_strength_that_was_planted():
    found = measured(planted_alone())
    assert found["pointing"] == pytest.approx(1, abs=1e-3)
    assert found["token_matching"] == pytest.approx(SHARPNESS * CENTRED, rel=0.02)
    assert found["copying"] == pytest.approx(ANSWER_LOGIT * CENTRED, rel=1e-3)
    assert found["circuit_strength"] == pytest.approx(SHARPNESS * ANSWER_LOGIT * CENTRED**2, rel=0.02)
    assert found["induction_excess"] == pytest.approx(5 / 6, abs=0.03)


@pytest.mark.parametrize(
    ("weight", "silent"), [("blocks.1.attn.q.weight", "token_matching"), ("unembed.weight", "copying")]
)
def test_a_subcircuit_that_takes_each_token_for_another_is_silent(weight, silent):
    circuit = planted_alone()
    whole = measured(circuit)
    columns = slice(0, 32) if silent == "token_matching" else slice(64, 96)
    circuit.weights[weight][:, columns] = circuit.weights[weight][:, columns].roll(1, 1)
    found = measured(circuit)
    assert abs(found[silent]) < 0.05 * whole[silent]
    assert abs(found["circuit_strength"]) < 0.05 * whole["circuit_strength"]
    assert found["pointing"] == whole["pointing"]


def test_even_attention_points_only_as_far_as_causality_makes_it():
    circuit = planted_alone()
    circuit.weights["blocks.0.attn.q.weight"].zero_()
    even = torch.ones(12, 12).tril() / torch.arange(1, 13)[:, None]
    cues = even[1::2, 0::2]
    expected = cues.trace() / 6 - (cues.sum() - cues.trace()) / 30
    assert measured(circuit)["pointing"] == pytest.approx(float(expected), abs=1e-5)


@pytest.mark.parametrize(
    ("task", "options", "cause"),
    [
        ("recall", {"n_layers": 1}, "two layers"),
        ("recall", {"positions": "rotary"}, "learned positions"),
        ("fixed", {}, "a task such as recall"),
    ],
)
def test_what_it_cannot_read_is_refused(task, options, cause):
    task = tasks.create(task)
    with pytest.raises(InputError, match=cause):
        probes.measure("subcircuits", models.create("attention-only", task, **options), task)
