import pytest
import torch
from torch import distributions as D

from conceptlens_training.methods.clap import loss
from conceptlens_training.methods.clap.editor import Editor
from conceptlens_training.methods.clap.model import Gaussian


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def normal(gaussian):
    return D.Normal(gaussian.mean, (gaussian.log_variance / 2).exp())


def test_the_gaussian_kl_is_torchs():
    q, p = (Gaussian(torch.randn(5, 3), torch.randn(5, 3)) for _ in range(2))
    torch.testing.assert_close(
        loss.gaussian_kl(q, p), D.kl_divergence(normal(q), normal(p)).mean(0)
    )


def test_the_mixture_kl_uses_the_mixtures_density_over_live_concepts():
    q, components = (Gaussian(torch.randn(n, 3), torch.randn(n, 3)) for n in (50, 4))
    z, shares = q.sample(), torch.tensor([0.1, 0.2, 0.3, 0.4])
    live_q, live_components = (normal(Gaussian(*(t[:, :2] for t in g))) for g in (q, components))
    mixture = D.MixtureSameFamily(D.Categorical(shares), D.Independent(live_components, 1))
    expected = (live_q.log_prob(z[:, :2]).sum(1) - mixture.log_prob(z[:, :2])).mean()
    actual = loss.mixture_kl(q, z, components, shares, torch.tensor([1.0, 1, 0]))
    torch.testing.assert_close(actual, expected)


def test_an_unknown_label_gives_no_gradient():
    logits = torch.randn(1, 3, requires_grad=True)
    loss.prediction(logits, torch.tensor([[1, torch.nan, 0]]), exclusive=False).backward()
    assert logits.grad.sign().tolist() == [[-1, 0, 1]]


def test_dependence_ignores_what_the_labels_explain():
    labels, noise = torch.randint(2, (2000, 1)).float(), torch.randn(2000, 2)
    assert loss.dependence(noise + 5 * labels, labels) < 0.01
    assert loss.dependence(noise[:, [0, 0]] + 5 * labels, labels) > 0.99


@pytest.mark.parametrize("size", [64, 128])
def test_the_editor_changes_nothing_unless_asked(size):
    editor, images, code = Editor(3, 1, size, 8), torch.rand(2, 1, size, size), torch.randn(2, 3)
    for weight in editor.parameters():
        torch.nn.init.normal_(weight, std=0.1)
    assert editor(images, code, code).abs().max() == 0 < editor(images, code, code + 1).abs().max()
