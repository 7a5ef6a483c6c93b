from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

import spcam
from spcam import orders, walsh
from spcam.evaluation.protocol import detect, mean_readings
from spcam.reconstruction import eight_bit
from spcam.reconstruction.layout import build_layout
from spcam.reconstruction.linear import Detector
from spcam.reconstruction.methods import build_method
from spcam.reconstruction.model import shipped_model
from spcam.reconstruction.paper import FoldedConvolution

NOISE = spcam.Noise(1.54, 1070, 53)


def readings(dense, image, order, alpha, seed=0):
    rows = dense.patterns[order]
    halves = np.stack([(rows > 0) @ image.ravel(), (rows < 0) @ image.ravel()], 1).ravel()
    return detect(alpha * halves, np.random.default_rng(seed), NOISE).astype(float)


def normalised(dense, counts, order):
    """Eq. 2, 11 and 12."""
    photons = (counts - 1070) / 1.54
    differences = photons[::2] - photons[1::2]
    alpha = (dense.patterns[order].T @ differences / 1024).max()
    variances = photons[::2] + photons[1::2] + 2 * (53 / 1.54) ** 2
    return differences / alpha, variances / alpha**2, alpha


def test_patterns_match_the_dense_basis(dense, scene):
    indices = np.array([0, 1, 32, 77, 1023])
    halves = walsh.split_patterns(indices, 32).reshape(-1, 2, 1024).astype(int)
    assert np.array_equal(halves[:, 0] - halves[:, 1], dense.patterns[indices])
    assert np.allclose(walsh.transform(scene(32)).ravel(), dense.patterns @ scene(32).ravel())
    assert np.allclose(
        mean_readings(scene(32)[None], indices)[0], halves.reshape(-1, 1024) @ scene(32).ravel()
    )


def test_the_variance_order_follows_the_prior(dense):
    variances = np.diag(dense.patterns @ dense.covariance @ dense.patterns)[
        orders.named_order("variance", 32)
    ]
    assert np.all(variances[1:] <= variances[:-1] * (1 + 1e-5))


@given(st.sampled_from(orders.NAMES), st.integers(1, 1024), st.floats(0.5, 5), st.integers(0, 99))
@example("zigzag", 1024, 0.5, 0)
@example("zigzag", 1023, 0.5, 0)
def test_direct_and_tikhonov_match_dense_solutions(dense, scene, name, patterns, decades, seed):
    order = np.random.default_rng(seed).permutation(orders.named_order(name, 32)[:patterns])
    counts = readings(dense, scene(32, seed), order, 10**decades, seed)
    measured, variances, alpha = normalised(dense, counts, order)
    rows = dense.patterns[order]

    direct = spcam.Reconstructor(order, 32, "direct", noise=NOISE).solve(counts)
    assert np.allclose(direct.image.ravel() / alpha, np.linalg.pinv(rows) @ measured, atol=1e-4)
    assert direct.alpha == pytest.approx(alpha, rel=1e-4)

    covariance = dense.covariance + 1e3  # a flat prior on the total light
    gain = np.linalg.solve(rows @ covariance @ rows.T + variances.mean() * np.eye(patterns), measured)
    expected = covariance @ rows.T @ gain
    tikhonov = spcam.Reconstructor(order, 32, "tikhonov", noise=NOISE).solve(counts)
    assert np.allclose(tikhonov.image.ravel() / alpha, expected, atol=1e-3)
    misfit = np.sqrt(np.mean((measured - rows @ expected) ** 2) / variances.mean())
    assert tikhonov.misfit == pytest.approx(misfit, abs=0.02)


def test_the_papers_first_layers_are_eq_7_and_6b(dense, scene):
    order = orders.named_order("variance", 32)[:200].copy()
    counts = readings(dense, scene(32), order, 20)
    measured, variances, alpha = normalised(dense, counts, order)
    rows, mean = dense.patterns[order], np.full(1024, dense.mean)
    block = rows @ dense.covariance @ rows.T
    denoised = np.diag(block) / (np.diag(block) + variances) * (measured - rows @ mean)
    expected = mean + dense.covariance @ rows.T @ np.linalg.solve(block, denoised)

    method = build_method("paper", shipped_model("paper"), 32)
    assert [layer.weight.shape for layer in method.network[::2]] == [
        (64, 1, 9, 9),
        (32, 64, 1, 1),
        (1, 32, 5, 5),
    ]
    method.network = torch.nn.Identity()
    layout = build_layout(order, shipped_model().priors[32])
    image = method(torch.tensor(counts[None], dtype=torch.float32), Detector.of(NOISE), layout).image
    assert np.allclose(image.numpy().ravel() / alpha, expected, atol=1e-3)


def test_the_folded_convolution_is_a_convolution():
    layer, features = FoldedConvolution(3, 1, 5, padding=2), torch.rand(2, 3, 16, 16)
    assert torch.allclose(layer(features), torch.nn.Conv2d.forward(layer, features), atol=1e-5)


def test_bytes_in_onnxruntime_are_the_bytes_of_plain_torch(scene):
    solver = spcam.Reconstructor(noise=NOISE, device="cpu")
    method = build_method("net", shipped_model(), 64)
    light = mean_readings(np.stack([scene(seed=seed) for seed in range(6)]), solver.order)
    counts = detect(50 * light, np.random.default_rng(0), NOISE)
    layout = build_layout(solver.order, shipped_model().priors[64])
    plain = method(torch.tensor(counts), Detector.of(NOISE), layout).image.numpy()
    assert np.median(np.abs(solver(counts) - plain)) < 1e-3
    assert np.abs(solver(counts) - plain).max() < 0.3


def test_a_byte_convolution_is_a_rounded_convolution():
    torch.manual_seed(0)
    layer, steps = (
        eight_bit.ByteConvolution(4, 6, 3, (128, 0)),
        torch.randint(-128, 128, (1, 4, 8, 8)).float(),
    )
    exact = torch.nn.functional.conv2d(steps, layer.weight, layer.bias * eight_bit.STEPS, padding=1)
    rounded = layer.eval()(steps)
    assert torch.equal(rounded, rounded.round())
    assert torch.allclose(rounded, exact.clamp(0, 255), atol=2)


def test_pair_sums_sharpen_the_total_light_unless_they_stand_apart(scene):
    solver = spcam.Reconstructor(noise=spcam.Noise())
    counts = detect(2 * mean_readings(np.tile(scene(), (60, 1, 1)), solver.order), np.random.default_rng(0))
    differences = counts[:, 0] - counts[:, 1]
    assert np.std(solver(counts).sum((1, 2)) - 2 * scene().sum()) < 0.3 * differences.std()
    assert np.allclose(solver.with_noise(None)(counts).sum((1, 2)), differences, rtol=1e-4)
    counts[:, 2:] *= 0.8
    assert np.allclose(solver(counts).sum((1, 2)), differences, rtol=1e-4)


def test_a_model_of_format_version_1_gives_the_image_that_it_gave():
    """The model is from release 0.1.0, and the image from release 0.2.0."""
    stored = Path(__file__).with_name("model-v1.safetensors")
    with np.load(stored.with_suffix(".npz")) as then:
        image = spcam.Reconstructor(200, 32, model=stored, noise=spcam.Noise())(then["counts"])
        assert np.allclose(image, then["image"], atol=0.01)


@pytest.mark.parametrize("method", ["net", "tikhonov"])
def test_misfit_is_the_distance_from_the_readings(dense, scene, method):
    solver = spcam.Reconstructor(300, 32, method, noise=NOISE)
    counts = readings(dense, scene(32), solver.order, 100)
    measured, variances, alpha = normalised(dense, counts, solver.order)
    solution = solver.solve(counts)
    residuals = measured - dense.patterns[solver.order] @ solution.image.ravel() / alpha
    assert solution.misfit == pytest.approx(np.sqrt(np.mean(residuals**2) / variances.mean()), rel=0.01)
    assert 0.1 < solution.misfit < 1.2


@pytest.mark.parametrize("patterns", [300, 1024])
def test_region_spectra_sum_the_tikhonov_image_and_its_residuals(dense, scene, patterns):
    solver = spcam.Reconstructor(patterns, 32, "tikhonov", noise=NOISE)
    counts = readings(dense, scene(32), solver.order, 100)
    regions = np.random.default_rng(0).random((3, 32, 32)) ** 8
    image, measured = solver(counts).ravel(), dense.patterns[solver.order]
    residuals = (counts[::2] - counts[1::2]) / NOISE.gain - measured @ image
    expected = regions.reshape(3, -1) @ (image + measured.T @ residuals / 32**2)
    assert np.allclose(solver.spectra(counts[:, None], regions)[:, 0], expected, rtol=1e-3)
