"""A probe is a function of the activations at one site. This one is a margin, so it can be a primary signal."""

import torch

from reachlens import probes


@probes.define(margin=True)
def nearest(train, heldout):
    """How much nearer a held-out example is to a training example with its label than to one with another."""
    distances = torch.cdist(heldout.activations.flatten(1), train.activations.flatten(1))
    same = heldout.labels[:, None] == train.labels
    return distances.masked_fill(same, torch.inf).amin(1) - distances.masked_fill(~same, torch.inf).amin(1)
