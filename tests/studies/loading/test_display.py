import pytest

from reachlens.studies.loading.display import MOST_ROWS, Findings, statements

CLAIM = "a < b, " * 40
FINDING = {"id": "x", "primary": False, "claim": CLAIM, "verdict": "holds", "estimate": 1, "interval": None, "seeds": 3}


@pytest.mark.parametrize("n_findings", [0, MOST_ROWS, MOST_ROWS + 2])
def test_findings_are_shown_whole_and_only_a_long_list_is_folded(n_findings):
    html = Findings([FINDING] * n_findings)._repr_html_()
    assert html.count(CLAIM.replace("<", "&lt;").strip()) == n_findings
    assert ("<summary>2 more</summary>" in html) == ("<details>" in html) == (n_findings > MOST_ROWS)


def said(name, verdict="holds", **more):
    return FINDING | {"id": name, "claim": "Claim.", "verdict": verdict, "summary": f"Of {name}."} | more


def test_the_answer_comes_first_and_each_primary_finding_has_its_own_tests_below_it():
    findings = [
        said("precedence/a", "precedes", primary=True),
        said("fall/b", "inconclusive", primary=True, reason="no flip", remedy="Train on."),
        said("precedence/c"),
        said("rival/a", "refuted"),
        said("information/a", "inconclusive", reason="too few runs", remedy="Add seeds."),
        said("onset/b", "void"),
        said("answer"),
    ]
    assert list(map(str, statements(findings))) == [
        "Of answer.",
        "precedes: Of precedence/a.\n  rival: refuted; information: inconclusive\n"
        "  To decide information (too few runs): Add seeds.",
        "inconclusive: Of fall/b.\n  onset: void\n  To decide order (no flip): Train on.",
    ]


def test_findings_of_an_earlier_release_still_show():
    primary = said("precedence/a", "inconclusive", primary=True, reason="no flip")
    assert list(map(str, statements([primary, said("x", headline=True)]))) == ["inconclusive: Of precedence/a."]
    assert list(map(str, statements([said("x", headline=True), said("y")]))) == ["holds: Claim. Of x."]
