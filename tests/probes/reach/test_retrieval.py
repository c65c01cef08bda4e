"""The factorised operator against the definition, written out as a query × voter matrix."""

from itertools import product

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from reachlens import tasks
from reachlens.probes.geometry import cosines
from reachlens.probes.reach.retrieval import TEMPERATURES, Queries, Voters
from reachlens.tasks import random_labels


def queries(split):
    return Queries(split.latents["context"], split.latents["a"], split.latents["b"], split.labels)


def voters_of(task):
    sizes = (2, task.options.n_a, task.options.n_b, task.n_classes)
    return Voters(queries(task.train), sizes, np.random.default_rng(0))


def geometry(task):
    generator = torch.Generator().manual_seed(0)
    hidden = [torch.eye(task.n_classes)[next(iter(slot.hidden.values()))] for slot in task.constituents]
    return [cosines(values + 0.3 * torch.randn(values.shape, generator=generator)) for values in hidden]


def weights_by_definition(cos, temperatures, asked, train):
    ka, kb = (((c.double() - 1) / t).clamp(min=-40).exp() for c, t in zip(cos, temperatures, strict=True))
    return ka[asked.a][:, train.a] * kb[asked.b][:, train.b] * (asked.c[:, None] == train.c)


def margins_by_definition(weights, asked, train, n_classes):
    votes = weights @ torch.eye(n_classes).double()[train.labels]
    shares = (votes / votes.sum(1, keepdim=True)).tolist()
    labelled = zip(shares, asked.labels.tolist(), strict=True)
    return torch.tensor([row[label] - max(row[:label] + row[label + 1 :]) for row, label in labelled])


@pytest.mark.parametrize("density", [0.2, 1.0])
def test_margins_and_neighbours_equal_the_definition(density):
    task = tasks.create("fixed", n_a=20, n_b=13, modulus=5, density=density)
    voters, cos, train, heldout = voters_of(task), geometry(task), queries(task.train), queries(task.heldout)
    retrieval = voters.fit(*cos)
    for asked, leave_out in ((heldout, False), (train, False), (train, True)):
        weights = weights_by_definition(cos, retrieval.temperatures, asked, train)
        expected = margins_by_definition(weights.fill_diagonal_(0) if leave_out else weights, asked, train, 5)
        torch.testing.assert_close(retrieval.margins(asked, leave_out=leave_out), expected, atol=1e-4, rtol=0)
    weights = weights_by_definition(cos, retrieval.temperatures, heldout, train)
    rows, found = voters.neighbours(retrieval, heldout, 5)
    torch.testing.assert_close(found.double(), weights.topk(5).values, atol=0, rtol=1e-4)
    torch.testing.assert_close(found.double(), weights.gather(1, rows.long()), atol=0, rtol=1e-4)


def test_temperatures_maximise_leave_one_out_accuracy():
    task = tasks.create("fixed", n_a=40, n_b=4, modulus=3)  # with four B symbols, every example is a tuning query
    cos, train = geometry(task), queries(task.train)

    def correct(temperatures):
        weights = weights_by_definition(cos, temperatures, train, train).fill_diagonal_(0)
        return int((margins_by_definition(weights, train, train, 3) > 0).sum())

    scores = {pair: correct(pair) for pair in product(TEMPERATURES, repeat=2)}
    assert scores[voters_of(task).fit(*cos).temperatures] == max(scores.values()) > min(scores.values())


def test_data_only_retrieval_needs_real_labels():
    task = tasks.create("modulated")
    spoilt = random_labels(task)
    real, shuffled = (voters_of(each).data_only().margins(queries(task.heldout)) for each in (task, spoilt))
    assert (real > 0).float().mean() > 0.95
    assert (shuffled > 0).float().mean() < 0.1


def test_no_tensor_comes_near_heldout_by_training():
    sizes = []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **(kwargs or {}))
            sizes.append(result.numel() if isinstance(result, torch.Tensor) else 0)
            return result

    task = tasks.create("fixed", n_a=200, n_b=200)
    with Watch():
        voters = voters_of(task)
        retrieval = voters.fit(*geometry(task))
        retrieval.margins(queries(task.heldout))
        voters.neighbours(retrieval, queries(task.heldout), 5)
    assert 0 < max(sizes) < len(task.heldout) * len(task.train) / 100
