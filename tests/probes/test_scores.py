from math import isnan, nan

import torch

from reachlens import models, probes, tasks
from reachlens.probes.scores import share_positive


def test_margins_that_are_all_nan_have_no_accuracy_and_a_lone_one_is_a_miss():
    assert isnan(share_positive(torch.tensor([nan, nan])))
    assert share_positive(torch.tensor([nan, 1.0, 0.0, 2.0])) == 0.5


def test_a_small_modulus_counts_half_of_its_frequencies_by_default():
    task = tasks.create("modular", modulus=11)
    model = models.create("transformer", task, d_model=8, n_layers=1)
    assert probes.measure("fourier", model, task).equals(probes.measure("fourier", model, task, frequencies=2))
