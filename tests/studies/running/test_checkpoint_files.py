"""Files that real training libraries wrote give the losses of the models that they were saved from."""

import gc
import hashlib
import re
import shlex
import shutil
import weakref
from copy import deepcopy
from pathlib import Path

import httpx2
import huggingface_hub as hub
import pytest
import torch
from huggingface_hub.utils._http import default_client_factory
from safetensors.torch import save_file
from torch import nn
from transformers import GPTNeoXConfig, GPTNeoXForCausalLM

from reachlens import models, studies, tasks
from reachlens.probes.recorder import Recorder
from reachlens.studies import InputError
from reachlens.studies.running import external

pytestmark = [pytest.mark.usefixtures("no_figures", "here"), pytest.mark.filterwarnings("ignore:The training accuracy")]

SIZES = {"n_a": 15, "n_b": 15, "modulus": 5}
TASK = tasks.create("fixed", **SIZES)
PATTERN = "ckpt/seed{seed}/step{step}.pt"


class Net(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.embed = nn.Embedding(40, width)
        self.mix = nn.Sequential(nn.Flatten(), nn.Linear(3 * width, width), nn.BatchNorm1d(width), nn.ReLU())
        self.head = nn.Linear(width, 5)

    def forward(self, tokens, labels=None):
        logits = self.head(self.mix(self.embed(tokens)))
        return logits if labels is None else (nn.functional.cross_entropy(logits, labels), logits)


@models.define
def net(width=8):
    return Net(width)


BARE = {"task": {"name": "fixed"} | SIZES, "probes": [], "primary": []}
STUDY = BARE | {"model": {"name": net}}


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def analyse(checkpoints, study=STUDY, out="out", **options):
    return studies.analyse(study, checkpoints, out, quiet=True, **{"task_seed": 0} | options)


@torch.no_grad()
def loss_of(model):
    logits = getattr(output := deepcopy(model).eval()(TASK.heldout.tokens), "logits", output)
    logits = logits[:, -1, : TASK.n_classes] if logits.ndim == 3 else logits
    return pytest.approx(float(nn.functional.cross_entropy(logits, TASK.heldout.labels)), abs=1e-5)


def losses(results, *keys):
    rows = results.measurements.query("metric == 'heldout_loss' and control == 'none'")
    return rows.set_index([*keys, "step"]).value.to_dict()


def saved(path, seed, model=None):
    """Some model, whose running statistics have moved too. It returns the loss."""
    torch.manual_seed(seed)
    model = model or Net(8)
    model(TASK.train.tokens)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    torch.save(model.state_dict(), path)
    return loss_of(model)


def save_runs(seeds=(0,), steps=(0, 10, 20)):
    return {(seed, at): saved(PATTERN.format(seed=seed, step=at), seed + at) for seed in seeds for at in steps}


@pytest.fixture
def observed(monkeypatch):
    """The steps that were measured. Step `stop`, if that is set, is interrupted."""

    class Steps(list):
        stop = None

    def observe(self, step, model):
        if step == steps.stop:
            raise KeyboardInterrupt
        steps.append(step)
        return usual(self, step, model)

    steps, usual = Steps(), Recorder.observe
    monkeypatch.setattr(Recorder, "observe", observe)
    return steps


def test_an_analysis_goes_on_and_measures_only_files_that_are_new_or_changed(observed):
    expected, study = save_runs(), STUDY | {"probes": ["targets"], "train": {"keep": [0, 20]}}
    observed.stop = 20
    with pytest.raises(KeyboardInterrupt):
        analyse(PATTERN, study)
    observed.stop = None
    resumed = analyse(PATTERN, study)
    assert (observed, losses(resumed, "seed")) == ([0, 10, 20], expected)
    whole = analyse(PATTERN, study, "whole")
    assert resumed.measurements.equals(whole.measurements)
    assert resumed.runs[0].examples(10).equals(whole.runs[0].examples(10))

    observed.clear()
    expected |= {(0, step): saved(PATTERN.format(seed=0, step=step), 50 + step) for step in (10, 15)}
    assert losses(analyse(PATTERN, study), "seed") == expected
    assert observed == [10, 15]
    analyse(PATTERN, study | {"probes": ["reachability"]})
    assert observed[2:] == [0, 10, 15, 20]


def test_one_model_and_one_state_are_held_at_a_time(monkeypatch):
    alive = []

    def read_state(*arguments):
        assert not any(each() is not None for each in alive)
        state = usual(*arguments)
        alive.append(weakref.ref(state["head.weight"]))
        n_models.append(sum(type(each) is Net for each in gc.get_objects()))
        return state

    save_runs((0, 1), (0, 10))
    gc.collect()
    usual, n_models = external.read_state, []
    monkeypatch.setattr(external, "read_state", read_state)
    analyse(PATTERN)
    assert n_models == [0, 1, 0, 1]


def test_a_file_that_does_not_fit_is_named_and_an_earlier_analysis_stays():
    save_runs()
    before = analyse(PATTERN).measurements
    torch.save(Net(8).state_dict() | {"scale": torch.ones(1)}, "ckpt/seed0/step30.pt")
    with pytest.raises(InputError, match=r"ckpt/seed0/step30.pt: it has 1 unexpected key \(scale\)"):
        analyse(PATTERN)
    with pytest.raises(InputError, match=r"step0.pt: its embed.weight has the shape \(40, 8\)"):
        analyse(PATTERN, overrides={"model.width": 9})
    assert studies.load("out").measurements.equals(before)


def test_state_dicts_and_a_field_for_a_setting():
    expected = {(w, at): saved(f"w{w}/{at}.pt", at, Net(w)) for w in (4, 16) for at in (0, 1)}
    assert losses(analyse("w{model.width}/{step}.pt"), "model.width") == expected
    states = {0: {at: torch.load(f"w4/{at}.pt") for at in (0, 1)}}
    assert losses(analyse(states, overrides={"model.width": 4})) == {at: expected[4, at] for at in (0, 1)}


def test_the_command_reads_a_study_s_own_checkpoints_and_its_report_says_how_to_do_so_again(tiny, tiny_file, cli):
    (run,) = (each for each in tiny.runs if (each.seed, each.regime, *each.point.values()) == (1, "main", 1.0))
    shutil.copytree(tiny.path / "runs" / run.id / "checkpoints", "seed 1")
    last = ",".join(map(str, run.steps[-2:]))
    options = ["--checkpoints", "seed {seed}/{step}.safetensors", "--set", "task.density=1.0", "--steps", last]
    done = cli("analyse", tiny_file, *options, "--out", "out")
    assert done.exit_code == 0, done.stderr
    trained, found = losses(tiny, "run"), losses(studies.load("out"))
    assert found == {step: pytest.approx(trained[run.id, step], abs=1e-4) for step in run.steps[-2:]}
    report = Path("out/report.md").read_text()
    for text in (done.stdout, report):
        assert "The untrained control is missing: seed 1 has no step 0" in text

    shutil.copy("out/study.toml", ".")
    assert cli(*shlex.split(re.search("(?m)^ *reachlens (analyse .*)", report)[1])).exit_code == 0
    assert losses(studies.load("again")) == found


@pytest.mark.filterwarnings("ignore")
def test_lightning_checkpoints():
    lightning = pytest.importorskip("lightning")
    expected = {}

    class Module(lightning.LightningModule):
        def __init__(self, folder):
            super().__init__()
            self.save_hyperparameters()
            self.backbone, self.criterion = Net(8), nn.CrossEntropyLoss(torch.ones(5))

        def training_step(self, batch):
            return self.criterion(self.backbone(batch[0]), batch[1])

        def on_save_checkpoint(self, checkpoint):
            expected[self.global_step] = loss_of(self.backbone)

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters(), 0.05)

    saver = lightning.pytorch.callbacks.ModelCheckpoint("ckpt", every_n_train_steps=2, save_top_k=-1)
    trainer = lightning.Trainer(max_steps=4, callbacks=saver, logger=False, accelerator="cpu")
    examples = torch.utils.data.TensorDataset(TASK.train.tokens, TASK.train.labels)
    trainer.fit(Module(Path("ckpt")), torch.utils.data.DataLoader(examples, batch_size=60))
    with pytest.raises(InputError, match=r"1 unexpected key \(criterion.weight\).* with a prefix"):
        analyse("ckpt/epoch=*-step={step}.ckpt")
    assert losses(analyse("ckpt/epoch=*-step={step}.ckpt", prefix="backbone")) == expected
    assert list(expected) == [2, 4]


def language_model(seed):
    torch.manual_seed(seed)
    sizes = {"vocab_size": 50, "hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1}
    return GPTNeoXForCausalLM(GPTNeoXConfig(num_attention_heads=2, initializer_range=0.5, **sizes))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["a module", "a language model", "a language model that the study names"])
def test_the_trainer_s_folders(kind):
    pytest.importorskip("accelerate")
    from transformers import Trainer, TrainerCallback, TrainingArguments

    class Noting(TrainerCallback):
        def on_save(self, args, state, control, model, **others):
            expected[state.global_step] = loss_of(model)

    expected, model, study = {}, language_model(0), BARE
    examples = [{"input_ids": tokens, "labels": tokens} for tokens in TASK.train.tokens]
    if kind == "a module":
        model, study = Net(8), STUDY
        examples = [{"tokens": x, "labels": y} for x, y in zip(TASK.train.tokens, TASK.train.labels, strict=True)]
    elif kind.endswith("names"):
        study = BARE | {"model": {"name": models.define(lambda: language_model(1))}}
    settings = TrainingArguments("ckpt", max_steps=4, save_steps=2, learning_rate=0.05, report_to="none", use_cpu=True)
    Trainer(model, settings, train_dataset=examples, callbacks=[Noting()]).train()
    assert losses(analyse("ckpt/checkpoint-{step}", study)) == expected
    assert list(expected) == [2, 4]


@pytest.fixture
def stand_in(monkeypatch):
    """The Hub's real client, answered from the folders hub/OWNER/NAME/REVISION. It gives the paths that were asked."""

    def commit_of(folder):
        return hashlib.sha1(str(folder).encode()).hexdigest()

    def answer(request):
        asked.append(path := request.url.path)
        if found := re.fullmatch("/api/models/(.+)/refs", path):
            folders = Path("hub", found[1]).iterdir()
            branches = [{"name": each.name, "ref": each.name, "targetCommit": commit_of(each)} for each in folders]
            return httpx2.Response(200, json={"branches": branches, "tags": [], "converts": []})
        name, revision, file = re.fullmatch("/(.+)/resolve/(.+?)/(.+)", path).groups()
        folder = next((each for each in Path("hub", name).iterdir() if revision in (each.name, commit_of(each))), None)
        if folder is None:
            return httpx2.Response(404, headers={"X-Error-Code": "RevisionNotFound"})
        headers = {"X-Repo-Commit": commit_of(folder)}
        if not (folder / file).exists():
            return httpx2.Response(404, headers=headers | {"X-Error-Code": "EntryNotFound"})
        content = (folder / file).read_bytes()
        return httpx2.Response(200, headers=headers | {"ETag": hashlib.sha256(content).hexdigest()}, content=content)

    asked = []
    monkeypatch.setattr(hub.constants, "HF_HUB_CACHE", str(Path("cache").absolute()))
    monkeypatch.setattr(hub.constants, "HF_HUB_OFFLINE", False)
    hub.set_client_factory(lambda: httpx2.Client(transport=httpx2.MockTransport(answer)))
    yield asked
    hub.set_client_factory(default_client_factory)


def test_a_hub_model_s_revisions(stand_in):
    expected = {}
    for seed, step, name in [(seed, step, f"step{step}") for seed in (1, 2) for step in (0, 512)] + [(1, 9, "main")]:
        model, folder = language_model(seed + step).half().float(), Path(f"hub/owner/tiny-seed{seed}", name)
        expected[seed, step] = loss_of(model)
        model.config.save_pretrained(folder)
        # As in Pythia's files: half precision, the read-out's older name, and buffers that are no longer kept.
        state = {key.replace("lm_head", "embed_out"): each.half() for key, each in model.state_dict().items()}
        old = {
            "bias": torch.ones(1, 1, 8, 8).bool(),
            "masked_bias": torch.zeros(()),
            "rotary_emb.inv_freq": torch.ones(1),
        }
        state |= {f"gpt_neox.layers.0.attention.{key}": each for key, each in old.items()}
        torch.save(state, folder / "pytorch_model.bin") if step else save_file(state, folder / "model.safetensors")
    del expected[1, 9]

    pattern, study = "hf://owner/tiny-seed{seed}@step{step}", BARE | {"seeds": [1, 2], "probes": ["targets"]}
    results = analyse(pattern, study)
    assert losses(results, "seed") == expected
    assert set(results.measurements.site.dropna()) == {"hook_embed", "blocks.0.hook_resid_post"}
    stand_in.clear()
    assert losses(analyse(pattern, study, "offline", steps=[0, 512]), "seed") == expected
    assert stand_in == []
    with pytest.raises(InputError, match="tiny-seed1@step7: it could not be downloaded"):
        analyse(pattern, study, steps=[0, 7])
