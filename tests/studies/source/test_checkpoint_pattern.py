from pathlib import Path

import pytest

from reachlens.studies import InputError
from reachlens.studies.source.checkpoint_pattern import Pattern


@pytest.fixture
def files(tmp_path, monkeypatch):
    def make(*names):
        for path in map(Path, names):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()

    monkeypatch.chdir(tmp_path)
    return make


@pytest.mark.parametrize(
    ("pattern", "name", "found"),
    [
        ("ckpt/seed{seed}/step{step}.pt", "ckpt/seed12/step300.pt", (12, 300, {})),
        ("./ckpt//{step:06d}.pt", "ckpt/000040.pt", (0, 40, {})),
        ("v{seed}/epoch=*-step={step}.ckpt", "v1/epoch=3-step=120.ckpt", (1, 120, {})),
        ("*{step}.pt", "model120.pt", (0, 120, {})),
        ("**/checkpoint-{step}", "a/b/checkpoint-7", (0, 7, {})),
        ("s{seed}/s{seed}-{step}", "s2/s2-5", (2, 5, {})),
        ("lr=[{train.lr}]/{step} (1).pt", "lr=[1e-3]/5 (1).pt", (0, 5, {"train.lr": 0.001})),
    ],
)
def test_a_name_gives_its_seed_its_step_and_its_settings(files, pattern, name, found):
    files(name)
    assert Pattern(pattern, "checkpoints").matches([]) == [(Path(name), *found)]


def test_what_fits_but_for_a_number_is_passed_over_with_a_note(files):
    files("step0.pt", "step10.pt", "step20.pt", "step_best.pt")
    pattern = Pattern("step{step}.pt", "checkpoints")
    assert [(each.seed, each.step) for each in pattern.matches([4], {0, 20})] == [(4, 0), (4, 20)]
    assert pattern.notes == ["Passed over 1 path that step{step}.pt fits but for a number: step_best.pt."]


@pytest.mark.parametrize(
    ("pattern", "steps", "message"),
    [
        ("ckpt/a", None, "no {step}; .* such as 'ckpt/a/step{step}.pt'"),
        ("ckpt/a/step{step.pt", None, "braces do not pair"),
        ("ckpt/a/{seed}{step}.pt", None, "two of its fields touch"),
        ("ckpt/a/model{step}.pt", None, "nothing matches it; .*ckpt/a holds step0.pt and step5.pt"),
        ("ckpt/*/step{step}.pt", None, "are both step 0 of one run; .* mark the runs with {seed}"),
        ("ckpt/a/step{step}.pt", {0, 7}, "nothing at step 7"),
        ("hf://owner/name-{step}", None, "write hf://OWNER/NAME@step{step}"),
        ("hf://owner/seed{seed}@step{step}", None, "list `seeds` in the study"),
    ],
)
def test_a_bad_pattern_is_refused(files, pattern, steps, message):
    files("ckpt/a/step0.pt", "ckpt/a/step5.pt", "ckpt/b/step0.pt")
    with pytest.raises(InputError, match=message):
        Pattern(pattern, "checkpoints").matches([], steps)
