from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import spcam
from spcam import orders
from spcam.evaluation.protocol import detect, mean_readings, psnr_db
from spcam.evaluation.quality import METHODS
from spcam.training import scenes

IDEAL = spcam.Noise()


@pytest.fixture(scope="module")
def net():
    return spcam.Reconstructor(noise=IDEAL)


def measure(solver, images, alpha, noise=IDEAL):
    light = alpha * mean_readings(np.reshape(images, (-1, solver.size, solver.size)), solver.order)
    return detect(light, np.random.default_rng(0), noise).reshape(*np.shape(images)[:-2], -1)


def score(solver, images, alpha):
    return psnr_db(solver(measure(solver, images, alpha)) / alpha, images).mean()


@pytest.mark.parametrize("alpha", [2, 50, 2500])
def test_the_networks_beat_the_linear_methods(scene, alpha):
    images = np.stack([scene(seed=seed) for seed in range(8)])
    db = {method: score(spcam.Reconstructor(method=method, noise=IDEAL), images, alpha) for method in METHODS}
    assert db["net"] > db["tikhonov"] + 0.1 > db["direct"] + 0.8
    assert db["paper"] > db["direct"] + 0.8


@pytest.mark.parametrize(
    ("size", "order", "patterns"),
    [(32, "variance", 1024), (64, "variance", 512), (64, "random", 1000), (128, "zigzag", 1500)],
)
def test_net_does_not_fail_on_scenes_unlike_photographs(size, order, patterns):
    indices = orders.named_order(order, size)[:patterns]
    net, *linear = (spcam.Reconstructor(indices, size, m, noise=IDEAL) for m in ("net", "tikhonov", "direct"))
    for kind in scenes.SCENES:
        images = scenes.draw(kind, 12, size, np.random.default_rng(7))
        for alpha in (3, 2500):
            assert score(net, images, alpha) > max(score(s, images, alpha) for s in linear) - 0.1, (
                kind,
                alpha,
            )


@given(st.floats(2, 6), st.sampled_from([None, IDEAL, spcam.Noise(1.54, 1070, 53)]))
def test_total_light_and_alpha_are_physical(net, scene, decades, noise):
    alpha = 10**decades
    solution = net.with_noise(noise).solve(measure(net, scene(), alpha, noise or IDEAL))
    assert solution.image.sum() == pytest.approx(alpha * scene().sum(), rel=0.01)
    assert solution.alpha == pytest.approx(alpha, rel=0.25)


@given(st.integers(-20, 20), st.floats(-1, 1))
def test_without_a_noise_model_the_image_follows_the_unit_and_ignores_an_offset(net, scene, decades, offset):
    counts, solver = measure(net, scene(), 50).astype(float), net.with_noise(None)
    image = solver((counts + 1e4 * offset) * 10.0**decades) / 10.0**decades
    errors = image - solver(counts)  # an 8-bit activation that rounds the other way moves a few pixels
    assert np.abs(errors).max() < 0.5
    assert np.abs(errors).mean() < 0.05


@pytest.mark.parametrize("alpha", [2, 50])
def test_estimated_noise_is_as_good_as_known_noise(net, scene, alpha):
    images = np.stack([scene(seed=seed) for seed in range(8)])
    assert score(net.with_noise(None), images, alpha) > score(net, images, alpha) - 0.05


def test_drift_and_dropouts_are_not_taken_for_noise(net, scene):
    counts = measure(net, scene(), 2500) * np.repeat(np.linspace(1, 0.95, 512), 2)
    clean = psnr_db(net.with_noise(None)(counts) / 2500, scene())
    counts[900:904] *= 0.2
    assert psnr_db(net.with_noise(None)(counts) / 2500, scene()) > clean - 0.3
    assert clean > score(net, scene(), 2500) - 0.3


def test_sums_that_depend_on_the_pattern_are_not_taken_for_noise(net, scene):
    counts = measure(net, scene(), 2500)
    counts += np.repeat(np.random.default_rng(0).uniform(0, 0.1, 512), 2) * counts[0]
    assert psnr_db(net.with_noise(None)(counts) / 2500, scene()) > score(net, scene(), 2500) - 0.5


@pytest.mark.parametrize("method", METHODS)
def test_no_light_is_black(method):
    solver = spcam.Reconstructor(method=method)
    for noise, level in ((None, 0), (None, 700), (IDEAL, 0), (spcam.Noise(1.5, 700, 50), 700)):
        solution = solver.with_noise(noise).solve(np.full(1024, level))
        assert np.abs(solution.image).max() < 1e-3
        assert np.isfinite([solution.alpha, solution.misfit]).all()
        assert np.abs(solver.with_noise(noise).cube(np.full((1024, 3), level))).max() < 1e-3


@pytest.mark.parametrize("method", ["net", "tikhonov"])
def test_readings_that_fall_with_the_light_give_the_negative_image(net, scene, method):
    solver, counts = spcam.Reconstructor(method=method), measure(net, scene(), 50)
    assert np.allclose(solver(-counts), -solver(counts))
    assert np.allclose(
        solver.cube(np.c_[counts, -counts]), solver.cube(np.c_[counts, counts]) * [1, -1], atol=0.01
    )


def test_dark_noise_is_not_turned_into_a_scene(net):
    noise = spcam.Noise(1.54, 1070, 53)
    counts = measure(net, np.zeros((20, 64, 64)), 1, noise)
    direct = spcam.Reconstructor(method="direct", noise=noise)(counts)
    assert net.with_noise(noise)(counts).std((1, 2)).mean() < direct.std() / 10


@pytest.mark.parametrize("patterns", [1, 2, 3, [5], [64, 0], np.arange(1, 300)])
def test_any_set_of_patterns_gives_the_total_light(scene, patterns):
    for noise in (None, IDEAL):
        solver = spcam.Reconstructor(patterns, noise=noise)
        counts = measure(solver, scene(), 1000)
        assert solver(counts).mean() == pytest.approx(1000 * scene().mean(), rel=0.01)
        assert solver.cube(np.c_[counts, counts]).mean() == pytest.approx(1000 * scene().mean(), rel=0.01)


def test_batches_types_and_threads_give_the_same_images(net, scene):
    counts = measure(net, np.stack([scene(seed=seed) for seed in range(6)]).reshape(2, 3, 64, 64), 10)
    batch = net.solve(counts)
    assert (batch.image.shape, batch.alpha.shape, batch.misfit.shape) == ((2, 3, 64, 64), (2, 3), (2, 3))
    assert net(counts[:0]).shape == (0, 3, 64, 64)
    assert np.array_equal(net(counts[1, 2].astype(np.uint16)), batch.image[1, 2])
    assert np.array_equal(net(counts[1, 2].tolist()), batch.image[1, 2])
    with ThreadPoolExecutor(4) as pool:
        images = list(pool.map(net, [*counts[0]] * 30))
    assert np.array_equal(images, [*batch.image[0]] * 30)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"patterns": 0}, "from 1 to 4096"),
        ({"patterns": 4097}, "from 1 to 4096"),
        ({"patterns": 512.0}, "whole number"),
        ({"patterns": [0, 1, 1]}, "1 is repeated"),
        ({"patterns": [0, 4096]}, "4096 is out of range"),
        ({"patterns": [0, -1]}, "-1 is out of range"),
        ({"patterns": [0, 1.5]}, "whole numbers"),
        ({"patterns": [0, [1, 2]]}, "rectangular"),
        ({"size": 48}, "32, 64 or 128"),
        ({"method": "magic"}, "no method named"),
        ({"model": "absent.safetensors"}, "absent"),
        ({"noise": 3}, "Noise or None"),
        ({"device": "tpu"}, "device must be"),
        ({"device": "cuda:99"}, "no GPU"),
        ({"threads": 0}, "threads"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(spcam.InputError, match=message):
        spcam.Reconstructor(**arguments)


def test_bad_readings_are_named(net):
    for counts, message in (
        (np.ones(512), r"\(\.\.\., 1024\)"),
        (3.0, "shape"),
        (np.ones(1024, complex), "real numbers"),
        *((np.r_[np.ones(7), bad, np.ones(1016)], r"at \(7,\)") for bad in (np.nan, np.inf, -np.inf, 1e200)),
    ):
        with pytest.raises(spcam.InputError, match=message):
            net(counts)
    with pytest.raises(spcam.InputError, match="wavelengths"):
        net.cube(np.ones((5, 1024)))
    with pytest.raises(spcam.InputError, match="describes 3 wavelengths"):
        net.with_noise(spcam.Noise([1, 2, 3])).cube(np.ones((1024, 4)))


def test_slopes_stay_smooth_where_only_their_finest_steps_are_missed():
    indices = orders.named_order("square", 128)[:2730]
    net, linear = (spcam.Reconstructor(indices, 128, m, noise=IDEAL) for m in ("net", "tikhonov"))
    slopes = scenes.draw("slope", 8, 128, np.random.default_rng(3))
    assert score(net, slopes, 1e6) > score(linear, slopes, 1e6) - 0.1


@pytest.mark.parametrize("size", [32, 64])
def test_slopes_under_random_patterns_stay_slopes_and_edges_stay_edges(size):
    indices = orders.named_order("random", size)[: size * size // 6]
    net, linear = (spcam.Reconstructor(indices, size, m, noise=IDEAL) for m in ("net", "tikhonov"))
    ramp = np.tile(np.linspace(0, 1, size), (size, 1))
    for slope in (ramp, ramp.T, 1 - ramp / 2, (2 * ramp + ramp.T) / 3):
        assert score(net, slope, 1e6) > score(linear, slope, 1e6) + 3
    assert score(net, ramp.round(), 1e6) > score(linear, ramp.round(), 1e6) + 3
    assert not net(np.zeros(2 * len(indices))).round(9).any()
