import pytest

from reachlens.studies.planning.looks import next_seeds, planned_seeds, with_look


@pytest.mark.parametrize(
    ("budget", "seeds"), [(3, [3]), (5, [5]), (6, [5, 6]), (40, [5, 10, 20, 40]), (100, [5, 10, 20, 40, 80, 100])]
)
def test_looks_double_up_to_the_budget(budget, seeds):
    assert planned_seeds(next_seeds(0, budget), budget) == seeds


@pytest.mark.parametrize(
    ("history", "rates"),
    [
        ([(5, 5), (5, 5)], [0.05]),
        ([(5, 5), (6, 6), (6, 12), (7, 14)], [0.05, 0.025, 0.0125, 0.00625]),
        ([(5, 5, 40), (10, 10, 40), (20, 20, 40), (40, 40, 40)], [0.0125] * 4),
        ([(5, 5, 40), (6, 6), (7, 7), (8, 8)], [0.0125, 0.0125, 0.0125, 0.00625]),  # never more than the one before
        ([(5, 5), (5, 5, 40), (10, 10, 40), (20, 20, 40)], [0.05, 0.025 / 3, 0.025 / 3]),
        ([(5, 5, 10), (10, 10, 10), (20, 20, 40), (40, 40, 40)], [0.025, 0.025, 0.0125, 0.0125]),  # a larger budget
        ([(5, 5, 20), (5, 10, 20), (10, 20, 20)], [0.05 / 3, 0.025 / 3, 0.025 / 3]),  # a wider sweep
    ],
)
def test_each_look_gets_its_share_of_the_error_rate(history, rates):
    looks = []
    for step in history:
        looks = with_look(looks, *step)
    assert [look["error_rate"] for look in looks] == pytest.approx(rates)
    assert (looks[-1]["seeds"], looks[-1]["runs"]) == history[-1][:2]
