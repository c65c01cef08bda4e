import pytest
import torch
from sklearn.metrics import hinge_loss
from torch.nn.functional import cross_entropy, mse_loss, one_hot

from reachlens import tasks
from reachlens.models import MODELS
from reachlens.models.losses import LOSSES, loss_of
from reachlens.models.protocols import Execution


def hinge(logits, labels):
    scores = logits[:, 1] - logits[:, 0] if logits.shape[1] == 2 else logits
    return hinge_loss(labels, scores, labels=list(range(logits.shape[1])))


REFERENCES = {
    "cross-entropy": cross_entropy,
    "hinge": hinge,
    "squared-error": lambda logits, labels: mse_loss(logits, one_hot(labels, logits.shape[1]).float()),
}


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("n_classes", [2, 5])
def test_a_loss_is_the_usual_one_and_its_written_gradient_is_autograds(name, n_classes):
    generator, loss = torch.Generator().manual_seed(0), loss_of(Execution(loss=name))
    logits = 2 * torch.randn(3, 4, 10, n_classes, generator=generator)
    labels = torch.randint(n_classes, (3, 4, 10), generator=generator)
    flat, answers = logits.flatten(0, 2).clone().requires_grad_(), labels.flatten()
    losses, gradient = loss.with_gradient(logits, labels)
    mean, expected = loss.mean(flat, answers), float(REFERENCES[name](logits.flatten(0, 2), answers))
    assert losses.shape == labels.shape
    assert [losses.mean().item(), mean.item()] == pytest.approx([expected] * 2, rel=1e-5)
    torch.testing.assert_close(gradient.flatten(0, 2) / len(answers), torch.autograd.grad(mean, flat)[0])


@pytest.mark.parametrize("name", LOSSES)
def test_a_loss_is_computed_at_its_own_precision(name):
    loss = loss_of(Execution(loss=name, loss_precision="float64"))
    logits, labels = torch.ones(4, 3, dtype=torch.bfloat16), torch.zeros(4, dtype=torch.long)
    assert {each.dtype for each in (*loss.with_gradient(logits, labels), loss.mean(logits, labels))} == {torch.float64}


def test_squared_error_pulls_a_lone_logit_to_either_side_of_the_zero():
    loss = loss_of(Execution(loss="squared-error"), one_logit=True)
    losses, _ = loss.with_gradient(torch.tensor([[0, -1.0], [0, 1], [0, 0]]), torch.tensor([0, 1, 0]))
    assert losses.tolist() == [0, 0, 0.5]


@pytest.mark.parametrize("name", ["hinge", "squared-error"])
@pytest.mark.parametrize(("model", "task"), [("transformer", "fixed"), ("phase", "syntax")])
def test_the_tuned_and_the_plain_engine_both_follow_the_loss(name, model, task):
    kind, task = MODELS.load(model), tasks.create(task)
    run, batch = kind(kind.Options(d_model=8), task), task.batch(0, 0, 32)

    def found(**execution):
        engine = run.engine([task], len(batch), Execution(**execution))
        losses, gradients = engine.gradients(engine.flatten(run.initial_weights(0))[None], [batch])
        return losses, engine.unflatten(gradients[0])

    tuned = found(loss=name)
    torch.testing.assert_close(tuned, found(loss=name, tuned=False))
    assert not torch.allclose(tuned[0], found()[0], rtol=0.01)
