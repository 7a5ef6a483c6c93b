import numpy as np
import pytest
from msgspec.structs import replace
from scipy import ndimage

import spcam
from spcam.imaging.imager import Imager
from spcam.imaging.view import Region, View
from spcam.stream import Gap, Verdict


def blob(row, column):
    rows, columns = np.indices((32, 32))
    return ndimage.gaussian_filter(1.0 * (np.hypot(rows - row, columns - column) < 5), 0.7)


def coloured(red_at, blue_at=(22, 22)):
    """A dim grey field with a red and a blue disc; eight channels from blue to red."""
    spectra = np.array([[1] * 8, [0] * 5 + [9] * 3, [9] * 3 + [0] * 5])
    return 1e3 * np.stack([np.ones((32, 32)), blob(*red_at), blob(*blue_at)], -1) @ spectra


@pytest.fixture
def bench(make_bench):
    bench = make_bench(mode="track", saturation_counts=1e9)
    bench.setup = replace(bench.setup, order=spcam.Reconstructor(1024, 32, "direct").order)
    return bench


def start(bench, **view):
    imager = Imager(View(**view))
    imager.feed(bench.setup)
    return imager


def play(imager, bench, cube, blocks, verified=True):
    """Play the blocks that the tracker asks for. Returns the events."""
    events = []
    for _ in range(blocks):
        indices = bench.setup.order.reshape(-1, 32)[imager.schedule()[0]]
        for event in bench.block(cube, indices, 0, verified):
            imager.feed(event)
            events.append(event)
    return events


def error(estimate, truth):
    return np.linalg.norm(estimate - truth) / np.linalg.norm(truth)


def test_band_spectra_colour_and_cube_follow_the_scene(bench):
    regions = Region(7, 7, 3, 3), Region(7, 21, 3, 3)
    imager = start(bench, regions=regions, colour=True)
    play(imager, bench, coloured((8, 8)), 40)
    for column in np.linspace(8, 22, 40):
        play(imager, bench, coloured((8, column)), 1)
    truth = coloured((8, 22))
    play(imager, bench, truth, 50)

    frame = imager.cube()
    assert error(frame.image, truth.sum(2)) < 0.05
    assert error(frame.cube, truth) < 0.1
    assert error(frame.region_spectra, truth[8, [8, 22]]) < 0.1
    assert (frame.colour[8, 22].argmax(), frame.colour[22, 22].argmax()) == (0, 2)
    assert frame.unit == "photons"

    imager.use(View(band_nm=(600, 700)))
    assert error(imager.preview().image, truth[..., 5:].sum(2)) < 0.1
    play(imager, bench, truth, 8)
    assert error(imager.preview().image, truth[..., 5:].sum(2)) < 0.1
    assert error(imager.cube().cube, truth) < 0.1


def test_previews_and_rejected_blocks_leave_no_trace(bench):
    watched, plain, events = start(bench), start(bench), []
    for number in range(12):
        events += play(plain, bench, coloured((8, 8 + number / 2)), 1)
    for event in events:
        watched.feed(event)
        watched.preview()
        if isinstance(event, Verdict):
            play(watched, bench, coloured((25, 5)), 1, verified=False)
    assert np.array_equal(watched.cube().cube, plain.cube().cube)


def test_a_saturated_channel_is_left_out_until_it_recovers(bench):
    imager, truth = start(bench), coloured((8, 8))
    glaring = truth * np.r_[[1] * 7, 1e4]
    play(imager, bench, glaring, 40)
    frame = imager.preview()
    assert frame.saturated.tolist() == [False] * 7 + [True]
    assert error(frame.image, truth[..., :7].sum(2)) < 0.05
    play(imager, bench, truth, 80)
    assert not imager.preview().saturated.any()
    assert error(imager.preview().image, truth.sum(2)) < 0.05


def test_nothing_from_before_a_gap_is_in_the_images_after_it(bench):
    used, fresh = start(bench), start(bench)
    play(used, bench, coloured((8, 8)), 20)
    before = used.preview().image
    used.feed(Gap(time_s=1.0, reason="stopped"))
    assert np.array_equal(used.preview().image, before)
    for event in bench.block(coloured((8, 9)), bench.setup.order[:32], frame=1):
        used.feed(event)
        fresh.feed(event)
    assert np.array_equal(used.preview().image, fresh.preview().image)


def test_darkness_gives_black_frames(bench):
    imager = start(bench, colour=True, compare=True, regions=(Region(3, 3),))
    play(imager, bench, 0 * coloured((8, 8)), 3)
    frame = imager.cube()
    assert not np.any(frame.image) and not frame.cube.any() and not frame.region_spectra.any()


@pytest.mark.parametrize("method", ["direct", "tikhonov", "paper"])
def test_every_method_shows_the_tracked_scene(bench, method):
    imager, truth = start(bench, method=method), coloured((8, 8))
    play(imager, bench, truth, 40)
    assert error(imager.preview().image, truth.sum(2)) < 0.2


def test_frames_replay_through_the_tracker(make_bench):
    bench, truth = make_bench(patterns=256, noise=None), coloured((8, 8))
    imager = start(bench, mode="track")
    frames = [frame for _ in range(2) for event in bench.frame(truth) if (frame := imager.feed(event))]
    assert [frame.unit for frame in frames] == ["counts"] * 2
    assert error(frames[-1].image, truth.sum(2)) < 0.1
    assert imager.schedule() is None


def test_a_tracked_recording_gives_the_video_that_was_seen(tmp_path, letter, shows_the_letter):
    path = tmp_path / "tracked.zarr"
    with spcam.Camera.simulated(letter[0], seed=0, mode="track", patterns=256, running=False) as camera:
        camera.record(path)
        live = {frame.number: frame.image for frame in camera.stream(4, running=True)}
    offline = spcam.open(path).reconstruct()
    assert shows_the_letter(live[max(live)])
    for number, image in live.items():
        assert np.allclose(np.asarray(offline)[number], image, atol=1e-3 * image.max())


def test_average_sets_how_many_measured_frames_make_a_finished_one(make_bench):
    bench, truth = make_bench(patterns=256, mode="track"), coloured((8, 8))
    imager = start(bench, average=3)

    def feed_frames(count):
        return [frame for _ in range(count) for event in bench.frame(truth) if (frame := imager.feed(event))]

    first, second = feed_frames(7)
    assert [(frame.number, frame.averaged) for frame in (first, second)] == [(2, 3), (5, 3)]
    assert second.start_s == pytest.approx(first.time_s + 0.001) and first.start_s == 0
    imager.use(View(average=2))  # discards the incomplete group
    assert [(frame.number, frame.averaged) for frame in feed_frames(2)] == [(8, 2)]


@pytest.mark.parametrize("channel_count", [1, 3])
def test_detectors_with_few_channels_give_cubes_and_spectra(make_bench, channel_count):
    bench = make_bench(channels=channel_count, mode="track")
    imager = start(bench, regions=(Region(7, 7, 3, 3),), colour=channel_count == 3)
    truth = coloured((8, 8))[..., [7, 4, 0][:channel_count]]
    play(imager, bench, truth, 40)
    frame = imager.cube()
    assert error(frame.cube, truth) < 0.1 and error(frame.region_spectra, truth[8, [8]]) < 0.1
