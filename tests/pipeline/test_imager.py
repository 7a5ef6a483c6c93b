import weakref

import numpy as np
import pytest
from msgspec.structs import replace

from spcam import InputError, Noise, Reconstructor, Region
from spcam.imaging.engines import Engines
from spcam.imaging.imager import Imager
from spcam.imaging.readings import Readings
from spcam.imaging.view import View
from spcam.imaging.white import White
from spcam.stream import Gap, Pairs

ENGINES = Engines("cpu")


def imager(cubes=False, **view):
    return Imager(View(**{"method": "direct"} | view), cubes=cubes, engines=ENGINES)


def feed(target, *streams):
    return [frame for events in streams for event in events if (frame := target.feed(event))]


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=3e-3 * np.abs(expected).max())


@pytest.fixture
def bench(make_bench):
    return make_bench()


@pytest.mark.parametrize("noise", [Noise(2, 100, 3), Noise(np.arange(1, 9), np.arange(8) * 50, 3), None])
def test_a_frame_and_its_cube_are_the_scene(make_bench, noise):
    bench = make_bench(noise=noise)
    scene = bench.scene()
    (frame,) = feed(imager(cubes=True), [bench.setup], bench.frame(scene))
    assert_close(frame.image, scene.sum(axis=2))
    assert_close(frame.cube, scene)
    assert (frame.finished, frame.unit) == (True, "photons" if noise else "counts")
    assert (frame.start_s, frame.time_s) == (0, 2.047)
    assert_close(frame.to_xarray().cube.sel(wavelength=420, row=3), scene[3, :, 0])


def test_the_network_is_told_the_noise_of_the_band_sum(make_bench):
    bench = make_bench(patterns=128, noise=Noise(2, 100, 60))
    events = bench.frame(bench.scene())
    rng = np.random.default_rng(1)
    for event in events:
        if isinstance(event, Pairs):
            event.counts[:] += rng.normal(0, 100, event.counts.shape)
    (frame,) = feed(imager(method="net"), [bench.setup], events)
    photons = (np.concatenate([event.counts for event in events if isinstance(event, Pairs)]) - 100) / 2
    alone = Reconstructor(bench.setup.order, 32, noise=Noise(1, 0, 30 * 8**0.5)).solve(photons.sum(axis=1))
    assert_close(frame.image, alone.image)
    assert (frame.alpha, frame.misfit) == pytest.approx((alone.alpha, alone.misfit), rel=1e-2)


def test_the_first_pairs_already_give_a_coarse_image(bench):
    scene, live = bench.scene(), imager()
    live.feed(bench.setup)
    assert live.preview() is None
    live.feed(bench.frame(scene)[0])  # the 4 x 4 coarsest patterns
    preview = live.preview()
    assert_close(preview.image, np.kron(scene.sum(2).reshape(4, 8, 4, 8).mean((1, 3)), np.ones((8, 8))))
    assert (preview.finished, preview.progress) == (False, 16 / 1024)


@pytest.mark.parametrize("ending", ["rejected", "gap", "short", "no verdict"])
def test_a_block_without_a_good_verdict_is_undone_at_once(bench, ending):
    scene, live = bench.scene(), imager()
    (before,) = feed(live, [bench.setup], bench.frame(scene))
    *pairs, verdict = bench.block(3 * bench.scene(1), bench.setup.order[:32], frame=1)
    feed(live, pairs)
    assert live.preview().image.mean() > 2 * before.image.mean()
    endings = {
        "rejected": replace(verdict, verified=False),
        "gap": Gap(time_s=3, reason="unplugged"),
        "short": replace(verdict, pairs=48),
        "no verdict": bench.block(scene, bench.setup.order[64:96], frame=1)[0],
    }
    live.feed(endings[ending])
    assert_close(live.preview().image, before.image)


def test_a_finished_frame_rests_on_its_own_readings_alone(bench):
    first, second, third = (bench.frame(bench.scene(seed)) for seed in range(3))
    live, frames = imager(), []
    for event in [bench.setup, *first, *second[3:], *third]:  # the second lacks a block
        frames += feed(live, [event])
        live.preview()
    assert [frame.number for frame in frames] == [0, 2]
    np.testing.assert_array_equal(frames[1].image, feed(imager(), [bench.setup], third)[0].image)


def test_a_large_reconstructor_is_kept_only_while_in_use(make_bench, monkeypatch):
    monkeypatch.setattr("spcam.imaging.engines._MANY_PATTERNS", 64)
    engines, first, second = Engines("cpu"), make_bench(96).setup, make_bench(128).setup
    live = Imager(View(method="direct"), engines=engines)
    live.feed(first)
    old = weakref.ref(engines.reconstructor(first.order, 32, "direct", None, first.noise is not None))
    live.prepare(second, live.view)
    live.feed(first)
    assert engines.reconstructor(first.order, 32, "direct", None, first.noise is not None) is old()
    live.feed(second)
    assert old() is None


def test_the_default_band_is_the_lit_one_and_a_view_changes_on_the_spot(make_bench):
    bench = make_bench(lit_channels=np.arange(8) > 1)
    scene, live = bench.scene(), imager()
    (frame,) = feed(live, [bench.setup], bench.frame(scene))
    assert_close(frame.image, scene[..., 2:].sum(2))
    for band_nm, channels in [((400, 460), [0, 1]), ((679, 679.5), [7]), ((421, 422), [0])]:
        live.use(replace(live.view, band_nm=band_nm))
        assert_close(live.preview().image, scene[..., channels].sum(2))
    live.use(View(method="direct", first_patterns=4))
    assert live.preview().patterns == 4
    assert_close(live.preview().image[0, 0], scene[:16, :16, 2:].sum(2).mean())
    with pytest.raises(InputError, match="420 to 680"):
        live.use(replace(live.view, band_nm=(700, 800)))
    assert live.preview().patterns == 4


def test_saturated_wavelengths_are_flagged_and_left_out_while_they_last(make_bench):
    bench = make_bench(saturation_counts=10_000.0)
    scene = bench.scene()
    bright = scene * np.where(np.arange(8) == 5, 2, 1)  # clips the all-on reading only
    clipped, clean = feed(imager(), [bench.setup], bench.frame(bright), bench.frame(scene))
    assert list(np.flatnonzero(clipped.saturated)) == list(np.flatnonzero(~clipped.band)) == [5]
    assert_close(clipped.image, np.delete(scene, 5, axis=2).sum(2))
    assert "1 of the band's 8 wavelengths are saturated" in clipped.warning
    assert not clean.saturated.any() and not clean.warning


def test_nonlinearity_is_corrected(make_bench):
    bench = make_bench(nonlinearity=(0.9, -2e-5), dark_channels=(0,))
    scene = bench.scene() * (np.arange(8) > 0)
    events = bench.frame(scene)
    for event in events:
        if isinstance(event, Pairs):
            linear = event.counts - 100
            event.counts[:] = 100 + 0.9 * linear / (1 + 2e-5 * linear)  # solves x / (0.9 - 2e-5 x) = linear
    assert_close(feed(imager(), [bench.setup], events)[0].image, scene.sum(2))


def test_averaged_frames_are_independent_means(bench):
    scenes = [bench.scene(seed) for seed in range(7)]
    streams = [bench.frame(scene) for scene in scenes]
    streams[3] = streams[3][3:]  # spoils the second mean, which starts again
    frames = feed(imager(cubes=True, average=2, regions=(Region(1, 2),)), [bench.setup], *streams)
    assert [(frame.number, frame.averaged) for frame in frames] == [(1, 2), (5, 2)]
    assert frames[1].start_s == streams[4][0].times_s[0]
    mean = (scenes[4] + scenes[5]) / 2
    assert_close(frames[1].image, mean.sum(2))
    assert_close(frames[1].cube, mean)
    assert frames[1].region_spectra[0].sum() == pytest.approx(mean[1, 2].sum(), rel=0.2)


def test_regions_and_comparison(bench):
    scene = np.full((32, 32, 8), 100.0)
    scene[:16, 8:24] *= np.arange(1, 9)
    regions = (Region(4, 12, 8, 8), Region(20, 2, 9, 9, "ellipse"), Region(40, 40))
    (frame,) = feed(imager(regions=regions, compare=True), [bench.setup], bench.frame(scene))
    assert_close(frame.region_spectra[:2], [scene[8, 16], scene[24, 6]])
    assert_close(frame.region_means[:2], [3600, 800])
    assert np.isnan(frame.region_spectra[2]).all() and np.isnan(frame.region_means[2])
    assert list(frame.comparison) == ["direct", "tikhonov", "net"]
    for picture in frame.comparison.values():
        assert picture.image[4:12, 12:20].mean() == pytest.approx(3600, rel=0.02)


def test_colours_follow_the_wavelengths(make_bench):
    bench = make_bench(channels=27)  # every 10 nm from 420
    scene = np.zeros((32, 32, 27))
    scene[:8, :, 20], scene[8:16, :, 11], scene[16:24, :, 3] = 50, 50, 50
    scene[24:] = bench.setup.wavelengths_nm / 100  # the same energy at every wavelength
    (frame,) = feed(imager(colour=True), [bench.setup], bench.frame(scene))
    assert list(frame.srgb()[[4, 12, 20], 5].argmax(axis=1)) == [0, 1, 2]
    np.testing.assert_allclose(frame.colour[28, 5], frame.colour[28, 5, 1], rtol=0.1)


def test_reflectance_cancels_the_lamp_and_the_exposure(make_bench):
    bench, live = make_bench(exposure_ms=1.0), imager(cubes=True)
    lamp = bench.scene()
    (white,) = feed(live, [bench.setup], bench.frame(lamp))
    view = replace(live.view, reflectance=True, regions=(Region(0, 0, 32, 32),))
    live.use(view)
    assert live.preview().unit == "photons" and "white reference" in live.preview().warning
    live.use(view, White(white))
    (frame,) = feed(live, [replace(bench.setup, exposure_ms=2.0)], bench.frame(2 * 0.3 * lamp))
    assert frame.unit == "reflectance"
    for result in (frame.image, frame.cube, frame.region_spectra):
        np.testing.assert_allclose(result, 0.3, rtol=0.02)


def test_a_freehand_mask_puts_pixels_in_their_places(make_bench):
    bench = make_bench(mask=np.array([[5, -1, 40], [0, 1, 2]]))
    scene = bench.scene()
    (frame,) = feed(imager(cubes=True, method="net"), [bench.setup], bench.frame(scene))
    expected = np.array([[scene[0, 5], np.zeros(8), scene[1, 8]], scene[0, :3]])
    assert_close(frame.cube, expected)
    assert_close(frame.image, expected.sum(2))
    assert frame.method == "direct"


def test_a_row_first_read_in_a_later_frame_is_not_averaged_with_zeros():
    readings = Readings(2, 1)
    readings.write(np.array([0]), np.full((1, 2, 1), 2.0), None)
    readings.write(np.array([0, 1]), np.full((2, 2, 1), 6.0), None, turn=2)
    assert readings.signal[:, 0, 0].tolist() == [4, 6]
