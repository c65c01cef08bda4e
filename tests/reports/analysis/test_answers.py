"""A flip for each answer, on curves whose flips are known."""

import numpy as np
import pandas as pd
import pytest

from reachlens.probes.catalogue import DECLARED
from reachlens.reports.analysis.behaviour.answers import Answers
from reachlens.reports.analysis.evidence import Evidence, RunEvidence

STEPS = np.arange(0, 1001, 10)


def test_each_answer_flips_at_its_own_bar_and_one_that_leaves_nothing_to_guess_has_no_flip():
    floors, runs, frames = [0.2, 0.6, 0.1, 1.0, 0.2], [], []
    audit = {"floor": 0.2, "ceiling": 1.0, "answers": [{"answer": k, "floor": f} for k, f in enumerate(floors, 1)]}
    audit["answers"][4] |= {"floor": 1.0, "chance": 0.2}
    for seed, middle in enumerate([100, 200, 400]):
        runs.append(RunEvidence(str(seed), seed, "main", {}, audit, {}, {}, {"name": "task"}, {}))
        for number, (floor, at) in enumerate(
            zip(floors, [middle, 2 * middle, 9999, middle, 2 * middle], strict=True), 1
        ):
            values = floor + (1 - floor) * np.clip((STEPS - at) / 100 + 0.5, 0, 1)
            frames.append(
                pd.DataFrame({"run": str(seed), "step": STEPS, "variable": f"answer {number}", "value": values})
            )
    rows = pd.concat(frames).assign(probe="behaviour", metric="answer_accuracy", site=None, control="none")
    (found,) = Answers.of(Evidence("simulated", rows, runs, [], DECLARED))
    first, second, never, given, copied = (each.as_json() for each in found.findings)
    assert [first["flip"], second["flip"]] == pytest.approx([200, 400])
    assert [copied["bar"], copied["flip"]] == pytest.approx([0.6, 400]) and "blind guess" in copied["summary"]
    half = 4.3027 * np.log(2) / 3**0.5  # Student's t with two degrees of freedom
    assert first["flip_interval"] == pytest.approx(200 * np.exp([-half, half]), rel=1e-3)
    assert [(each["verdict"], each["flipped"]) for each in (first, never, given)] == [
        ("supported", 3),
        ("refuted", 0),
        ("void", 0),
    ]
