"""A model is a function of the task. Each layer of this one gets a hook; any TransformerLens model will do too."""

from torch import nn

from reachlens import models


@models.define
def two_layers(task, width=64):
    return nn.Sequential(
        nn.Embedding(task.n_tokens, width),
        nn.Sequential(nn.Flatten(), nn.Linear(len(task.alphabets) * width, width), nn.GELU()),
        nn.Sequential(nn.Linear(width, width), nn.GELU()),
        nn.Linear(width, task.n_classes),
    )
