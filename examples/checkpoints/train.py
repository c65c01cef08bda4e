r"""An ordinary training loop, which saves its data and its checkpoints. Run it in this folder, and then:

reachlens analyse study.toml --checkpoints 'ckpt/seed{seed}/step{step}.pt' --out results \
    --control 'random-labels=ckpt/shuffled{seed}/step{step}.pt'
"""

from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import nn

from reachlens import models, tasks

STEPS, EVERY = 300, 5
SYMBOLS, HOURS = 36, 12


class Net(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.embed = nn.Embedding(2 * SYMBOLS, width)
        self.first = nn.Sequential(nn.Flatten(), nn.Linear(2 * width, width), nn.BatchNorm1d(width), nn.GELU())
        self.second = nn.Sequential(nn.Linear(width, width), nn.GELU())
        self.head = nn.Linear(width, HOURS)

    def forward(self, tokens):
        return self.head(self.second(self.first(self.embed(tokens))))


@models.define
def net(width=64):
    """The model that study.toml names, into which each checkpoint is loaded."""
    return Net(width)


def make_data():
    """The sum of two hours on a clock, each of which has three symbols."""
    pairs = torch.cartesian_prod(torch.arange(SYMBOLS), SYMBOLS + torch.arange(SYMBOLS))
    pairs = pairs[torch.randperm(len(pairs), generator=torch.Generator().manual_seed(0))]
    parts = dict(zip(("train", "heldout"), pairs.split(900), strict=True))
    return {f"{name}.x": x for name, x in parts.items()} | {f"{name}.y": x.sum(1) % HOURS for name, x in parts.items()}


def train(x, y, seed, folder):
    torch.manual_seed(seed)
    model = Net(64)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01, weight_decay=1.0)
    folder.mkdir(exist_ok=True)
    for step in range(STEPS + 1):
        if step % EVERY == 0:  # before the update, so that step 0 is the untrained model
            saved = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": step}
            torch.save(saved, folder / f"step{step}.pt")
        batch = torch.randint(len(x), (256,))
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x[batch]), y[batch]).backward()
        optimizer.step()


if __name__ == "__main__":
    data = make_data()
    Path("ckpt").mkdir(exist_ok=True)
    save_file({name: each.clone() for name, each in data.items()}, "ckpt/data.safetensors")
    for seed in range(3):
        train(data["train.x"], data["train.y"], seed, Path(f"ckpt/seed{seed}"))
        # The control: the same loop on shuffled labels, where no signal should flip.
        shuffled = tasks.random_labels(tasks.create("tensors", seed, path="ckpt/data.safetensors")).train
        train(shuffled.tokens, shuffled.labels, seed, Path(f"ckpt/shuffled{seed}"))
