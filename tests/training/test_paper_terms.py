"""CLAP's and iCSN's terms, schedules and measures, against values worked out apart from them."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy import integrate, special, stats

from conceptlens_training.core.optimizer import Optimizer
from conceptlens_training.data.cache import Cache
from conceptlens_training.methods import read_config
from conceptlens_training.methods.clap import loss as clap_loss
from conceptlens_training.methods.clap.config import ClapConfig
from conceptlens_training.methods.clap.model import Clap, Gaussian
from conceptlens_training.methods.clap.model_stage import ModelStage
from conceptlens_training.methods.icsn import loss as icsn_loss
from conceptlens_training.methods.icsn.model import LATENT, Codebook, Icsn
from conceptlens_training.methods.icsn.pairs import Pairs
from conceptlens_training.methods.icsn.stage import PairStage
from disentanglement import dci, one_to_one
from helpers import ROOT
from probes import code_variance, probe_scores

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def array(tensor):
    return tensor.detach().double().numpy()


def papers(kind, name, **changes):
    return read_config(kind, ROOT / f"configs/paper/{name}.toml", changes)


def noise_images(targets, arrays):
    """A cache of training images, and the same images as (images, channels, rows, columns)."""
    count = len(targets)
    pixels = np.random.default_rng(0).integers(0, 256, (count, 64, 64, 3), np.uint8)
    splits, added = np.full(count, "train"), np.zeros(count, bool)
    cache = Cache(pixels, np.float32(targets), np.arange(count), splits, added, arrays)
    return cache, pixels.transpose(0, 3, 1, 2) / 255


def loss_of_a_step(stage, examples, progress):
    """The loss and the rate that a step hands to its optimiser. No weight changes."""
    handed = []
    stage.optimizers["model"] = SimpleNamespace(step=lambda *both: handed.extend(both))
    stage.step(np.arange(examples), progress)
    return handed[0].item(), handed[1]


def watch(module):
    """A list that gets the inputs and the output of each call."""
    calls = []
    module.register_forward_hook(lambda _, inputs, output: calls.append((inputs, output)))
    return calls


def bernoulli_nats(logits, values):
    return -(values * special.log_expit(logits) + (1 - values) * special.log_expit(-logits))


def mean_and_deviation(gaussian):
    return array(gaussian.mean), np.exp(array(gaussian.log_variance) / 2)


def normal_kl(mean, deviation, prior_mean, prior_deviation):
    squares = deviation**2 + (mean - prior_mean) ** 2
    return np.log(prior_deviation / deviation) + squares / (2 * prior_deviation**2) - 0.5


# CLAP


@pytest.mark.parametrize(("side", "scale"), [(64, 1), (128, 1 / 4)])
def test_claps_reconstruction_is_summed_over_a_64_px_image(side, scale):
    logits, images = torch.randn(2, 3, side, side), torch.rand(2, 3, side, side)
    drawn, true = special.expit(array(logits)), array(images)
    nats = {
        "bernoulli": bernoulli_nats(array(logits), true),
        "gaussian": stats.norm.logpdf(0, 0, 0.2) - stats.norm.logpdf(true, drawn, 0.2),
    }
    for likelihood, each in nats.items():
        config = ClapConfig(likelihood=likelihood, pixel_sigma=0.2)
        actual = clap_loss.reconstruction(logits, images, config).item()
        assert actual == pytest.approx(scale * each.sum() / 2, rel=1e-5)


def test_the_label_term_is_summed_over_the_known_labels_and_averaged_over_the_images():
    logits = torch.tensor([[0.8, 0.3, 0.5], [0.1, 0.6, 0.9]]).logit()
    labels = torch.tensor([[1, 0, torch.nan], [1, 1, 0]])
    expected = -math.log(0.8 * 0.7 * 0.1 * 0.6 * 0.1) / 2
    assert clap_loss.prediction(logits, labels, False).item() == pytest.approx(expected, rel=1e-5)


def test_smoothing_spreads_its_share_over_all_exclusive_classes():
    logits, labels = torch.tensor([[0.5, 0.3, 0.2]]).log(), torch.tensor([[0.0, 1, 0]])
    expected = -np.log([0.5, 0.3, 0.2]) @ [0.1, 0.8, 0.1]
    assert clap_loss.prediction(logits, labels, True, 0.3).item() == pytest.approx(expected)


def test_the_style_kl_is_to_a_standard_normal():
    posterior = Gaussian(torch.tensor([[1.0, 0], [0, 2]]), torch.tensor([[1.0, 4], [1, 1]]).log())
    expected = (0.5 + (1.5 - math.log(2)) + 0 + 2) / 2
    assert clap_loss.style_kl(posterior).item() == pytest.approx(expected)


def test_the_sampled_mixture_kl_averages_to_the_integral():
    def integrand(z):
        prior = 0.3 * stats.norm.pdf(z, -1, 0.5) + 0.7 * stats.norm.pdf(z, 2, 1)
        return special.rel_entr(stats.norm.pdf(z, 0.5, 0.6), prior)

    posterior = Gaussian(torch.full((100_000, 1), 0.5), torch.full((100_000, 1), 0.36).log())
    components = Gaussian(torch.tensor([[-1.0], [2]]), torch.tensor([[0.25], [1]]).log())
    shares = torch.tensor([0.3, 0.7])
    actual = clap_loss.mixture_kl(posterior, posterior.sample(), components, shares, torch.ones(1))
    assert actual.item() == pytest.approx(integrate.quad(integrand, -5, 6)[0], abs=0.015)


@pytest.mark.parametrize(("power", "expected"), [(1, 5 + 13), (0.5, 5**0.5 + 13**0.5)])
def test_a_sparsity_group_is_a_concepts_column_in_head_and_decoder(power, expected):
    model = Clap(ClapConfig(width=4, concepts=3, styles=2), 3, 64, labels=1)
    model.head.weight.data = torch.tensor([[3.0, -5, 7]])
    model.decoder.mix.weight.data.zero_()[0] = torch.tensor([4.0, 12, 7, 9, 9])
    actual = clap_loss.group_sparsity(model.group_norms(), power, torch.tensor([1.0, 1, 0]))
    assert actual.item() == pytest.approx(expected, rel=1e-5)


def test_dependence_is_the_squared_correlations_within_a_label():
    labels = (torch.arange(200) % 2).float()[:, None]
    core = torch.randn(200, 3) @ torch.randn(3, 3) + 3 * labels
    within = np.vstack([each - each.mean(0) for each in (array(core)[::2], array(core)[1::2])])
    expected = (np.corrcoef(within.T)[np.triu_indices(3, 1)] ** 2).sum()
    assert clap_loss.dependence(core, labels).item() == pytest.approx(expected, rel=1e-3)


def test_the_measurement_term_counts_known_values_alone():
    mean = torch.tensor([[1.0, 9], [3, 9], [5, 9]])
    posterior, values = Gaussian(mean, torch.zeros(3, 2)), torch.tensor([[0], [0], [torch.nan]])
    expected = (1 + 9 + 0.1 * (3 - 1) ** 2) / 2
    assert clap_loss.measurement(posterior, values).item() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("progress", "kl_share", "sparsity_share"),
    [(0, 0, 0), (0.05, 0.5, 0), (0.2, 1, 1 / 3), (0.9, 1, 1)],
)
def test_a_clap_step_minimises_both_bounds_and_the_penalty(progress, kl_share, sparsity_share):
    """Eq. 3, with the ramps, the halved batch and the spreads that docs/papers.md lists."""
    labels = np.array([[0, 1], [1, 1], [0, 1], [1, 0]])
    cache, images = noise_images(labels, {"measured": np.empty((4, 0), np.float32)})
    record = SimpleNamespace(
        task="multilabel",
        labels=("a", "b"),
        new_labels=False,
        lineage=SimpleNamespace(parent=None),
        preprocessing=SimpleNamespace(channels=3, size=64),
    )
    config = papers("clap", "mpi3d", clap={"sparsity": 30})  # enough to show beside the pixels
    stage = ModelStage(SimpleNamespace(config=config, record=record), cache, CPU)
    model = stage.model
    torch.nn.init.normal_(model.prior.log_variance.weight, std=0.5)
    parts = (model.core, model.labelled_core, model.style, model.head, model.decoder)
    watched = [watch(each) for each in parts]
    total, rate = loss_of_a_step(stage, 4, progress)
    (_, core), (_, labelled), (_, style), ((z,), logits), (_, pictures) = (c[0] for c in watched)

    def prior(y):
        mean, log_variance = (
            np.array(y) @ array(layer.weight).T + array(layer.bias)
            for layer in (model.prior.mean, model.prior.log_variance)
        )
        return mean, np.exp(log_variance / 2)

    z = array(z)
    mixture = sum(
        share * stats.norm.pdf(z, *prior(y)).prod(1)
        for y, share in (([0, 1], 0.5), ([1, 1], 0.25), ([1, 0], 0.25))
    )
    kl = (
        stats.norm.logpdf(z, *mean_and_deviation(core)).sum(1)
        - np.log(mixture)
        + normal_kl(*mean_and_deviation(labelled), *prior(labels)).sum(1)
        + 2 * normal_kl(*mean_and_deviation(style), 0, 1).sum(1)
    )
    columns = np.vstack([array(model.head.weight), array(model.decoder.mix.weight)[:, :10]])
    expected = (
        2 * bernoulli_nats(array(pictures), images).sum() / 4
        + 50 * bernoulli_nats(array(logits), labels).sum() / 4
        + kl_share * kl.mean()
        + 30 * sparsity_share * np.linalg.norm(columns, axis=0) @ z.std(0, ddof=1)
    )
    assert total == pytest.approx(expected, abs=0.05) and rate == 5e-4


@pytest.mark.parametrize(
    ("name", "weights"),
    [
        ("mpi3d", (50, 0.05)),
        ("shapes3d", (10, 0.0001)),
        ("smallnorb", (50, 0.01)),
        ("plantvillage", (200, 0.01)),
        ("chestxray", (200, 0.05)),
    ],
)
def test_claps_paper_configs_have_the_settings_of_its_appendix(name, weights):
    config = papers("clap", name)
    clap = config.clap
    assert (config.steps, config.batch_size, config.learning_rate) == (150_000, 132, 5e-4)
    assert (clap.concepts, clap.styles, clap.likelihood) == (10, 20, "bernoulli")
    assert (clap.label_weight, clap.sparsity) == weights


def test_dci_weights_each_latent_by_its_importance():
    """One latent holds two of the three factors, one holds the third, and one is constant."""
    factors = np.indices((2, 2, 2)).reshape(3, -1).T.repeat(2, 0)
    latents = np.column_stack([factors[:, :2] @ [2, 1], factors[:, 2], np.zeros(16)])
    disentanglement = 2 / 3 * (1 - math.log(2, 3)) + 1 / 3
    assert dci((latents, factors), (latents, factors)) == pytest.approx(
        {"DCI": disentanglement, "completeness": 1, "informativeness": 1}, abs=1e-6
    )


def test_one_to_one_gives_no_latent_to_two_factors():
    factors = np.indices((2, 2, 2)).reshape(3, -1).T
    latents = np.column_stack([factors[:, :2] @ [3, 4], -factors[:, 2]])
    assert one_to_one(latents, factors) == pytest.approx((0 + 4 / 5 + 1) / 3)


# iCSN


def slot_weights(codebook, latent, temperature):
    """The read-out with its group norm, then Eq. 1 and Eq. 2."""
    layer = codebook.read_out[0]
    linear = latent @ array(layer.weight).T + array(layer.bias)
    phi = np.maximum(linear, 0.01 * linear)
    phi = (phi - phi.mean(1, keepdims=True)) / np.sqrt(phi.var(1, keepdims=True) + 1e-5)
    phi = phi * codebook.scale.item() + codebook.shift.item()
    similarities = special.softmax(phi @ array(codebook.prototypes).T / phi.shape[1] ** 0.5, 1)
    return special.softmax(similarities / temperature, 1)


@pytest.mark.parametrize("temperature", [2, 0.1, 1e-6])
def test_slot_weights_are_a_softmax_of_a_softmax_of_scaled_dot_products(temperature):
    codebook, latent = Codebook(6, 128), torch.randn(5, LATENT)
    codebook.scale.data[:], codebook.shift.data[:] = 1.7, -0.3
    actual = codebook.sharpen(codebook.scores(codebook.encode(latent)).softmax(1), temperature)
    expected = slot_weights(codebook, array(latent), temperature)
    np.testing.assert_allclose(array(actual), expected, atol=1e-5)


@pytest.mark.parametrize(("progress", "temperature"), [(0, 2), (0.3, 0.1)])
def test_an_icsn_step_draws_each_image_from_its_swapped_code(progress, temperature):
    """Algorithm 2 and Eq. 3, which is here divided by the number of an image's values."""
    pairs = Pairs(np.array([[2, 0], [1, 3]]), np.float32([[1, 0, 0], [0, 1, 1]]))
    cache, images = noise_images(np.empty((4, 0)), pairs.arrays())
    config = papers("icsn", "ecr", icsn={"width": 4})
    run = SimpleNamespace(config=config, record=SimpleNamespace(concepts=("a", "b", "c")))
    model = Icsn(config.icsn, [6, 6, 6], 3, 64)
    encoded, decoded = watch(model.encoder), watch(model.decoder)
    embedded = [watch(each) for each in model.embeddings]
    total, _ = loss_of_a_step(PairStage(run, model, cache, 0, CPU), 2, progress)

    (((seen,), latent),), images = encoded, images[[2, 1, 0, 3]]
    np.testing.assert_allclose(array(seen), 2 * images - 1, atol=1e-4)
    for index, donors in enumerate(([2, 1, 0, 3], [0, 3, 2, 1], [0, 3, 2, 1])):
        (((code,), _),) = embedded[index]
        own = slot_weights(model.codebook(index), array(latent), temperature)
        np.testing.assert_allclose(array(code), own[donors], atol=1e-5)
    pictures = array(decoded[0][1]) / 4 + 0.5
    assert total == pytest.approx(((images - pictures) ** 2).sum() / 4 / images[0].size, rel=1e-5)


def test_a_swapped_codes_gradient_goes_to_the_image_that_gave_it():
    code = torch.zeros(4, 1, requires_grad=True)
    icsn_loss.swap(code, torch.tensor([1, 0])).backward(torch.tensor([[1.0], [2], [3], [4]]))
    assert code.grad[:, 0].tolist() == [3, 2, 1, 4]


def test_the_papers_temperature_falls_every_thousand_of_8000_epochs():
    temperature = papers("icsn", "ecr").icsn.temperature
    for stage, expected in enumerate([2, 0.5, 0.1, 0.01, 0.001, 0.0001, 0.00001]):
        assert [temperature((1000 * stage + epoch) / 8000) for epoch in (0, 999)] == [expected] * 2


def test_apart_is_the_log_chance_of_different_slots():
    first, second = [[0.9, 0.1], [0.5, 0.5], [1, 0]], [[0.2, 0.8], [0.5, 0.5], [1, 0]]
    actual = icsn_loss.apart(torch.tensor(first + second), torch.tensor([0, 1, torch.nan]))
    assert actual.item() == pytest.approx(-math.log(0.9 * 0.8 + 0.1 * 0.2))


def test_likeness_is_a_logistic_loss_on_the_cosine():
    encodings = torch.tensor([[1.0, 0], [2, 0], [1, 0], [3, 4], [0, 5], [1, 0]])
    actual = icsn_loss.likeness(encodings, torch.tensor([1, 0, torch.nan]))
    assert actual.item() == pytest.approx(-np.log(special.expit([1, 5])).mean(), rel=1e-5)


def test_belonging_is_the_log_weight_on_the_wanted_slots():
    wanted = torch.tensor([[1.0, 1, 0], [0, 0, 1], [0, 0, 0]])
    actual = icsn_loss.belonging(torch.tensor([[0.5, 0.3, 0.2]] * 3), wanted)
    assert actual.item() == pytest.approx(-math.log(0.8 * 0.2) / 2, rel=1e-5)


def test_code_variance_is_summed_over_a_code_and_averaged_over_the_true_values():
    codes = [np.eye(2)[[0, 1, 1, 1]], np.array([[0], [2], [4], [6]])]
    truths = [np.array(["a", "a", "b", "b"]), np.array(["c"] * 4)]
    assert code_variance(codes, truths) == pytest.approx((1 + 0 + 20 / 3) / 3)


@pytest.mark.parametrize(("shape_slots", "expected"), [([0, 1, 2, 3], 100), ([0, 1, 2, 1], 75)])
def test_the_probes_read_the_joint_class(shape_slots, expected):
    colour, shape, size = values = np.indices((4, 4, 2)).reshape(3, -1).repeat(4, 1)
    columns = dict(zip(("colour", "shape", "size"), values.astype(str), strict=True))
    dataset = SimpleNamespace(columns=columns, column=columns.get)
    codes = np.hstack([np.eye(6)[each] for each in (colour, np.take(shape_slots, shape), size)])
    scores = probe_scores((codes, dataset), (codes, dataset))
    assert scores == {"tree probe %": expected, "logistic probe %": expected}


# Both


def test_the_linear_schedule_warms_up_holds_and_falls_to_zero():
    rate = read_config("clap", None, {"schedule": "linear"}).rate
    assert [rate(each) for each in (0, 0.015, 0.03, 0.2, 0.6, 1)] == pytest.approx(
        [0.01, 0.51, 1, 1, 0.5, 0]
    )


def test_without_muon_a_convolution_takes_adams_steps():
    """The second moment decays by 0.99 a step, where Kingma and Ba suggest 0.999."""
    weight = torch.nn.Parameter(torch.zeros(16, 16, 1, 1))
    optimizer = Optimizer([weight], muon=False, weight_decay=0, momentum=0.9)
    expected = first = second = 0
    for step, gradient in enumerate([3, -1, 0.5], 1):
        optimizer.step(gradient * weight.sum(), 0.1)
        first, second = 0.9 * first + 0.1 * gradient, 0.99 * second + 0.01 * gradient**2
        expected -= 0.1 * first / (1 - 0.9**step) / math.sqrt(second / (1 - 0.99**step))
    np.testing.assert_allclose(array(weight), expected, rtol=1e-5)
