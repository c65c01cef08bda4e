"""What `[fork]` refuses, and which weights an edit means."""

import pytest
import torch

from reachlens.core.errors import InputError
from reachlens.models.protocols import Execution
from reachlens.models.training.parts import edited
from reachlens.models.training.trainer import Trainer, Variation
from reachlens.studies.planning.edits import parts_of
from reachlens.studies.planning.forks import Edit
from reachlens.studies.planning.plan import plan

STUDY = {
    "seeds": 1,
    "controls": [],
    "probes": [],
    "task": {"name": "fixed", "n_a": 8, "n_b": 8, "modulus": 3},
    "model": {"d_model": 12, "n_heads": 3},
    "train": {"steps": 20, "batch_size": 16},
}
RESET = {"action": "reset", "part": "L0H1"}


@pytest.fixture(scope="module")
def spec():
    return plan(STUDY).runs[0].spec


def test_an_ablated_head_is_that_head_and_stays_silent_while_the_rest_learns(spec):
    model, training = spec.architecture(), spec.training()
    first, heldout = model.initial_weights(0), model.task.heldout
    weights, held = edited(model, "ablate", ["L0H1"], first, first)
    trainer = Trainer([model], training.stages, training.execution, [weights], [Variation(0, held, 10)])
    trainer.advance(10)
    before, after = (
        model.editor(each, Execution()).trace(heldout).activations["blocks.0.attn.hook_z"]
        for each in (first, trainer.weights(0))
    )
    assert [bool(head.any()) for head in after.reshape(-1, 3, 4).unbind(1)] == [True, False, True]
    assert not torch.equal(before, after)
    assert [bool(each.any()) for each in weights["blocks.0.attn.o.weight"].chunk(3, 1)] == [True, False, True]


def test_a_pick_takes_the_highest_head_and_its_control_the_lowest(spec):
    model = spec.architecture()
    weights = model.initial_weights(0)
    for head, scale in ((0, 50), (2, 0)):  # sharp attention, and even attention
        weights["blocks.1.attn.q.weight"].chunk(3)[head].mul_(scale)
    edit = Edit(action="reset", part=["L1H*"], pick="attention_entropy")
    found = [parts_of(model, edit, is_matched, weights, Execution()) for is_matched in (False, True)]
    assert found == [["L1H2"], ["L1H0"]]
    edit = Edit(action="reset", part=["L0H0"], matched=["L1H*"], matched_pick="attention_entropy")
    assert parts_of(model, edit, True, weights, Execution()) == ["L1H2"]


@pytest.mark.parametrize(
    ("action", "part", "matched"),
    [("reset", "L0H2", "L0H0"), ("freeze", "blocks.1.mlp", "blocks.0.mlp"), ("supply", "embed", "shuffled")],
)
def test_the_usual_matched_part(spec, action, part, matched):
    assert parts_of(spec.architecture(), Edit(action=action, part=[part]), True, {}, Execution()) == [matched]


def test_the_steps_default_to_the_landmarks_and_no_id_moves():
    planned = plan(STUDY, {"forecast.landmarks": [5, 9], "fork.copies": 2})
    assert [(fork.step, fork.copy) for fork in planned.runs[0].forks] == [(5, 1), (5, 2), (9, 1), (9, 2)]
    assert planned.runs[0].spec == plan(STUDY).runs[0].spec


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"fork": {"copies": 2}}, "fork.step: missing"),
        ({"fork": {"step": 20}}, "fork.step: step 20 is not before training ends"),
        ({"fork.copies": 99}, "fork.copies: got 99"),
        ({"fork.signals": "x"}, "fork.signals: no probe"),
        ({"fork.step": [1, 2]}, "fork.edit.a.step: missing"),
        ({"fork.edit.A": RESET}, "fork.edit.A: .* lower-case"),
        ({"fork.edit.a.part": "L0H3"}, "fork.edit.a.part: the model has no head L0H3; use L0H0 to L0H2"),
        ({"fork.edit.a.part": "L2H0"}, "has no layer 2"),
        ({"fork.edit.a.part": "embd"}, "did you mean embed"),
        ({"fork.edit.a.part": "embed"}, "fork.edit.a.matched: the control needs another part"),
        ({"fork.edit.a.part": "L0H*"}, "fork.edit.a.pick: missing"),
        ({"fork.edit.a.pick": "induction"}, "fork.edit.a.pick: it has no head to pick"),
        ({"fork.edit.a.part": "L0H*", "fork.edit.a.pick": "previous"}, "no measure of each head"),
        ({"fork.edit.a.matched": "shuffled"}, 'is for supplying the part "embed"'),
        ({"fork.edit.a.steps": 3}, 'fork.edit.a.steps: it has no effect, because the action is not "freeze"'),
        ({"fork.edit.a.action": "supply", "fork.edit.a.source": 5}, "step 5 is not after the edit"),
        ({"model": {"name": "mlp"}}, "only the built-in transformers"),
        ({"train.stage2.steps": 5}, "one stage of training"),
    ],
)
def test_a_fault_is_named(overrides, message):
    with pytest.raises(InputError, match=message):
        plan(STUDY | {"fork": {"step": 5, "edit": {"a": RESET}}}, overrides)
