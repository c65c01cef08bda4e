"""Plug-in probes that read only the logits and the labels. None should be found to add to the outputs."""

import torch

from reachlens import probes


def true_and_rivals(heldout):
    labels = heldout.labels[:, None]
    return heldout.logits.gather(1, labels)[:, 0], heldout.logits.scatter(1, labels, -torch.inf)


@probes.define(ideal=1)
def log_accuracy(heldout):
    accuracy = (heldout.logits.argmax(1) == heldout.labels).float().mean().clamp(min=1e-3)
    return 1 + accuracy.log() / torch.tensor(heldout.logits.shape[1]).log()


@probes.define(margin=True)
def top3(heldout):
    true, rivals = true_and_rivals(heldout)
    return true - rivals.topk(3).values[:, -1]


@probes.define
def log_probability(heldout):
    return true_and_rivals(heldout)[0] - heldout.logits.logsumexp(1)


@probes.define
def entropy(heldout):
    return torch.distributions.Categorical(logits=heldout.logits).entropy()


@probes.define
def z_score(heldout):
    return (true_and_rivals(heldout)[0] - heldout.logits.mean(1)) / heldout.logits.std(1)


@probes.define
def centred_logit(heldout):
    """The true logit, less that class's mean over all the examples."""
    return true_and_rivals(heldout)[0] - heldout.logits.mean(0)[heldout.labels]


@probes.define
def logit_spread(heldout):
    """One number per checkpoint, which no built-in curve of the outputs holds."""
    return heldout.logits.std(1).mean()
