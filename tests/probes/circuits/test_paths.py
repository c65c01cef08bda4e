"""The tuned editor and a model's own hooks give the same rows."""

import pandas as pd
import pytest

from reachlens import probes, tasks
from reachlens.models.own.user_model import UserModel
from reachlens.models.transformer.editor import TunedEditor


@pytest.mark.parametrize("probe", ["attention", "lens", "attribution", "ablation"])
@pytest.mark.parametrize("is_short", [True, False])
def test_both_paths_agree_and_so_do_any_chunks(probe, is_short, padded, shaken, monkeypatch):
    task = tasks.create("fixed") if is_short else padded
    model = shaken(task, n_heads=2, attn_only=not is_short)
    assert isinstance(UserModel(model, task).fastest_editor(), TunedEditor)
    tuned = probes.measure(probe, model, task, examples=40)
    monkeypatch.setattr(UserModel, "fastest_editor", lambda self: self.editor)
    monkeypatch.setattr(
        f"reachlens.probes.circuits.{probe}.chunks", lambda split: [split.rows(0, 25), split.rows(25, 40)]
    )
    pd.testing.assert_frame_equal(tuned, probes.measure(probe, model, task, examples=40), atol=1e-4)
