"""Saturation, lamp dropouts, exposures and times, from the file to `info` and every export."""

import csv
import json
from xml.etree import ElementTree

import numpy as np
import pytest
import tifffile
from msgspec.structs import replace
from PIL import Image
from scipy.io import loadmat

import spcam
from spcam.files import export
from spcam.files.summary import summary
from spcam.orders import named_order
from spcam.stream import LIGHT_CHANGED, Pairs, Verdict

ORDER = named_order("zigzag", 32)
NM = np.array([450.0, 550.0, 650.0])


@pytest.fixture
def open_readings(tmp_path):
    def open_readings(readings, **options):
        np.save(tmp_path / "readings.npy", readings)
        return spcam.open(tmp_path / "readings.npy", ORDER, **options)

    return open_readings


@pytest.mark.parametrize(("start", "count"), [(301, 1), (300, 2), (41, 7), (501, 768), (400, 1532), (0, 768)])
def test_lamp_dropout_is_left_out_and_flagged(lab, open_readings, start, count):
    readings = np.tile(lab.measure_discs(ORDER), 3)
    readings[2048 + start :][:count] = np.random.default_rng(0).normal(500, 5, count)
    recording = open_readings(readings)
    dark_pairs = np.unique(np.arange(start, start + count) // 2)
    np.testing.assert_array_equal(recording.raw(1).indices, np.delete(ORDER, dark_pairs))
    video = recording.reconstruct("direct")
    expected = f"Lamp dropout: {len(dark_pairs)} of its 1024 pairs are left out."
    first, second, third = (frame.warning for frame in video)
    assert second.startswith(expected) and first == third == ""
    assert video.messages[0].startswith(f"Frame 1: {expected}")
    assert ("warning", f"Frame 1: {expected}") in summary(recording)
    marked = [event.frame for event in recording.events() if getattr(event, "reason", "") == LIGHT_CHANGED]
    assert marked == [1]


def test_drift_and_ambient_light_are_not_dropouts(lab, open_readings):
    readings = lab.measure_discs(ORDER)
    assert not open_readings(readings * np.linspace(1, 0.65, 2048)).frame_warnings
    for start in (300, 1500):
        assert not open_readings(readings + 2 * readings[0] * (np.arange(2048) >= start)).frame_warnings
    dark = np.random.default_rng(0).normal(np.linspace(500, 600, 2048), 2)
    assert not open_readings(dark, force=True).frame_warnings


@pytest.mark.parametrize(
    ("ceiling", "gain", "options"),
    [(65535, 1.2, {}), (4095, 1.2, {}), (4095.9375, 1.95, {}), (10, 1.2, {"saturation": 10})],
)
def test_saturated_channels_are_found(lab, open_readings, ceiling, gain, options):
    readings = lab.measure_discs(ORDER)[:, None]
    readings = (readings / readings.max() * ceiling * [0.5, gain, 0.9]).clip(max=ceiling)
    recording = open_readings(readings, **options)
    (frame,) = recording.reconstruct("direct")
    assert frame.saturated.tolist() == [False, True, False] and "saturated" in frame.warning
    assert ("warning", "Frame 0: Saturated channels: 1 of 3 (channels 1).") in summary(recording)


def test_a_saturated_single_channel_still_gives_its_image(lab, open_readings):
    readings = lab.measure_discs(ORDER)
    readings *= 900 / readings.max()
    first, second = open_readings(np.r_[readings, 1.3 * readings].clip(max=1023)).reconstruct("direct")
    assert not first.saturated.any() and second.saturated.all() and "saturated at 1023" in second.warning
    assert np.corrcoef(second.image.ravel(), lab.make_discs().ravel())[0, 1] > 0.98


def test_ties_at_the_peak_are_not_saturation(lab, open_readings):
    spot = np.zeros((32, 32, 1))
    spot[3, 20] = 4
    light = lab.readings(spot, ORDER)
    for readings in (
        light + 1,
        np.random.default_rng(0).poisson(5 * light + 2),
        np.tile(lab.measure_discs(ORDER)[:, None], (8, 8)),
    ):
        assert not any("clip" in message for message in open_readings(readings).messages)


@pytest.fixture(scope="module")
def sweep(lab, tmp_path_factory):
    """Three frames at uneven times with their own exposures. The last is saturated at 550 nm."""
    events = []
    for frame, (exposure_ms, delay_s) in enumerate([(1.0, 0), (2.0, 0.5), (4.0, 7)]):
        setup = lab.setup(32, 64, 3, wavelengths_nm=NM, exposure_ms=exposure_ms, saturation_counts=8000.0)
        for event in lab.events(setup, 1, first_frame=frame, reject={1000}):
            if isinstance(event, Pairs):
                counts = (event.counts * np.float32([1, exposure_ms, 1])).clip(max=8000)
                event = replace(event, counts=counts, times_s=event.times_s + delay_s)
            elif isinstance(event, Verdict) and event.ends_frame and frame == 0:
                event = replace(event, reason=LIGHT_CHANGED)
            events.append(event)
    return spcam.open(lab.record(tmp_path_factory.mktemp("sweep") / "a.zarr", events))


def read_facts(path):
    if path.suffix == ".npy":
        return json.loads(path.with_name(f"{path.name}.json").read_text())
    if path.suffix == ".gif":
        with Image.open(path) as image:
            return json.loads(image.info["comment"])
    if path.suffix == ".tif":
        return json.loads(ElementTree.fromstring(tifffile.tiffcomment(path)).findtext(".//{*}Description"))
    content = path.read_bytes().decode("latin-1")
    return json.JSONDecoder().raw_decode(content, content.index('{"unit"'))[0]


@pytest.mark.parametrize("name", ["a.npy", "a.ome.tif", "a.gif", "a.mp4"])
def test_stack_lists_the_facts_of_every_frame(sweep, tmp_path, name):
    video = sweep.reconstruct("direct")
    video.save(tmp_path / name)
    facts = read_facts(tmp_path / name)
    assert facts["exposure_ms"] == [1, 2, 4] and facts["time_s"] == sweep.frame_times_s.tolist()
    assert facts["saturated_nm"] == [None, None, [550]] and "saturated" in facts["warning"][2]
    assert "Frame 2: Saturated channels: 1 of 3 (550 nm)." in video.messages


def test_ome_planes_have_real_times_and_exposures(sweep, tmp_path):
    sweep.reconstruct("direct", cube=True).save(tmp_path / "a.ome.tif")
    pixels = ElementTree.fromstring(tifffile.tiffcomment(tmp_path / "a.ome.tif")).find(".//{*}Pixels")
    planes = [
        [float(plane.get(key)) for key in ("TheT", "DeltaT", "ExposureTime")]
        for plane in pixels.findall("{*}Plane")
    ]
    np.testing.assert_array_equal(planes, np.c_[range(3), sweep.frame_times_s, [1, 2, 4]].repeat(3, axis=0))
    assert pixels.get("TimeIncrement") is None


def test_other_exports_of_a_sweep(sweep, tmp_path):
    video = sweep.reconstruct("direct")
    for name in ("a.mat", "a.csv", "a.png", "a.hdr"):
        video.save(tmp_path / name)
    variables = loadmat(tmp_path / "a.mat", squeeze_me=True)
    assert variables["exposure_ms"].tolist() == [1, 2, 4] and "saturated" in variables["warning"][2]
    assert np.argwhere(variables["saturated"]).tolist() == [[2, 1]]
    names, *rows = csv.reader((tmp_path / "a.csv").read_text().splitlines())
    assert "[exposure 2 ms]" in names[2] and "[exposure 4 ms] [warning: " in names[3]
    assert names[4:] == ["frame 2 saturated"] and [row[4] for row in rows] == ["0", "1", "0"]
    with Image.open(tmp_path / "a_0002.png") as image:
        assert (image.text["exposure_ms"], image.text["saturated_nm"]) == ("4.0", "[550.0]")
    header = (tmp_path / "a_0002.hdr").read_text()
    assert "bbl = {1, 0, 1}" in header and "spcam warning = " in header
    named = video.to_xarray()
    assert named.saturated_count.values.tolist() == [0, 0, 1] and "saturated" in named.warning.values[2]


def test_sidecar_exists_only_while_it_describes_the_array(sweep, tmp_path):
    path, sidecar = tmp_path / "a.npy", tmp_path / "a.npy.json"
    assert sweep.reconstruct("direct", frames=2).save(path) == [path, sidecar]
    assert sweep.reconstruct("direct", frames=1).save(path, overwrite=True) == [path]
    assert not sidecar.exists()


def test_summary_lists_marked_saturated_and_rejected(sweep):
    assert {
        ("warning", f"Frame 0: {LIGHT_CHANGED}"),
        ("warning", "Frame 2: Saturated channels: 1 of 3 (550 nm)."),
        ("rejected", "1 block: a marker moved"),
    } <= set(summary(sweep))


def test_colour_keeps_its_three_planes(sweep, tmp_path):
    (frame,) = sweep.reconstruct("direct", frames=1, colour=True)
    for name in ("a.ome.tif", "a.mat"):
        export.save(frame, tmp_path / name)
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "a.ome.tif"), frame.colour.transpose(2, 0, 1))
    assert 'Name="green"' in tifffile.tiffcomment(tmp_path / "a.ome.tif")
    np.testing.assert_array_equal(loadmat(tmp_path / "a.mat")["colour"], frame.colour[None])
