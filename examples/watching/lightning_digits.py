"""Watch Lightning train a CNN on scikit-learn's digits. It needs reachlens[lightning,tensorboard].

python examples/watching/lightning_digits.py [--seeds 3] [--steps 200] [--out results/digits]
tensorboard --logdir results/digits-tensorboard
"""

import argparse

import lightning
import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from reachlens import studies, tasks


class Digits(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.early = nn.Sequential(nn.Conv2d(1, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU())
        self.late = nn.Sequential(nn.Conv2d(8, 16, 3, stride=2, padding=1), nn.BatchNorm2d(16), nn.ReLU())
        self.head = nn.Sequential(nn.Flatten(), nn.Dropout(0.2), nn.Linear(16 * 4 * 4, 10))

    def forward(self, images):
        return self.head(self.late(self.early(images)))

    def training_step(self, batch, index):
        return nn.functional.cross_entropy(self(batch[0]), batch[1])

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), lr=1e-3)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--out", default="results/digits")
    arguments = parser.parse_args()

    digits = load_digits()
    x, y = torch.tensor(digits.images, dtype=torch.float32)[:, None] / 16, torch.tensor(digits.target)
    task = tasks.from_tensors(train=(x[:1200], y[:1200]), heldout=(x[1200:], y[1200:]))
    options = {"every": 5, "sites": ["early", "late"], "tensorboard": f"{arguments.out}-tensorboard"}
    for seed in range(arguments.seeds):
        lightning.seed_everything(seed)
        callback = studies.lightning_callback(task, arguments.out, seed=seed, **options)
        trainer = lightning.Trainer(
            max_steps=arguments.steps, devices=1, callbacks=[callback], logger=False, enable_checkpointing=False
        )
        trainer.fit(Digits(), DataLoader(TensorDataset(x[:1200], y[:1200]), batch_size=60, shuffle=True))
    print(studies.report(arguments.out).report_path)
