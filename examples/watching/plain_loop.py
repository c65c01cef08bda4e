"""Watch a plain PyTorch loop that trains an nn.TransformerEncoder, with a control that trains on shuffled labels.

python examples/watching/plain_loop.py [--seeds 5] [--steps 600] [--out results/plain-loop]
"""

import argparse

import torch
from torch import nn

from reachlens import studies, tasks


class Encoder(nn.Module):
    def __init__(self, n_tokens, n_classes, width=32):
        super().__init__()
        self.embed, self.places = nn.Embedding(n_tokens, width), nn.Parameter(torch.randn(3, width))
        layer = nn.TransformerEncoderLayer(width, nhead=4, dim_feedforward=4 * width, dropout=0.0, batch_first=True)
        self.encoder, self.head = nn.TransformerEncoder(layer, num_layers=2), nn.Linear(width, n_classes)

    def forward(self, tokens):
        return self.head(self.encoder(self.embed(tokens) + self.places)[:, -1])


def train(task, seed, steps, out):
    torch.manual_seed(seed)
    model = Encoder(task.n_tokens, task.n_classes)
    optimiser = torch.optim.AdamW(model.parameters(), lr=3e-3, weight_decay=1.0)
    with studies.watch(model, task, out, seed=seed, every=20, keep_every=200) as watcher:
        for step in range(steps):
            if (numbers := watcher.step(step)) and step % 200 == 0:
                print(f"  step {step}: held-out accuracy {numbers['heldout_accuracy']:.3f}")
            rows = torch.randint(len(task.train), (128,))
            optimiser.zero_grad()
            nn.functional.cross_entropy(model(task.train.tokens[rows]), task.train.labels[rows]).backward()
            optimiser.step()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--steps", type=int, default=600)
    parser.add_argument("--out", default="results/plain-loop")
    arguments = parser.parse_args()
    for seed in range(arguments.seeds):
        task = tasks.create("fixed", seed=seed, n_a=40, n_b=40, modulus=8)
        for labels, each in (("true", task), ("shuffled", tasks.random_labels(task))):
            print(f"Seed {seed}, with {labels} labels")
            train(each, seed, arguments.steps, arguments.out)
    print(studies.report(arguments.out).report_path)
