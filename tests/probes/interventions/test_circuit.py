"""Every causal probe on the hand-set circuit of conftest.py: it must find that, and nothing else."""

from dataclasses import replace

import pandas as pd
import pytest

from reachlens import models, probes, tasks
from reachlens.models.training.trainer import one_thread
from reachlens.probes.catalogue import DECLARED
from reachlens.reports.analysis.evidence import Evidence, RunEvidence
from reachlens.reports.analysis.selection import Rows
from reachlens.reports.page.mechanisms import directions, erasure, heads, patching, steering
from reachlens.tasks import InputError

EMBED, BETWEEN, LAST = "hook_embed", "blocks.0.hook_resid_post", "blocks.1.hook_resid_post"
SEEDS = range(5)
OPTIONS = {
    "behaviour": {},
    "patching": {"pairs": 64},
    "directions": {},
    "erasure": {"variables": ["context", "a", "u", "w", "v", "answer"]},
    "steering": {"sites": BETWEEN, "doses": [0, 1], "ranks": [], "pairs": 128},
}


@pytest.fixture(scope="module")
def table(circuit):
    frames = []
    with one_thread():
        for seed in SEEDS:
            model, task = circuit(seed)
            frames += [probes.measure(name, model, task, **each).assign(seed=seed) for name, each in OPTIONS.items()]
    return pd.concat(frames, ignore_index=True).assign(step=1, run=lambda frame: frame.seed.astype(str))


@pytest.fixture(scope="module")
def found(table):
    def value(probe, metric, control="none", **where):
        rows = Rows(table).where(probe=probe, metric=metric, control=control, **where)
        assert rows, where
        return rows.mean()

    return value


class NoArrays(dict):
    def steps(self, name):
        return []


@pytest.fixture(scope="module")
def evidence(table, circuit):
    task = circuit(0)[1]
    facts = {"point": {}, "audit": task.audit(), "signals": {}, "arrays": NoArrays(), "words": task.words()}
    facts |= {"model": {"n_layers": 2}}
    runs = [RunEvidence(str(seed), seed, "main", task={"name": "planted"}, **facts) for seed in SEEDS]
    return Evidence("circuit", table, runs, [], declared=DECLARED)


def verdicts(section):
    return {finding.id: finding for finding in section.findings}


def test_the_circuit_solves_the_task(found):
    assert found("behaviour", "heldout_accuracy") == 1


@pytest.mark.parametrize("direction", ["to-heldout", "to-trained"])
@pytest.mark.parametrize(("variable", "own", "head"), [("context", 0, 1), ("a", 1, 2), ("b", 2, None)])
def test_patching_finds_the_path_and_no_other(variable, own, head, direction, table):
    path = {(EMBED, own), ("blocks.0.hook_resid_pre", own), ("blocks.1.hook_mlp_out", 2)}
    path |= {(f"blocks.{site}", 2) for site in ("0.hook_resid_mid", "0.hook_resid_post", "1.hook_resid_pre")}
    path |= {("blocks.1.hook_resid_mid", 2), (LAST, 2)}
    path |= {("blocks.0.hook_attn_out", 2), ("blocks.0.attn.hook_z", 2, head)} if head else set()
    rows = Rows(table).where(metric="recovery", variable=variable, direction=direction, control="none").frame
    rows = rows[rows.position.notna()]
    assert len(rows) == len(SEEDS) * 3 * (11 + 2 * 4)
    for row in rows.itertuples():
        cell = (row.site, row.position, *([] if pd.isna(row.head) else [row.head]))
        assert row.value == pytest.approx(int(cell in path), abs=1e-4), cell


def test_an_unrelated_source_recovers_nothing_of_the_context_and_half_by_destroying_the_answer(found):
    where = {"variable": "context", "control": "unrelated-source"}
    assert found("patching", "recovery", site="blocks.0.attn.hook_z", head=1, position=None, **where) == 0
    assert found("patching", "recovery", site=LAST, position=2, **where) == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize(
    ("variable", "places"),
    [
        ("u", {(EMBED, 1), (BETWEEN, 1), (BETWEEN, 2), (LAST, 1), (LAST, 2)}),
        ("w", {(EMBED, 1), (BETWEEN, 1), (BETWEEN, 2), (LAST, 1), (LAST, 2)}),
        ("v", {(EMBED, 2), (BETWEEN, 2), (LAST, 2)}),
        ("context", {(EMBED, 0), (BETWEEN, 0), (BETWEEN, 2), (LAST, 0), (LAST, 2)}),
    ],
)
def test_linear_probes_find_each_variable_where_it_was_put(variable, places, found):
    for site in (EMBED, BETWEEN, LAST):
        for position in range(3):
            where = {"variable": variable, "site": site, "position": position}
            assert (found("directions", "probe_accuracy", **where) > 0.97) == ((site, position) in places), where
            selectivity = found("directions", "selectivity", **where)
            assert selectivity > 0.4 if (site, position) in places else selectivity < 0.15, where


def test_one_hot_inputs_give_an_identity_and_no_hidden_value_of_an_unseen_symbol(found):
    assert found("directions", "probe_accuracy", "one-hot", variable="a") == 1
    assert found("directions", "probe_accuracy", "one-hot", variable="u") < 0.25


def test_subspaces_additivity_and_lens(found):
    here = {"site": BETWEEN, "position": 2}
    assert [found("directions", "subspace_rank", variable=name, **here) for name in ("context", "a")] == [1, 8]
    assert found("directions", "subspace_rank", variable="a", site=EMBED, position=2) == 0
    assert found("directions", "smallest_angle", variable="a-b", **here) == pytest.approx(90, abs=0.01)
    assert found("directions", "smallest_angle", "random-subspace", variable="a-b", **here) < 60
    assert pd.isna(found("directions", "smallest_angle", variable="a-b", site=EMBED, position=2))
    assert found("directions", "additivity", **here) == pytest.approx(1, abs=1e-4)
    assert found("directions", "additivity", site=LAST, position=2) < 0.9  # the answer is no sum
    assert found("directions", "additivity", "shuffled", **here) < 0
    assert [found("directions", "lens_accuracy", site=site) for site in (BETWEEN, LAST)] == [0, 1]


def test_erasure_costs_only_what_the_circuit_reads(found):
    def drop(variable, site=BETWEEN, position=None, control="none"):
        return found("erasure", "accuracy_drop", control, variable=variable, site=site, position=position)

    assert min(drop("context"), drop("u"), drop("v"), drop("answer", LAST), drop("u", EMBED, 1)) > 0.3
    assert drop("u") > drop("u", control="random-subspace") + 0.2
    assert [drop("w", site) for site in (EMBED, BETWEEN, LAST)] == [0, 0, 0]
    assert [drop("u", position=1), drop("u", LAST), drop("context", position=0)] == [0, 0, 0]
    assert pd.isna(drop("a", EMBED))  # its rank is over half the width


def test_the_random_subspace_has_the_same_rank_and_variance(found):
    where = {"variable": "u", "site": BETWEEN, "position": 2}
    assert found("erasure", "erased_rank", **where) == found("erasure", "erased_rank", "random-subspace", **where) == 4
    removed = [found("erasure", "erased_variance", control, **where) for control in ("none", "random-subspace")]
    assert removed == pytest.approx([0.8, 0.8], abs=0.03)  # the variance of a one-hot code of five values
    assert found("erasure", "erased_rank", variable="u", site=EMBED, position=2) == 0


@pytest.mark.parametrize("variable", ["context", "a", "b"])
def test_a_mean_difference_steers_at_the_read_out_alone(variable, found):
    def success(metric="success", control="none", dose=1, position=None):
        return found("steering", metric, control, variable=variable, site=BETWEEN, dose=dose, position=position)

    assert [success(), success(position=2), success(position=1), success(dose=0)] == [1, 1, 0, 0]
    assert max(success(control="random-direction"), success(control="wrong-constituent")) < 0.3
    assert found("steering", "success", "positive", variable=variable, dose=1) == 1
    for name in ("logit", "target", "retrieval"):
        assert success(f"{name}_margin_change", dose=0) == pytest.approx(0, abs=1e-4)
    assert min(success("logit_margin_change"), success("target_margin_change")) > 0.3
    assert success("retrieval_margin_change") > 0.3


def test_a_learned_subspace_needs_the_variables_rank(circuit):
    model, task = circuit(0)
    options = {"variables": ["context", "a"], "sites": BETWEEN, "doses": [1], "ranks": [1, 4], "subspace_steps": 240}
    rows = Rows(probes.measure("steering", model, task, **options)).where(method="subspace")

    def success(variable, rank, control="none", metric="success"):
        return rows.where(variable=variable, rank=rank, control=control, metric=metric).mean()

    assert min(success("context", 1), success("context", 1, metric="transfer")) > 0.95
    assert success("a", 1) < 0.5 < 0.95 < min(success("a", 4), success("a", 4, metric="transfer"))
    assert max(success("context", 1, "arbitrary-target"), success("a", 4, "arbitrary-target")) < 0.5
    assert success("a", 4, "random-direction") < 0.3
    assert success("a", 64, "whole-site") == 1


def test_the_report_names_the_circuit(evidence):
    route = verdicts(patching.section(evidence))["patching/route/planted"]
    assert (route.verdict, route.details["layer"], route.estimate.mean) == ("supported", 0, pytest.approx(1))
    head = verdicts(heads.section(evidence))["patching/head/planted"]
    assert (head.verdict, set(head.details["heads"].values())) == ("supported", {"L0H1"})
    assert verdicts(steering.section(evidence))["steering/context/planted"].verdict == "supported"


def test_the_report_calls_the_planted_variable_decodable_but_unused(evidence):
    section = erasure.section(evidence)
    overall = {name: finding for name, finding in verdicts(section).items() if name.startswith("erasure/")}
    uses = {name.split("/")[1]: finding.details["use"] for name, finding in overall.items()}
    assert uses == dict.fromkeys(("context", "u", "v", "answer"), "used") | {
        "w": "decodable but unused",
        "a": uses["a"],
    }
    assert "unused" not in uses["a"]
    assert any("w is decodable but unused" in getattr(block, "text", "") for block in section.blocks)
    assert verdicts(directions.section(evidence))["decodable/w/planted"].verdict == "supported"


def changed(evidence, metric, value, **where):
    rows = evidence.measurements.copy()
    rows.loc[Rows(rows).where(metric=metric, **where).frame.index, "value"] = value
    return replace(evidence, measurements=rows)


def test_each_verdict_turns_with_its_evidence(evidence):
    def use(found):
        return verdicts(erasure.section(found))["erasure/w/planted"].details["use"]

    assert use(changed(evidence, "selectivity", 0.0)) == "unused"
    assert use(changed(evidence, "unedited_accuracy", 0.2)) == "cannot tell"  # a model at chance has nothing to lose
    assert use(changed(evidence, "accuracy_drop", 0.5)) == "costly, like its controls"
    halved = changed(evidence, "recovery", 0.5, site=BETWEEN, position=0)
    for build, name, spoilt in [
        (directions, "decodable/w", changed(evidence, "selectivity", 0.0)),
        (steering, "steering/context", changed(evidence, "success", 0.9, control="random-direction")),
        (heads, "patching/head", changed(evidence, "recovery", 0.25, site="blocks.0.attn.hook_z")),
        (patching, "patching/route", changed(halved, "recovery", 0.5, site="blocks.1.hook_resid_pre", position=0)),
    ]:
        assert verdicts(build.section(spoilt))[f"{name}/planted"].verdict == "refuted", name
    stalled = directions.section(changed(evidence, "converged", 0.0, variable="a", seed=0, site=EMBED))
    assert "6 of " in stalled.blocks[0].text
    assert "did not converge" in stalled.blocks[0].text


def test_heads_are_matched_by_rank_and_not_by_index(evidence):
    rows = evidence.measurements.copy()
    rows["head"] = (rows["head"] + rows.seed) % 4
    head = verdicts(heads.section(replace(evidence, measurements=rows)))["patching/head/planted"]
    assert head.estimate.mean == pytest.approx(1)
    assert list(head.details["heads"].values()) == ["L0H1", "L0H2", "L0H3", "L0H0", "L0H1"]


def test_sites_that_miss_the_circuit_refute_nothing(evidence):
    rows = evidence.measurements
    wanted = rows.site.isna() | rows.site.str.startswith("blocks.1") | (rows.probe == "directions")
    late = replace(evidence, measurements=rows[wanted])
    assert verdicts(patching.section(late))["patching/route/planted"].verdict == "inconclusive"
    assert verdicts(heads.section(late))["patching/head/planted"].verdict == "inconclusive"
    context = verdicts(erasure.section(late))["erasure/context/planted"]
    assert context.verdict == "inconclusive"
    assert "unused at the sites that were chosen" in context.summary


def test_the_route_through_a_single_layer_is_void(evidence):
    rows, runs = evidence.measurements, [replace(run, model={"n_layers": 1}) for run in evidence.runs]
    shallow = replace(evidence, measurements=rows[~rows.site.str.startswith("blocks.1", na=False)], runs=runs)
    assert verdicts(patching.section(shallow))["patching/route/planted"].verdict == "void"


def test_a_vector_for_each_pair_of_symbols_is_not_one_direction(evidence):
    found = verdicts(steering.section(evidence))["steering/a/planted"]
    assert found.verdict == "inconclusive"
    assert "for each pair of symbols" in found.summary


def test_an_arbitrary_target_is_never_the_bases_own_answer():
    task = tasks.create("fixed", n_a=8, n_b=8, modulus=2)
    options = {"variables": "a", "doses": [0], "ranks": [1], "subspace_steps": 1}
    rows = Rows(probes.measure("steering", models.create("transformer", task), task, **options))
    assert rows.where(control="arbitrary-target").frame.value.isna().tolist() == [True, True]


def test_a_subspace_cannot_be_learnt_without_gradients(circuit):
    model, task = circuit(0)
    model.add_hook(LAST, lambda activation, hook: activation.detach())
    with pytest.raises(InputError, match=r"no gradient reaches .* ranks=\[\]"):
        probes.measure("steering", model, task, variables="context", doses=[0], pairs=8)
