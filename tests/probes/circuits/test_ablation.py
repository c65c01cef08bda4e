import pytest
import torch
from induction_circuit import induction_circuit

from reachlens import probes
from reachlens.core.errors import InputError
from reachlens.probes.circuits.ablation import METHODS, Ablation
from reachlens.probes.scores import margin


def test_only_the_planted_heads_and_their_layers_are_needed(by_part):
    circuit = induction_circuit()
    rows = probes.measure("ablation", circuit.model(), circuit.task, examples=64)
    for method in METHODS:
        lost = by_part(rows, "accuracy_lost", method=method)
        assert min(lost.pop(part) for part in ("L0H1", "L1H2", "attention 0", "attention 1")) > 0.7
        assert list(lost.values()) == [0] * 6


def test_zero_and_mean_are_what_a_hook_gives_and_the_mean_leaves_out_padding(padded, shaken, by_part):
    model, split, site = shaken(padded), padded.heldout, "blocks.0.attn.hook_z"
    rows = probes.measure("ablation", model, padded, examples=len(split), sites=site, methods=["zero", "mean"])
    logits, cache = model.run_with_cache(split.tokens)
    means = [cache[site][split.readouts >= at, at, 1].mean(0).nan_to_num() for at in range(split.tokens.shape[1])]
    for method, stand_in in (("zero", 0), ("mean", torch.stack(means))):

        def replace(z, hook, stand_in=stand_in):
            z[:, :, 1] = stand_in

        after = model.run_with_hooks(split.tokens, fwd_hooks=[(site, replace)])
        before, after = (margin(padded.at_readout(split, each.detach()), split.labels) for each in (logits, after))
        lost = by_part(rows, "margin_lost", method=method)
        assert list(lost) == ["L0H0", "L0H1", "L0H2", "L0H3"]
        assert lost["L0H1"] == pytest.approx(float((before - after).mean()), abs=1e-5) != 0


def test_a_donor_is_another_example_that_is_no_shorter(padded):
    probe = Ablation(padded, (), ["blocks.0.hook_mlp_out"])
    assert (probe._donors.readouts >= probe.examples.readouts).all()
    assert (probe._donors.tokens != probe.examples.tokens).any(1).float().mean() > 0.98


def test_an_unknown_method_is_refused(recall, shaken):
    with pytest.raises(InputError, match=r"probe\.ablation\.methods: .*'zeros'"):
        probes.measure("ablation", shaken(recall), recall, methods="zeros")
