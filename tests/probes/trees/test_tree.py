"""The probes of a tree, on models whose representations are known by construction."""

from types import SimpleNamespace

import pandas as pd
import pytest
import torch
from torch.nn.functional import one_hot
from transformer_lens.hook_points import HookPoint
from transformer_lens.HookedRootModule import HookedRootModule

from reachlens import models, probes, tasks
from reachlens.reports.analysis.selection import Rows
from reachlens.tasks import InputError
from reachlens.tasks.hierarchy.grammar import Node, posteriors

TASK = tasks.create("hierarchy", P=64)
RULES, V, SITE = TASK.grammar.rules, 8, "blocks.0.hook_resid_post"
FAR, NEAR = Node(2, 0), Node(1, 2)


def symbol(tokens, node):
    """One-hot, since a complete subtree has one parse. Its own leaves alone are read."""
    return posteriors(TASK.grammar, tokens, range(8)[TASK.grammar.below(node)], [node])[:, 0].float()


def exact_output(far, near, sibling):
    """The last token's posterior from the three subtrees beside its path to the root, which may be mixtures."""
    weights = torch.ones(len(far), V)
    for rules, left in zip(RULES.flip(0), (far, near, sibling), strict=True):
        by_rule = (weights[:, :, None] * left.clamp(min=0)[:, rules[..., 0]]).flatten(1)
        weights = torch.zeros_like(weights).index_add(1, rules[..., 1].flatten(), by_rule)
    return (weights + 1e-9).log()


class Model(HookedRootModule):
    """One block, whose single position holds `represent(tokens)`. `predict` reads it, and the tokens."""

    def __init__(self, represent, predict=None):
        super().__init__()
        self.cfg, self.unused = SimpleNamespace(n_layers=1), torch.nn.Parameter(torch.zeros(1))
        self.hook_embed, self.blocks = HookPoint(), torch.nn.ModuleList([torch.nn.Module()])
        self.blocks[0].hook_resid_post = HookPoint()
        self.represent, self.predict = represent, predict or (lambda state, tokens: state[:, :V])
        self.setup()

    def forward(self, tokens):
        width = self.represent(tokens[:1]).shape[1]
        embedded = self.hook_embed(torch.zeros(len(tokens), 1, width))
        state = self.blocks[0].hook_resid_post(embedded + self.represent(tokens)[:, None])[:, 0]
        return (self.predict(state, tokens) + 0 * state.sum(1, keepdim=True))[:, None]


def parsed(tokens):
    return torch.cat([symbol(tokens, FAR), symbol(tokens, NEAR), one_hot(tokens[:, 6], V)], 1)


def raw(tokens):
    return one_hot(tokens[:, :7], V).flatten(1).float()


def measure(name, model, task=TASK, **options):
    rows = Rows(probes.measure(name, model, task, **options))

    def value(metric, node, control="none", **where):
        found = rows.where(metric=metric, variable=node.name, control=control, **where).frame.value
        assert len(found) == 1
        return found.item()

    return value


def test_a_model_of_ancestors_is_invariant_and_one_of_tokens_is_not():
    invariant, literal = (measure("invariance", Model(each), sentences=2048) for each in (parsed, raw))
    for node in (FAR, NEAR):
        assert invariant("sensitivity", node, site=SITE) == 0
        assert literal("sensitivity", node, site=SITE) > 0.55
    assert invariant("sensitivity", Node(1, 0), site=SITE) == 0


@pytest.mark.parametrize("leak", [0, 1e-3], ids=["exactly", "nearly"])
def test_a_model_that_ignores_a_subtree_is_not_invariant_to_it(leak):
    found = measure("invariance", Model(lambda tokens: parsed(tokens) * torch.tensor([leak] * V + [1.0] * 2 * V)))
    assert pd.isna(found("sensitivity", FAR, site=SITE))
    assert found("symbol_change", FAR, site=SITE) < 1e-5
    assert found("sensitivity", NEAR, site=SITE) == 0


def test_a_cut_subtree_is_null_and_the_masked_tokens_own_is_left_alone():
    task = tasks.create("hierarchy", P=64, context=3)
    rows = probes.measure("invariance", models.create("cnn", task, channels=8), task)
    rows = Rows(rows).where(metric="sensitivity", site="blocks.2.hook_resid_post").frame
    assert dict(zip(rows.variable, rows.value.isna(), strict=True)) == {
        "level1.0": True,
        "level1.1": True,
        "level1.2": False,
        "level2.0": True,
    }


@pytest.fixture(scope="module")
def planted():
    return measure("ancestors", Model(parsed, lambda state, tokens: exact_output(*state.split(V, 1))))


def test_planted_ancestors_are_decoded_even_from_unseen_expansions(planted):
    for node in (FAR, NEAR):
        assert planted("best_accuracy", node) == planted("unseen_best_accuracy", node) == 1
        assert planted("probe_accuracy", node, site="hook_embed") < 0.35
        assert planted("best_accuracy", node, "control-grammar") < 0.8
        assert planted("unseen_best_accuracy", node, "one-hot") < 0.4


def test_a_model_that_never_reads_the_subtree_gains_nothing_over_the_outside_tokens(planted):
    blind = measure(
        "ancestors", Model(lambda tokens: posteriors(TASK.grammar, tokens, [0, 1, 2, 3, 6], [NEAR])[:, 0].float())
    )
    assert blind("unseen_best_accuracy", NEAR) > blind("unseen_best_accuracy", NEAR, "one-hot") + 0.1
    for metric in ("best_accuracy", "unseen_best_accuracy"):
        assert blind(metric, NEAR) < blind(metric, NEAR, "outside") + 0.05
        assert planted(metric, NEAR) > planted(metric, NEAR, "outside") + 0.3


def test_the_exact_limit_grows_with_the_visible_tokens(planted):
    limits = [planted("probe_accuracy", FAR, "exact", position=position) for position in range(8)]
    assert limits[0] < limits[1] < limits[2] < limits[3] == limits[7] == 1
    assert planted("probe_accuracy", Node(1, 3), "exact", position=7) < 1  # its own token is masked


def test_a_swap_is_followed_by_a_model_that_reads_the_direction(planted):
    for node in (FAR, NEAR):
        assert planted("posterior_shift", node, "real-swap") == pytest.approx(1, abs=1e-3)
        assert planted("posterior_shift", node, site=SITE) > 0.6
        assert (
            max(
                planted("posterior_shift", node, control, site=SITE) for control in ("random-direction", "wrong-symbol")
            )
            < 0.3
        )


def test_a_model_of_tokens_shows_no_gain_and_a_direction_that_is_not_read_moves_nothing():
    found = measure("ancestors", Model(raw, lambda state, tokens: exact_output(*parsed(tokens).split(V, 1))))
    for node in (FAR, NEAR):
        assert found("best_accuracy", node) == pytest.approx(found("best_accuracy", node, "one-hot"), abs=0.04)
        assert found("unseen_best_accuracy", node) < 0.4
        assert found("posterior_shift", node, site=SITE) == 0


def test_a_cnn_node_sees_its_own_subtree_alone():
    model = models.create("cnn", TASK, channels=16)
    tokens = TASK.heldout.tokens[:1].repeat(2, 1)
    tokens[1, 2] = (tokens[1, 2] + 1) % V
    cache = model.run_with_cache(tokens)[1]
    changed = [cache[f"blocks.{layer}.hook_resid_post"].diff(dim=0)[0].any(1).tolist() for layer in range(3)]
    assert changed == [[False, True, False, False], [True, False], [True]]
    rows = probes.measure("ancestors", model, TASK, sentences=64)
    assert sorted(set(Rows(rows).where(site="blocks.0.hook_resid_post").frame.position.dropna())) == [1, 3, 5, 7]


def test_mismatches_are_refused():
    alien = tasks.create("fixed")
    with pytest.raises(InputError, match="leaves of a tree"):
        probes.measure("invariance", models.create("transformer", alien), alien)
    with pytest.raises(InputError, match="cnn needs"):
        models.create("cnn", alien)
    with pytest.raises(InputError, match=r"needs pairs.*use the probe `ancestors`"):
        probes.measure("patching", models.create("cnn", TASK), TASK)
