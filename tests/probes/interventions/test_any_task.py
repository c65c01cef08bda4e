"""The causal probes on tasks that are not [context, A, B], with models whose answer is known by construction."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from induction_circuit import induction_circuit

from reachlens import probes, tasks
from reachlens.models.baselines.mlp import MLPOptions
from reachlens.models.baselines.numbers import NumberMLP
from reachlens.models.training.trainer import one_thread
from reachlens.probes.catalogue import DECLARED
from reachlens.reports.analysis.evidence import Evidence, RunEvidence
from reachlens.reports.analysis.selection import Rows
from reachlens.reports.page.mechanisms import directions, erasure, heads, patching, steering
from reachlens.studies.planning.plan import plan
from reachlens.tasks import InputError

EMBED, BETWEEN, LAST = "hook_embed", "blocks.0.hook_resid_post", "blocks.1.hook_resid_post"
KEY, VALUE, QUERY = "answer's key", "answer's value", "read-out"
SMALL = {"pairs": 3, "vocabulary": 8, "heldout": 128}
OPTIONS = {
    "patching": {"pairs": 48},
    "directions": {},
    "erasure": {"variables": "value", "sites": BETWEEN},
    "steering": {"sites": BETWEEN, "doses": [0, 1], "ranks": [], "pairs": 48, "variables": "value"},
}


class NoArrays(dict):
    def steps(self, name):
        return []


def measured(cases, options, n_layers):
    """Of a model and a task for each seed."""
    frames, runs, options = [], [], {"behaviour": {}} | options
    with one_thread():
        for seed, (model, task) in enumerate(cases):
            frames += [probes.measure(name, model, task, **each).assign(seed=seed) for name, each in options.items()]
            facts = {"point": {}, "audit": task.audit(), "signals": {}, "arrays": NoArrays(), "words": task.words()}
            runs.append(RunEvidence(str(seed), seed, "main", task={"name": "x"}, model={"n_layers": n_layers}, **facts))
    table = pd.concat(frames, ignore_index=True).assign(step=1, run=lambda frame: frame.seed.astype(str))
    return Evidence("known", table, runs, [], declared=DECLARED)


def value(evidence, metric, control="none", **where):
    rows = Rows(evidence.measurements).where(metric=metric, control=control, **where)
    assert rows, where
    return rows.mean()


def findings(topic, evidence):
    return {finding.id.removesuffix("/x"): finding for finding in topic.section(evidence).findings}


@pytest.fixture(scope="module")
def induction():
    circuits = [induction_circuit(seed, **SMALL) for seed in range(3)]
    return measured([(each.model(), each.task) for each in circuits], OPTIONS, 2)


@pytest.mark.parametrize(
    ("variable", "stream", "planted"),
    [
        ("value", [VALUE, VALUE, QUERY], {(1, 2, QUERY)}),
        ("key", [QUERY, QUERY, QUERY], {(1, 2, QUERY)}),
        ("place", [KEY, VALUE, QUERY], {(0, 1, VALUE), (1, 2, QUERY)}),
    ],
)
def test_patching_finds_the_planted_path_and_no_other(variable, stream, planted, induction):
    path = dict(zip((EMBED, BETWEEN, LAST), stream, strict=True))
    for role in (KEY, VALUE, "other context", QUERY):
        for site, on_path in path.items():
            found = value(induction, "recovery", variable=variable, site=site, role=role)
            assert found == pytest.approx(int(role == on_path), abs=0.05), (site, role)
        for layer, head in np.ndindex(2, 4):
            where = {"site": f"blocks.{layer}.attn.hook_z", "head": head, "role": role}
            found = value(induction, "recovery", variable=variable, **where)
            assert found == pytest.approx(int((layer, head, role) in planted), abs=0.05), where


def test_the_report_names_the_planted_heads_and_no_others(induction):
    found = findings(heads, induction)
    for variable, planted in (("value", ["L1H2"]), ("key", ["L1H2"]), ("place", ["L0H1", "L1H2"])):
        assert list(found[f"patching/head/{variable}"].details["carriers"].values()) == [planted] * 3
        who = "one head carries" if len(planted) == 1 else "at least two heads each carry"
        assert who in found[f"patching/head/{variable}"].details["answer"]
    arrival = findings(patching, induction)
    assert (arrival["patching/arrival/value"].verdict, arrival["patching/arrival/value"].details["layer"]) == (
        "supported",
        1,
    )
    assert "the answer's value" in arrival["patching/arrival/value"].claim
    assert "patching/arrival/key" not in arrival  # it is the read-out's own token


def test_an_arrival_that_is_spread_over_the_layers_is_not_supported(induction):
    rows = induction.measurements.copy()
    rows.loc[(rows.metric == "recovery") & rows.site.isin([BETWEEN, "blocks.1.hook_resid_pre"]), "value"] = 0.45
    rows.loc[(rows.metric == "recovery") & (rows.site == LAST), "value"] = 0.9
    assert findings(patching, replace(induction, measurements=rows))["patching/arrival/value"].verdict == "refuted"


def test_the_key_is_decodable_at_its_value_only_after_the_previous_token_head(induction):
    before, after = (value(induction, "selectivity", variable="key", site=at, role=VALUE) for at in (EMBED, BETWEEN))
    assert before < 0.15 < 0.7 < after
    assert findings(directions, induction)["decodable/key"].verdict == "supported"


def test_erasure_and_steering_act_at_the_value_and_not_at_the_query(induction):
    where = {"variable": "value", "site": BETWEEN}
    assert value(induction, "accuracy_drop", role=VALUE, **where) > 0.6
    assert value(induction, "accuracy_drop", role=QUERY, **where) == pytest.approx(0, abs=0.02)
    assert value(induction, "success", role=VALUE, dose=1, **where) == 1
    assert value(induction, "success", role=QUERY, dose=1, **where) == 0
    assert value(induction, "success", "random-direction", role=VALUE, dose=1, **where) < 0.2
    assert value(induction, "target_margin_change", role=VALUE, dose=1, **where) > 0.3
    assert value(induction, "target_margin_change", role=VALUE, dose=0, **where) == pytest.approx(0, abs=1e-4)
    assert findings(erasure, induction)["erasure/value"].details["use"] == "used"
    assert "for each pair of values" in findings(steering, induction)["steering/value"].summary


def test_steering_without_rank_one_says_so_and_tells_what_it_tried(induction):
    found = findings(steering, induction)["steering/value"]
    assert (found.reason, found.remedy) == ("rank 1 not tried", "Add 1 to probe.steering.ranks.")
    assert "the mean difference at dose 1 after layer 0 reaches 1.000" in found.details["answer"]


def test_a_lone_dose_other_than_one_is_drawn_through_training(induction):
    rows = induction.measurements
    doubled = replace(induction, measurements=rows.assign(dose=2 * rows.dose))
    assert [edit.size for edit in steering.Steering.of(doubled)[0].through_training("value")] == [2]


def test_erasure_reaches_a_variable_that_only_the_positions_hold():
    circuit = induction_circuit(**SMALL)
    rows = Rows(probes.measure("erasure", circuit.model(), circuit.task, variables="place"))
    ranks = rows.where(metric="erased_rank", control="none", role=VALUE)
    assert [ranks.where(site=site).mean() for site in (EMBED, "blocks.0.hook_resid_pre")] == [0, 2]


def asked(tokens, readouts):
    answers = tokens[np.arange(len(tokens)), readouts + 1]
    holder = (tokens == answers[:, None]) & (np.arange(12) < 6)
    return tasks.Examples(tokens, answers, {"answer": answers, "holder": holder}, readouts)


def other_answer(examples, rng):
    unused = np.array([np.setdiff1d(np.arange(8), row)[0] for row in examples.tokens])
    is_answer = examples.tokens == examples.latents["answer"][:, None]
    return asked(np.where(is_answer, unused[:, None], examples.tokens), examples.readouts)


@tasks.define_sequences(vocabulary=8, pairs={"answer": other_answer})
def any_key(rng, n):
    """`recall`, read at any of its repeated keys."""
    context = rng.permuted(np.tile(np.arange(8), (n, 1)), axis=1)[:, :6]
    return asked(np.hstack([context, context]), 6 + 2 * rng.integers(3, size=n))


def test_a_users_task_with_roles_and_a_read_out_for_each_example():
    options = {"patching": {"pairs": 32}, "targets": {}, "directions": {}}
    options |= {"steering": {"sites": BETWEEN, "doses": [1], "ranks": [2], "subspace_steps": 1, "pairs": 32}}
    found = measured([(induction_circuit(**SMALL).model(), tasks.create(any_key, heldout=64))], options, 2)
    cells = [(site, role) for site in (BETWEEN, LAST) for role in ("holder", QUERY)]
    assert [value(found, "recovery", site=at, role=role) for at, role in cells] == pytest.approx([1, 0, 0, 1], abs=0.05)
    assert [value(found, "success", role=role) for role in ("holder", QUERY)] == [1, 0]
    assert value(found, "success", "whole-site") == 1
    for metric, where in (("target_accuracy", {}), ("probe_accuracy", {"role": QUERY})):
        assert value(found, metric, site=EMBED, **where) < 0.4 < 0.9 < value(found, metric, site=LAST, **where)
    assert "“answer”" in findings(patching, found)["patching/arrival/answer"].claim


def parity_network(seed, copies):
    """Four of 32 units, or so many copies of them, bend the sum of the relevant bits into their product."""
    task = tasks.create("parity", seed=seed, bits=12, relevant=4, heldout=128)
    architecture, used = NumberMLP(MLPOptions(d_hidden=32), task), 4 * copies
    weights = {name: torch.zeros(shape) for name, shape in architecture.shapes().items()}
    weights["blocks.0.linear.weight"][:used, task.relevant] = 1
    weights["blocks.0.linear.bias"][:used] = torch.tensor([4.0, 2, 0, -2]).repeat(copies)
    weights["unembed.weight"][1, :used] = torch.tensor([-1.0, 2, -2, 2]).repeat(copies) / copies
    weights["unembed.bias"][1] = 1
    return architecture.build(weights), task


@pytest.mark.parametrize(("copies", "verdict"), [(1, "supported"), (8, "refuted")])
def test_few_units_carry_a_bit_only_in_a_sparse_network(copies, verdict):
    cases = [parity_network(seed, copies) for seed in range(5)]
    found = measured(cases, {"patching": {"variables": "bit1"}}, 1)
    assert value(found, "recovery", site=EMBED, top_units=1) == pytest.approx(1)
    assert value(found, "recovery", "irrelevant-change") == 0
    assert findings(patching, found)["patching/units/bit1"].verdict == verdict


@tasks.define_sequences(vocabulary=5)
def bare(rng, n):
    digits = rng.integers(5, size=(n, 6))
    return tasks.Examples(digits, digits[:, 0])


@pytest.mark.parametrize(
    ("task", "study", "message"),
    [
        (bare, {"probes": ["patching"]}, "patching needs pairs of examples.*`pairs`"),
        (bare, {"probes": ["steering"]}, "steering needs pairs of examples.*`pairs`"),
        (bare, {"probes": ["erasure"]}, "erasure needs a variable.*`latents`"),
        (bare, {"probes": ["directions"]}, "directions needs a variable.*`latents`"),
        ("recall", {"probes": ["reachability"]}, "no A and B, so use the probe `targets`"),
        ("recall", {"primary": ["retrieval_margin@embedding"]}, "no A and B, so use the probe `targets`"),
        ("recall", {"probes": ["patching"], "probe": {"patching": {"positions": [13]}}}, "positions from 0 to 12"),
        ("recall", {"probes": ["patching"], "probe": {"patching": {"variables": "a"}}}, "value"),
    ],
)
def test_what_a_task_lacks_is_named_before_training(task, study, message):
    with pytest.raises(InputError, match=message):
        plan({"task": {"name": task}, "seeds": 1, **study})
