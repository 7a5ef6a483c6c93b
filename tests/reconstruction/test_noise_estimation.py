import numpy as np
import pytest
import torch
from scipy import ndimage

import spcam
from spcam import orders
from spcam.evaluation.protocol import IDEAL, detect, mean_readings, psnr_db
from spcam.reconstruction.layout import build_layout
from spcam.reconstruction.linear import Detector, Direct
from spcam.reconstruction.model import shipped_model
from spcam.reconstruction.noise_layout import load_noise_weights
from spcam.tracking.light import Light
from spcam.training import noise_estimator, scenes


def get_order(name, pair_count, size=64):
    return (np.arange(size * size) if name == "natural" else orders.named_order(name, size))[:pair_count]


def disturb_sums(counts, rng):
    """Adds flicker, drift, an offset and a pattern-dependent term to both halves of each pair."""
    shape = len(counts), counts.shape[1] // 2
    flicker = 0.02 * np.sin(0.9 * np.arange(shape[1])) + 0.01 * rng.normal(size=shape)
    errors = flicker + np.linspace(0, 0.2, shape[1]) + rng.uniform(0, 0.1, shape[1])
    return counts + errors.repeat(2, 1) * counts.mean(1, keepdims=True) + 1000


def estimate_variances(counts, order, size=64):
    """Of a pair's difference, in counts squared."""
    prior = shipped_model().priors[size]
    readings = torch.tensor(counts, dtype=torch.float32)
    measured = Direct(prior).measure(readings, Detector.of(None), build_layout(order, prior, False))
    return (measured.variance.double() * (measured.unit.double() * size) ** 2).numpy().ravel()


def compute_loss_db(images, order, alpha):
    """Of `net` with disturbed sums and no noise model, against undisturbed sums and the true model."""
    rng, solver = np.random.default_rng(0), spcam.Reconstructor(order, noise=IDEAL)
    counts = detect(alpha * mean_readings(images, order), rng)
    estimated = solver.with_noise(None)(disturb_sums(counts, rng))
    return np.mean(psnr_db(solver(counts) / alpha, images) - psnr_db(estimated / alpha, images))


@pytest.mark.parametrize("alpha", [10, 50, 2500])
@pytest.mark.parametrize(
    ("name", "pair_count"), [("variance", 512), ("variance", 4096), ("natural", 1024), ("random", 1024)]
)
def test_disturbed_sums_cost_under_half_a_decibel(scene, name, pair_count, alpha):
    images = np.stack([scene(seed=seed) for seed in range(8)])
    assert compute_loss_db(images, get_order(name, pair_count), alpha) < 0.5


@pytest.mark.parametrize("kind", ["bars", "text", "star", "spot"])
@pytest.mark.parametrize("pair_count", [512, 4096])
def test_fine_detail_in_bright_light_is_not_smoothed(kind, pair_count):
    images = scenes.draw(kind, 64, 64, np.random.default_rng(0))
    assert compute_loss_db(images, get_order("variance", pair_count), 1e4) < 0.5


def test_a_dark_background_is_denoised_despite_impulses_and_a_shuffled_order(scene):
    rng = np.random.default_rng(0)
    order, image = rng.permutation(4096), ndimage.gaussian_filter(scene() * (np.arange(64) < 40), 1)
    deviations = np.where(rng.random((1, 8192)) < 0.03, 12, 1)
    counts = disturb_sums(mean_readings(image[None], order) + deviations * rng.normal(size=8192), rng)[0]
    direct, net = (spcam.Reconstructor(order, method=name)(counts) for name in ("direct", "net"))
    assert net[:, 48:].std() < direct[:, 48:].std() / 3


@pytest.mark.parametrize("size", [32, 64, 128])
@pytest.mark.parametrize("alpha", [1, 100, 1e4])
@pytest.mark.parametrize("name", ["variance", "zigzag", "natural", "random"])
def test_undisturbed_sums_give_the_true_variance(scene, size, alpha, name):
    images, order = np.stack([scene(size, seed) for seed in range(8)]), get_order(name, 600, size)
    counts = detect(alpha * mean_readings(images, order), np.random.default_rng(0))
    ratios = estimate_variances(counts, order, size) / (alpha * images.sum((1, 2)))
    assert ratios.mean() == pytest.approx(1, abs=0.25)


@pytest.mark.parametrize("pair_count", [256, 4096])
def test_a_band_without_light_gives_its_dark_noise_despite_a_fluctuating_baseline(pair_count):
    rng = np.random.default_rng(0)
    counts = rng.normal(1000, 5, (16, 2 * pair_count)) + rng.normal(0, 50, (16, pair_count)).repeat(2, 1)
    assert estimate_variances(counts, get_order("variance", pair_count)).mean() == pytest.approx(50, rel=0.25)


def test_the_estimate_follows_the_unit_and_ignores_an_offset_and_other_rows(scene):
    rng, order = np.random.default_rng(0), get_order("variance", 512)
    counts = disturb_sums(detect(50 * mean_readings(scene()[None], order), rng), rng)
    variances = estimate_variances(np.r_[1e-9 * counts, -1e9 * counts, counts + 1e6, 0 * counts], order)
    assert np.allclose(variances[:3] / [1e-18, 1e18, 1], estimate_variances(counts, order), rtol=1e-3)


@pytest.mark.parametrize(
    "order", [[0], [5], [0, 1], [64, 0], range(3), range(9), range(70), range(4090, 4096)]
)
def test_few_patterns_give_a_finite_variance_below_that_of_the_readings(order):
    counts = np.random.default_rng(0).normal(1000, 5, (8, 2 * len(order)))
    variances = estimate_variances(counts, np.array(order))
    assert np.all((variances > 0) & (variances < 1000))


def test_training_gives_weights_of_the_shipped_shapes_that_reduce_the_error(scene):
    images = torch.tensor(np.stack([scene(seed=seed) for seed in range(4)]), dtype=torch.float32)
    examples = noise_estimator.simulate_examples(images, np.random.default_rng(3))
    untrained, trained = (noise_estimator.fit_weights(examples, step_count, 32) for step_count in (2, 150))
    assert {name: values.shape for name, values in trained.items()} == {
        name: values.shape for name, values in load_noise_weights().items()
    }
    rows, variants = torch.arange(len(examples.powers)), torch.tensor(0)
    before, after = (noise_estimator.compute_loss(w, examples, rows, variants) for w in (untrained, trained))
    assert after < 0.7 * before


@pytest.mark.parametrize("alpha", [2, 50, 2500])
def test_the_tracker_finds_the_noise_despite_disturbed_sums(scene, alpha):
    rng, image, light = np.random.default_rng(0), scene(), Light()
    for tick in range(32):
        ranks = np.arange(32) + tick % 16 * 32
        counts = detect(alpha * mean_readings(image[None], get_order("variance", 512)[ranks]), rng)
        light, _ = light.after(ranks, disturb_sums(counts, rng).reshape(-1, 2), None)
    assert light.noise_variance == pytest.approx(alpha * image.sum(), rel=0.3)
