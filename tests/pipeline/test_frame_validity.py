"""Reflectance against a noisy white, the warnings of bad frames, and regions after a zoom."""

import warnings

import numpy as np
import pytest
from msgspec.structs import replace

import spcam
from spcam import InputError, Noise, Region, Zoom, walsh
from spcam.files import export
from spcam.files.recorder import Recorder
from spcam.imaging.engines import Engines
from spcam.imaging.frame import LIGHT_CHANGE_WARNING
from spcam.imaging.frames_mode import FrameEstimator
from spcam.imaging.imager import Imager
from spcam.imaging.track_mode import TrackEstimator
from spcam.imaging.view import PixelGrid, View
from spcam.imaging.white import White
from spcam.orders import named_order
from spcam.stream import Pairs, Setup, Verdict

ENGINES = Engines("cpu")
WAVELENGTHS_NM = np.linspace(400, 860, 93)
LAMP = np.exp(-(((WAVELENGTHS_NM - 560) / 80) ** 2))
VIGNETTED = 1 - 0.5 * (np.hypot(*np.indices((32, 32)) - 15.5) / 22) ** 2
SQUARE = 0.2 + np.pad(np.ones((8, 8)), [(4, 20), (16, 8)])


def build_setup(calibrated=True, **fields):
    fields = {"size": 32, "patterns": 256, "noise": Noise(1.5, 1000, 50) if calibrated else None} | fields
    order = named_order("variance", fields["size"])[: fields["patterns"]]
    return Setup(order=order, channels=len(LAMP), wavelengths_nm=WAVELENGTHS_NM, **fields)


def generate_frame(setup, image, number=0, brightness=1.0):
    """The events of one noisy frame. `brightness` is a number, or one for each reading."""
    generator, coefficients = np.random.default_rng(number), walsh.transform(image).ravel()
    halves = (coefficients[0] + np.outer(coefficients[setup.order], [1, -1])).ravel() / 2
    photons = np.outer(np.maximum(halves + 0.03 * coefficients[0], 0) * brightness, LAMP)
    counts = (1.5 * generator.poisson(photons) + generator.normal(1000, 50, photons.shape)).astype(np.float32)
    for start in range(0, setup.patterns, 32):
        indices, rows = setup.order[start : start + 32], slice(2 * start, 2 * start + 64)
        labels = {"block": 1000 * number + start, "frame": number}
        yield Pairs(
            **labels, indices=indices, counts=counts[rows], times_s=np.arange(len(counts))[rows] / 1e3
        )
        yield Verdict(**labels, pairs=len(indices), verified=True, ends_frame=start + 32 >= setup.patterns)


def reconstruct_frames(setup, *frames, white=None, **view):
    imager = Imager(View(**view), cubes=True, engines=ENGINES)
    imager.use(imager.view, white)
    imager.feed(setup)
    return [frame for events in frames for event in events if (frame := imager.feed(event))]


def measure_reflectance(setup, white_level=60, **view):
    """A sample of reflectance 0.5, against a white that is measured by the same method."""
    capture = {name: view[name] for name in ("method", "mode") if name in view}
    (reference,) = reconstruct_frames(setup, generate_frame(setup, white_level * VIGNETTED), **capture)
    sample = generate_frame(setup, white_level / 2 * VIGNETTED, 1)
    return reconstruct_frames(setup, sample, white=White(reference), reflectance=True, **view)[0]


@pytest.mark.parametrize("calibrated", [True, False])
@pytest.mark.parametrize("view", [{"method": "net"}, {"method": "direct"}, {"mode": "track"}], ids=str)
def test_reflectance_is_nan_where_the_white_is_noise_and_correct_elsewhere(calibrated, view):
    setup, regions = build_setup(calibrated), (Region(5, 5), Region(8, 8, 16, 16))
    frame = measure_reflectance(setup, regions=regions, **view)
    np.testing.assert_allclose(frame.image, 0.5, atol=0.08)
    assert not frame.warning
    for values in (frame.cube, frame.region_spectra):
        assert np.isnan(values[..., LAMP < 1e-3]).all()
        assert np.isfinite(values[..., LAMP > 0.7]).mean() > 0.95
        assert np.nanmedian(values) == pytest.approx(0.5, abs=0.03)
        assert np.nanmax(np.abs(values - 0.5)) < 1.2

    unlit = measure_reflectance(setup, regions=regions, band_nm=(820, 860), **view)
    assert np.isnan(unlit.image).all() and np.isnan(unlit.region_means).all()
    assert "white reference is too dark" in unlit.warning


@pytest.mark.parametrize("calibrated", [True, False])
@pytest.mark.parametrize("patterns", [8, 256])
@pytest.mark.parametrize("view", [{"method": "net"}, {"method": "direct"}, {"mode": "track"}], ids=str)
def test_a_white_captured_in_the_dark_is_refused(calibrated, patterns, view):
    setup = build_setup(calibrated, patterns=patterns)
    for number in range(3):
        (reference,) = reconstruct_frames(setup, generate_frame(setup, 0 * VIGNETTED, number), **view)
        with pytest.raises(InputError, match="too dark"):
            White(reference)


@pytest.mark.parametrize(
    ("fields", "brightness", "message"),
    [
        ({"saturation_counts": 500.0}, 1, "saturated"),
        ({"patterns": 4}, 1, "takes 8 pairs"),
        ({}, np.arange(512) < 300, "light changed"),
    ],
)
def test_other_unusable_whites_are_refused_with_the_cause(fields, brightness, message):
    setup = build_setup(**fields)
    (reference,) = reconstruct_frames(setup, generate_frame(setup, 60 * VIGNETTED, 0, brightness))
    with pytest.raises(InputError, match=message):
        White(reference)


@pytest.mark.parametrize("suffix", [".npy", ".mat", ".ome.tif", ".hdr", ".csv", ".png", ".gif"])
def test_a_white_with_a_dark_half_gives_means_and_exports_of_the_lit_half(tmp_path, suffix):
    setup, lit = build_setup(), 300.0 * (np.indices((32, 32))[1] < 16)
    (reference,) = reconstruct_frames(setup, generate_frame(setup, lit), method="direct")
    view = {"method": "direct", "reflectance": True, "colour": True, "regions": (Region(0, 0, 32, 32),)}
    (frame,) = reconstruct_frames(setup, generate_frame(setup, lit / 2, 1), white=White(reference), **view)
    assert (np.isnan(frame.image) == (lit == 0)).all()
    assert frame.region_means == pytest.approx([0.5], abs=0.01) and frame.sharpness > 0
    with warnings.catch_warnings(action="error", category=RuntimeWarning):
        assert frame.srgb()[:, :16].min() > 200 and not frame.srgb()[:, 16:].any()
        export.save(
            replace(frame, cube=None) if suffix in (".png", ".gif") else frame, tmp_path / f"a{suffix}"
        )
    if suffix == ".csv":
        table = np.genfromtxt(tmp_path / "a.csv", delimiter=",", skip_header=1)
        np.testing.assert_allclose(table[LAMP > 0.5, 1], 0.5, atol=0.02)


@pytest.mark.parametrize("calibrated", [True, False])
@pytest.mark.parametrize("mode", ["frames", "track"])
@pytest.mark.parametrize("outage", [(0, 192), (0, 383), (100, 292), (320, 512)], ids=str)
def test_an_outage_in_verified_readings_sets_the_warning_of_that_frame_only(calibrated, mode, outage):
    setup, readings = build_setup(calibrated), np.arange(512)
    levels = [1, (readings < outage[0]) | (readings >= outage[1]), 1, 0, 0.3, 1 - 0.4 * readings / 512]
    streams = [generate_frame(setup, 60 * SQUARE, number, level) for number, level in enumerate(levels)]
    frames = reconstruct_frames(setup, *streams, method="direct", mode=mode)
    assert [frame.warning for frame in frames] == ["", LIGHT_CHANGE_WARNING, "", "", "", ""]


def test_a_dark_frame_within_an_average_sets_the_warning():
    setup = build_setup()
    streams = [generate_frame(setup, 60 * SQUARE, number, number != 0) for number in range(4)]
    frames = reconstruct_frames(setup, *streams, method="direct", average=2)
    assert [frame.warning for frame in frames] == [LIGHT_CHANGE_WARNING, ""]


@pytest.mark.parametrize(("mode", "estimator"), [("frames", FrameEstimator), ("track", TrackEstimator)])
def test_a_high_misfit_sets_the_warning_from_the_first_finished_frame(monkeypatch, mode, estimator):
    solve, setup = estimator.solve, build_setup()
    imager, is_warned = Imager(View(mode=mode), engines=ENGINES), []
    imager.feed(setup)
    for number, misfit in enumerate([5.8, 5.8, 1.5]):
        monkeypatch.setattr(estimator, "solve", lambda *args, m=misfit: replace(solve(*args), misfit=m))
        first, *rest = generate_frame(setup, 60 * SQUARE, number)
        imager.feed(first)
        preview = imager.preview()
        *_, frame = map(imager.feed, rest)
        is_warned += ["misfit" in preview.warning, "misfit" in frame.warning]
    assert is_warned == [False, True, True, True, False, False]


@pytest.mark.parametrize("calibrated", [True, False])
@pytest.mark.parametrize("mode", ["frames", "track"])
@pytest.mark.parametrize("method", ["net", "tikhonov", "paper"])
def test_normal_frames_and_previews_have_no_warning(calibrated, mode, method):
    setup, imager = build_setup(calibrated), Imager(View(method=method, mode=mode), engines=ENGINES)
    for level in (0, 1, 1e4):
        imager.feed(setup)
        for number in range(2):
            for event in generate_frame(setup, level * np.roll(SQUARE, number, 0), number):
                imager.ingest(event)
                assert not imager.preview().warning


def test_regions_map_to_the_same_part_of_the_scene():
    full, zoomed = PixelGrid(64, Zoom()), PixelGrid(32, Zoom(6, 0.25, 0.5))
    assert Region(18, 34, 4, 2, "ellipse").map_to_grid(full, zoomed) == Region(6, 6, 12, 6, "ellipse")
    assert Region(6, 6, 12, 6).map_to_grid(zoomed, full) == Region(18, 34, 4, 2)
    assert Region(18, 0).map_to_grid(full, zoomed) == Region(7, -95)
    assert Region(7, 9, 2, 2).map_to_grid(zoomed, full) == Region(18, 35)


def test_regions_of_a_recording_follow_the_scene_through_zooms_and_sizes(tmp_path):
    zoomed = SQUARE[:16, 16:].repeat(2, 0).repeat(2, 1)
    finer = SQUARE.repeat(2, 0).repeat(2, 1)
    recorder = Recorder(tmp_path / "run.zarr", "")
    for number, (fields, image) in enumerate(
        [({}, SQUARE), ({"zoom": Zoom(2, 0, 0.5)}, zoomed), ({"size": 64}, finer / 4)]
    ):
        setup = build_setup(**fields)
        for event in [setup, *generate_frame(setup, 400 * image, number)]:
            recorder.write(event)
    recorder.close()
    inside, outside_zoom = Region(10, 34, 12, 12), Region(44, 4, 12, 12)
    video = spcam.open(tmp_path / "run.zarr").reconstruct("direct", regions=[inside, outside_zoom])
    expected = 100 * np.array([[1.2, 0.2], [1.2, np.nan], [1.2, 0.2]])
    np.testing.assert_allclose([frame.region_means / LAMP.sum() for frame in video], expected, atol=8)
    video.save(tmp_path / "spectra.csv")
    table = np.genfromtxt(tmp_path / "spectra.csv", delimiter=",", skip_header=1)
    np.testing.assert_allclose(table[:, 1:7].sum(axis=0) / LAMP.sum(), expected.ravel(), atol=8)
