import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import spcam
from spcam.evaluation import video
from spcam.evaluation.protocol import IDEAL, detect, mean_readings, psnr_db
from spcam.reconstruction.model import shipped_model
from spcam.tracking.space import space_of
from spcam.training import footage


def show(tracker, image, alpha, updates, count=32, noise=IDEAL, seed=0):
    rng = np.random.default_rng(seed)
    for _ in range(updates):
        indices = tracker.schedule(count)
        result = tracker.update(indices, detect(alpha * mean_readings(image[None], indices)[0], rng, noise))
    return result


def frame_score(image, alpha):
    solver = spcam.Reconstructor(size=len(image), noise=IDEAL)
    counts = detect(alpha * mean_readings(image[None], solver.order)[0], np.random.default_rng(0))
    return psnr_db(solver(counts) / alpha, image)


@given(st.integers(0, 99))
def test_the_spatial_solver_matches_a_dense_solution(dense, scene, seed):
    rng, space = np.random.default_rng(seed), space_of(shipped_model().priors[32])
    rows = dense.patterns[1:] / 32
    covariance = rows @ dense.covariance @ rows.T
    variances = np.float32(10 ** rng.uniform(-2, 3, 1024))
    values = np.float32(space.coefficients(scene(32, seed)) + rng.normal(0, variances**0.5))
    expected = covariance @ np.linalg.solve(covariance + np.diag(variances[1:]), values[1:])
    assert np.allclose(space.solve(values, variances, 40)[0][1:], expected, atol=2e-3)


@pytest.mark.parametrize("kind", ["pan", "objects", "cuts", "lighting"])
def test_it_beats_frames_on_moving_scenes(scene, kind):
    clip = footage.made_up_clips(np.stack([scene(96, seed) for seed in range(6)]), 64, 48)[kind]
    assert video.gains_db(clip, 128, 50)[video.SETTLING_TICKS :, 0].mean() > 2.5


def draw_walking_figures(background, frame_count):
    """Two dark figures of 8 x 3 pixels, which cross `background` by one pixel in each frame."""
    clip = np.repeat(0.5 + 0.4 * background[None], frame_count, 0)
    for index, frame in enumerate(clip):
        frame[14:22, 10 + index : 13 + index] = frame[39:47, 50 - index : 53 - index] = 0.05
    return clip


@pytest.mark.parametrize("alpha", [15, 50])
def test_small_moving_objects_are_not_averaged_away(scene, alpha):
    gains = video.gains_db(draw_walking_figures(scene(), 18), 512, alpha)[video.SETTLING_TICKS :]
    whole_gain, moving_gain = gains.mean(0)
    assert whole_gain > 1 and moving_gain > -0.7, (whole_gain, moving_gain)


def test_the_moving_region_score_ignores_still_pixels():
    earlier, now = np.zeros((2, 16, 16))
    now[4:6, 4:6] = 1
    image = now + 0.5
    image[3:7, 3:7] -= 0.4
    assert video.score_moving_regions(image, now, earlier) == pytest.approx(20)
    assert np.isnan(video.score_moving_regions(image, now, now))


@pytest.mark.parametrize("size", [32, 64, 128])
def test_a_still_scene_keeps_improving(scene, size):
    image, tracker = scene(size), spcam.Tracker(size, IDEAL)
    scores = [psnr_db(show(tracker, image, 50, n, seed=n) / 50, image) for n in (32, 96, 256)]
    assert frame_score(image, 50) < scores[0] < scores[1] - 0.5 < scores[2] - 1


@pytest.mark.parametrize("alpha", [10, 2500])
def test_a_cut_leaves_no_ghost(scene, alpha):
    tracker, old, new = spcam.Tracker(noise=IDEAL), scene(seed=1), scene(seed=2)
    show(tracker, old * new.mean() / old.mean(), alpha, 150)
    image = show(tracker, new, alpha, 16) / alpha
    assert psnr_db(image, new) > frame_score(new, alpha) - 0.6
    assert np.corrcoef((image - new).ravel(), old.ravel())[0, 1] < 0.1


def test_what_starts_to_move_after_a_long_stillness_is_followed(scene):
    tracker, before = spcam.Tracker(noise=IDEAL), scene()
    show(tracker, before, 500, 400)
    after = before.copy()
    after[10:26, 30:46] = before[40:56, 5:21]
    assert psnr_db(show(tracker, after, 500, 48) / 500, after) > frame_score(after, 500)


@pytest.mark.parametrize("noise", [None, spcam.Noise(1.54, 1070, 53)])
@pytest.mark.parametrize("factor", [0.1, 10])
def test_values_follow_the_light(scene, noise, factor):
    tracker, detector = spcam.Tracker(noise=noise), spcam.Noise(1.54, 1070, 53)
    unit = 1 if noise else 1.54
    assert show(tracker, scene(), 200, 60, noise=detector).mean() == pytest.approx(
        200 * unit * scene().mean(), 0.01
    )
    image = show(tracker, scene(), 200 * factor, 4, noise=detector) / (200 * factor * unit)
    assert image.mean() == pytest.approx(scene().mean(), rel=0.02)
    assert psnr_db(image, scene()) > frame_score(scene(), 200 * min(factor, 1))


@pytest.mark.parametrize("calibrated", [True, False])
@pytest.mark.parametrize("detector", [IDEAL, spcam.Noise(1, 1070, 35)])
def test_darkness_is_black_and_light_returns(scene, detector, calibrated):
    tracker = spcam.Tracker(noise=detector if calibrated else None)
    for _ in range(2):
        assert not show(tracker, scene(), 0, 8, noise=detector).any()
        assert (
            psnr_db(show(tracker, scene(), 50, 24, noise=detector) / 50, scene())
            > frame_score(scene(), 50) - 0.5
        )


@pytest.mark.parametrize("count", [1, 8, 256])
def test_any_number_of_pairs_may_come_at_once(scene, count):
    image = show(spcam.Tracker(), scene(), 50, 1024 // count, count) / 50
    assert psnr_db(image, scene()) > frame_score(scene(), 50)


def test_it_takes_patterns_that_it_did_not_ask_for_and_sums_that_sag(scene):
    order = spcam.Reconstructor(4096, method="direct").order
    counts = detect(2500 * mean_readings(scene()[None], order)[0], np.random.default_rng(0))
    counts -= np.repeat(np.linspace(0, 0.15, 4096), 2) * counts[0]
    assert psnr_db(spcam.Tracker().update(order, counts) / 2500, scene()) > 33


def test_sums_that_depend_on_the_pattern_are_not_taken_for_noise(scene):
    rng, image, tracker = np.random.default_rng(0), scene(), spcam.Tracker()
    stray = np.r_[0, rng.uniform(-0.03, 0.03, 4095)] * 2500 * image.sum()
    for _ in range(64):
        indices = tracker.schedule()
        counts = detect(2500 * mean_readings(image[None], indices)[0], rng) + stray[indices].repeat(2)
        result = tracker.update(indices, counts)
    assert psnr_db(result / 2500, image) > frame_score(image, 2500)


def test_readings_that_fall_with_the_light_give_the_negative_image(scene):
    order = spcam.Reconstructor(method="direct").order
    counts = detect(50 * mean_readings(scene()[None], order)[0], np.random.default_rng(0))
    assert np.allclose(spcam.Tracker().update(order, -counts), -spcam.Tracker().update(order, counts))


def test_schedules_made_ahead_do_not_repeat():
    tracker = spcam.Tracker()
    ahead = np.concatenate([tracker.schedule(32) for _ in range(4)])
    assert np.array_equal(ahead, spcam.Reconstructor(128, method="direct").order)


def test_bad_input_is_named_and_harmless(scene):
    tracker = spcam.Tracker(noise=IDEAL)
    for indices, counts, message in (
        ([0, 1], [1, 2], r"shape \(4,\)"),
        ([0, 4096], [1, 2, 3, 4], "out of range"),
        ([0, 1], [1, 2, np.nan, 4], "finite"),
    ):
        with pytest.raises(spcam.InputError, match=message):
            tracker.update(indices, counts)
    with pytest.raises(spcam.InputError, match="From 1 to 4096"):
        tracker.schedule(0)
    assert np.array_equal(show(tracker, scene(), 50, 3), show(spcam.Tracker(noise=IDEAL), scene(), 50, 3))


def test_old_noise_is_not_shown_as_moving_objects_after_the_light_rises(scene):
    tracker = spcam.Tracker(noise=IDEAL)
    show(tracker, scene(), 10, 64)
    show(tracker, scene(), 100, 8, seed=1)
    assert tracker._scene.transient.peak < 2
