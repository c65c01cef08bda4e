"""The composition of heads, against TransformerLens's and on heads that are set by hand."""

import pytest
import torch

from reachlens import models, probes, tasks
from reachlens.models.protocols import Execution
from reachlens.models.transformer.transformer import Transformer
from reachlens.probes.circuits.attention import Attention
from reachlens.probes.circuits.composition import Heads, composition
from reachlens.probes.recorder import AtWeights, Recorder

TASK = tasks.create("recall", pairs=3, vocabulary=8, heldout=16)


def test_only_the_keys_that_read_what_a_head_writes_compose_with_it():
    def along(*axes):
        return torch.eye(4)[list(axes)][..., None]

    earlier, later = Heads(*[along(0)] * 3, o=2 * along(1)), Heads(along(2, 2), along(1, 3), along(0, 0), along(1, 1))
    assert {part: each.tolist() for part, each in composition(earlier, later).items()} == {
        "q": [[0, 0]],
        "k": [[1, 0]],
        "v": [[0, 0]],
    }


def test_the_scores_are_transformer_lens_s_in_a_study_and_on_a_model_that_is_handed_over():
    sizes = {"n_layers": 3, "n_heads": 2, "d_model": 8}
    architecture, model = Transformer(Transformer.Options(**sizes), TASK), models.create("transformer", TASK, **sizes)
    recorder = Recorder(TASK, {"attention": Attention(TASK, architecture.sites, architecture.editable)})
    rows = recorder.observe(0, AtWeights(architecture, architecture.initial_weights(0), Execution()))["attention"].rows
    handed_over = probes.measure("attention", model, TASK)
    for part in "qkv":
        scores, metric = model.all_composition_scores(part.upper()).scores.detach(), f"{part}_composition"
        pairs = [(layer, source, head) for layer in range(2) for source in range(2) for head in range(2)]
        expected = {(a, f"L{n + 1}H{b}"): scores[n, a, n + 1, b].item() for n, a, b in pairs}
        ours = {
            (at["source_head"], at["component"]): row.value for row in rows if row.metric == metric for at in [row[-1]]
        }
        assert ours == pytest.approx(expected, abs=1e-5)
        found = handed_over.query("metric == @metric").set_index(["source_head", "component"]).value.to_dict()
        assert found == pytest.approx(expected, abs=1e-5)
        best = [row.value for row in rows if row.metric == f"best_{metric}"]
        assert best == pytest.approx([scores[n, :, n + 1].max().item() for n in range(2)], abs=1e-5)
