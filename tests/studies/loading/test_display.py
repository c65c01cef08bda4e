import pytest

from reachlens.studies.loading.display import MOST_ROWS, Findings

CLAIM = "a < b, " * 40
FINDING = {"id": "x", "primary": False, "claim": CLAIM, "verdict": "holds", "estimate": 1, "interval": None, "seeds": 3}


@pytest.mark.parametrize("n_findings", [0, MOST_ROWS, MOST_ROWS + 2])
def test_findings_are_shown_whole_and_only_a_long_list_is_folded(n_findings):
    html = Findings([FINDING] * n_findings)._repr_html_()
    assert html.count(CLAIM.replace("<", "&lt;").strip()) == n_findings
    assert ("<summary>2 more</summary>" in html) == ("<details>" in html) == (n_findings > MOST_ROWS)
