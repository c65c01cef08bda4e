import pandas as pd

from reachlens.probes.catalogue import DECLARED
from reachlens.reports.analysis.forecasting.curves import curves_of


def test_runs_at_other_points_of_a_sweep_have_the_same_measures():
    rows = pd.DataFrame({"run": ["a", "b"], "train.lr": [0.1, 0.2], "part": ["x", "y"], "value": [1.0, 2.0]})
    curves = curves_of(
        rows.assign(step=0, probe="behaviour", metric="train_loss", control="none", position=2), DECLARED
    )
    assert [each.values.tolist() for each in curves.values()] == [[[1.0]], [[2.0]]]
    assert curves["b"].curve("train_loss").values == [2.0]
