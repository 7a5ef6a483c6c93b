"""The public client, on the real processes and the simulated rig."""

import _thread
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import psutil
import pytest
import xarray
import zmq

import spcam
from spcam import Camera, InputError, Region
from spcam.pipeline import directory, messages, wire
from spcam.pipeline.connection import Connection
from spcam.pipeline.network import Address
from spcam.reconstruction.model import Model, shipped_model


@pytest.fixture(scope="module")
def running(letter, _own_list_of_services):
    with Camera.simulated(letter[0], seed=1, mode="frames", patterns=128) as camera:
        yield camera, camera.status


@pytest.fixture
def camera(running):
    camera, first = running
    camera.stop_recording()
    camera.use_rig()
    usual = {"patterns": 128, "exposure_ms": first.settings.exposure_ms, "alignment": None, "running": True}
    camera.configure(**usual, method="net", reflectance=False, regions=(), average=1)
    return camera


def test_scene_to_recording_to_replay(camera, tmp_path, shows_the_letter):
    path = tmp_path / "run é.zarr"
    camera.configure(running=False)
    camera.record(path, note="[an] F")
    live = list(camera.stream(3))
    camera.stop_recording()
    assert all(frame.finished and shows_the_letter(frame.image) for frame in live)
    assert not any(shows_the_letter(turn(live[0].image)) for turn in (np.flipud, np.fliplr, np.transpose))

    offline = list(spcam.open(path).reconstruct(frames=slice(3)))
    with Camera.replay(path) as replay:
        replayed = list(replay.stream())
        assert (len(replayed), replay.status.playback.note) == (spcam.open(path).frames, "[an] F")
        with pytest.raises(InputError, match="no more frames"):
            replay.snap()
    for original, *others in zip(live, replayed[:3], offline, strict=True):
        for other in others:
            np.testing.assert_allclose(other.image, original.image, atol=1e-3 * original.image.max())


def test_a_snap_is_fresh_and_states_what_produced_it(camera):
    before = camera.snap(auto_exposure=True)
    seen_s, promised_s = camera.frame.time_s, camera.frame_time_s(patterns=640, exposure_ms=1.15)
    frame = camera.snap(
        patterns=np.int64(64), exposure_ms=1.15, method="direct", average=2, regions=[Region(9, 13)]
    )
    assert frame.start_s > seen_s
    assert (frame.patterns, frame.setup.exposure_ms, frame.method, frame.averaged) == (64, 1.15, "direct", 2)
    assert frame.image.sum() / before.image.sum() == pytest.approx(1.15 / before.setup.exposure_ms, rel=0.03)
    assert (frame.unit, frame.setup.simulated, frame.region_spectra.shape) == ("photons", True, (1, 2048))
    assert promised_s == pytest.approx(20 * (64 + 4) * frame.setup.period_ms / 1000, rel=0.05)
    longer_s = camera.frame_time_s(exposure_ms=11) - camera.frame_time_s(exposure_ms=1)
    assert longer_s == pytest.approx(2 * (64 + 4) * 0.011)  # the period's margin of a tenth grows too


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"patterns": 99999}, "1 to 4096"),
        ({"patterns": "many", "method": "direct"}, "patterns"),
        ({"method": "magic", "patterns": 32}, "Choose from"),
        ({"exposure": 2}, "exposure_ms"),
        ({"band_nm": (1, 2)}, "outside"),
        ({"model": "absent.safetensors"}, "absent"),
        ({"exposure_ms": 1.3, "band_nm": (1, 2)}, "outside"),
        ({"patterns": 32, "model": "absent.safetensors"}, "absent"),
        ({"exposure_ms": 1e12, "method": "direct"}, "exposure_ms"),
    ],
)
@pytest.mark.parametrize("method_name", ["configure", "snap"])
def test_a_bad_change_is_refused_and_changes_nothing(camera, method_name, change, message):
    before, setup = camera.status, camera.setup
    with pytest.raises(InputError, match=message):
        getattr(camera, method_name)(**change)
    assert (camera.status.settings, camera.status.view) == (before.settings, before.view)
    assert camera.setup is setup  # the rig never had the refused settings, not even briefly


def test_a_view_is_checked_against_the_settings_that_come_with_it(camera, tmp_path):
    shipped, path = shipped_model(), tmp_path / "lab.safetensors"
    Model("net", shipped.priors, shipped.weights, {}, 64, shipped.order(64)[:32]).save(path)
    try:
        with pytest.raises(InputError, match="trained for 32 patterns"):
            camera.configure(patterns=96, model=path, exposure_ms=1.3)
        assert (camera.status.settings.patterns, camera.status.view.model) == (128, None)
        assert camera.snap(patterns=32, model=path).patterns == 32  # the new view fails on the old settings
        assert camera.snap(patterns=128, model=None).patterns == 128  # the old view fails on the new ones
    finally:
        camera.configure(model=None)


def test_concurrent_snaps_each_get_their_own_settings(camera):
    def take_snaps(client, exposure_ms, method):
        frames = [client.snap(exposure_ms=exposure_ms, method=method, patterns=32) for _ in range(3)]
        return {(frame.setup.exposure_ms, frame.method) for frame in frames}

    requested = [(1.1, "direct"), (1.2, "tikhonov"), (1.3, "direct")]
    with Camera.connect(camera.address, timeout_s=120) as other, ThreadPoolExecutor(3) as pool:
        results = pool.map(take_snaps, [camera, camera, other], *zip(*requested, strict=True))
        assert list(results) == [{values} for values in requested]


def test_a_conflicting_change_waits_for_the_snap(camera, eventually):
    with Camera.connect(camera.address, timeout_s=120) as other, ThreadPoolExecutor(1) as pool:
        snap = pool.submit(camera.snap, exposure_ms=1.25, patterns=512, method="direct")
        eventually(lambda: other.status.settings.exposure_ms == 1.25)
        other.configure(exposure_ms=1.05)
        assert (snap.result().setup.exposure_ms, other.status.settings.exposure_ms) == (1.25, 1.05)


def test_a_conflicting_change_ends_the_snap_of_a_stopped_camera(camera, eventually):
    with ThreadPoolExecutor(1) as pool:
        snap = pool.submit(camera.snap, exposure_ms=1.25, average=1000, method="direct")
        first_number = eventually(
            lambda: camera.frame and camera.frame.view.average == 1000 and camera.frame
        ).number
        eventually(lambda: camera.frame.number > first_number + 1)
        camera.configure(running=False)
        camera.configure(exposure_ms=1.05, running=True)
        with pytest.raises(spcam.SpcamError, match="changed exposure_ms"):
            snap.result()


def test_a_stream_follows_changes_after_its_first_frame(camera):
    with closing(camera.stream(exposure_ms=1.1)) as frames:
        assert next(frames).setup.exposure_ms == 1.1
        camera.configure(exposure_ms=1.2)
        assert any(frame.setup.exposure_ms == 1.2 for frame in frames)


def test_a_request_that_cannot_travel_is_refused_here(camera):
    for request in (lambda: camera.record("x.zarr", frames=2.5), lambda: camera.seek(2**70)):
        with pytest.raises(InputError, match="cannot be used"):
            request()
    assert camera.snap().finished


def test_white_reference_cube_and_alignment(camera, eventually):
    white = camera.capture_white()
    frame = camera.snap(reflectance=True)
    assert frame.unit == "reflectance"
    assert np.median(frame.image) == pytest.approx(1, rel=0.05)
    all_on = camera.raw_spectrum.mean()
    camera.configure(reflectance=False, alignment="all-off")
    assert camera.status.state == "aligning"
    present = camera.cube()
    assert present.cube[..., present.band].sum() == pytest.approx(white.image.sum(), rel=0.03)
    eventually(lambda: camera.raw_spectrum.mean() < all_on / 4)
    assert camera.snap().finished


def test_recordings_of_counted_frames_and_of_the_past(camera, tmp_path):
    camera.record(tmp_path / "two.zarr", frames=2)
    assert spcam.open(tmp_path / "two.zarr").frames == 2
    last = camera.snap()
    camera.keep_last(tmp_path / "past.zarr")
    assert last.time_s in spcam.open(tmp_path / "past.zarr").frame_times_s
    for refused in (camera.record, camera.keep_last):
        with pytest.raises(InputError, match="already exists"):
            refused(tmp_path / "two.zarr")
    (tmp_path / "file").touch()
    with pytest.raises(spcam.SpcamError, match="Cannot write"):
        camera.record(tmp_path / "file" / "inside.zarr")


def test_replay_controls_in_the_same_service(camera, tmp_path, eventually):
    camera.record(tmp_path / "three.zarr", frames=3)
    times_s = spcam.open(tmp_path / "three.zarr").frame_times_s
    with pytest.raises(InputError, match="no file"):
        camera.open_file(tmp_path / "absent.zarr")
    assert camera.status.playback is None
    camera.open_file(tmp_path / "three.zarr")
    assert (camera.frame.time_s, camera.status.playback.playing) == (times_s[0], False)
    camera.seek(99)
    camera.step(-1)
    assert (camera.frame.time_s, camera.status.playback.frame) == (times_s[1], 1)
    camera.configure(patterns=16, method="direct")
    assert (camera.frame.time_s, camera.frame.patterns, camera.frame.method) == (times_s[1], 16, "direct")
    with pytest.raises(InputError, match="replay"):
        camera.configure(exposure_ms=2)
    camera.play()
    eventually(lambda: camera.status.playback.ended and camera.frame.time_s == times_s[2])
    camera.use_rig()
    assert camera.snap().patterns == 128


@pytest.mark.parametrize("harm", ["kill", "suspend"])
def test_worker_and_recorder_are_restarted_and_nothing_is_lost(
    camera, tmp_path, child_named, eventually, harm
):
    camera.configure(running=False)
    camera.record(tmp_path / "run.zarr")
    before, frames = camera.status, []
    for frame in camera.stream(4):
        frames.append(frame)
        if len(frames) == 1:
            eventually(lambda: xarray.open_zarr(tmp_path / "run.zarr").sizes.get("reading"))  # or no gap
            for name in ("worker", "recorder"):
                getattr(child_named(name), harm)()
    camera.configure(running=False)
    camera.stop_recording()
    recording, status = spcam.open(tmp_path / "run.zarr"), camera.status
    assert [frame.time_s for frame in frames] == list(recording.frame_times_s[:4])
    assert recording.readings == status.totals.spectra - before.totals.spectra
    assert "recorder restarted" in [gap.reason for gap in recording.gaps]
    fault = "hung" if harm == "suspend" else "ended unexpectedly"
    for name in ("worker", "recorder"):
        assert any(f"{name} {fault}" in notice.text for notice in status.notices)


@pytest.mark.parametrize("fault", ["renamed", "renamed and killed", "replaced by an older copy"])
def test_a_moved_recording_continues_at_a_new_path(camera, tmp_path, child_named, eventually, fault):
    path, moved_path, next_path = (tmp_path / name for name in ("run.zarr", "moved.zarr", "run-part2.zarr"))
    camera.configure(running=False)
    camera.record(path)
    shutil.copytree(path, tmp_path / "copy", ignore=shutil.ignore_patterns("*.partial"))
    frames = []
    for frame in camera.stream():
        frames.append(frame)
        if not moved_path.exists() and camera.status.recording.frames:
            recorder = child_named("recorder")
            recorder.suspend()
            path.rename(moved_path)
            if fault == "replaced by an older copy":
                (tmp_path / "copy").rename(path)
            recorder.resume() if fault == "renamed" else recorder.kill()
        if camera.status.recording.path == str(next_path):
            break
    assert any(str(next_path) in problem for problem in camera.status.problems)
    with pytest.raises(spcam.SpcamError, match=r"run\.zarr was moved.*run-part2\.zarr"):
        camera.stop_recording()
    saved_times_s = {time_s for part in (moved_path, next_path) for time_s in spcam.open(part).frame_times_s}
    assert {frame.time_s for frame in frames} <= saved_times_s
    assert camera.status.recording.frames == len(saved_times_s)
    notices = [notice.text for notice in camera.status.notices if str(tmp_path) in notice.text]
    assert notices and not any("Saved" in text or "nothing is lost" in text for text in notices)


def test_ctrl_c_ends_a_counted_recording(camera, tmp_path, eventually, request):
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # background jobs ignore it
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, previous_handler))
    path = tmp_path / "run.zarr"

    def interrupt_after_a_frame():
        eventually(lambda: (state := camera.status.recording) and state.path == str(path) and state.frames)
        _thread.interrupt_main()

    with ThreadPoolExecutor(1) as pool, pytest.raises(KeyboardInterrupt):
        pool.submit(interrupt_after_a_frame)
        camera.record(path, frames=100_000)
    state = camera.status.recording
    assert not state.active and not state.error and xarray.open_zarr(path).closed
    assert spcam.open(path).frames == state.frames > 0


@pytest.mark.skipif(
    not hasattr(psutil, "RLIMIT_FSIZE"), reason="needs a limit on the size of a process's files"
)
def test_a_disk_that_takes_no_more_ends_the_recording_and_not_the_camera(
    camera, tmp_path, child_named, eventually
):
    camera.record(tmp_path / "run.zarr")
    eventually(lambda: xarray.open_zarr(tmp_path / "run.zarr").sizes["reading"] > 1024)
    child_named("recorder").rlimit(psutil.RLIMIT_FSIZE, (1000, 1000))
    eventually(lambda: not camera.status.recording.active)
    with pytest.raises(spcam.SpcamError, match="Cannot write the recording"):
        camera.stop_recording()
    assert spcam.open(tmp_path / "run.zarr").frames == camera.status.recording.frames
    assert spcam.open(tmp_path / "run.zarr").raw(0).counts.shape == (256, 2048)
    assert camera.snap().finished


def test_only_the_operators_account_is_admitted_by_default(camera):
    with closing(Connection(Address.parse(camera.address), token="")) as stranger:
        with Camera.connect(camera.address, timeout_s=120) as own:
            assert own.local and own.snap().finished
        assert not stranger.reached.is_set()


def test_malformed_messages_and_a_client_that_never_reads_harm_nothing(camera):
    with zmq.Context() as context, context.socket(zmq.DEALER) as socket:
        socket.linger = 0
        socket.plain_username, socket.plain_password = b"test", directory.locate(camera.address)[1].encode()
        socket.connect(f"tcp://{camera.address}")
        for parts in ([b""], [wire._PREFIX + b"\xc1", b"x"], [bytes(2**21)], wire.encode(messages.Hello(""))):
            socket.send_multipart(parts)
        assert socket.poll(60_000)
        assert len(list(camera.stream(2))) == 2
        queued = 0
        while socket.poll(0):
            queued += bool(socket.recv_multipart())
    assert queued <= 4


def test_a_dead_driver_is_restarted_and_is_no_slip(camera, tmp_path, child_named, eventually):
    camera.record(tmp_path / "run.zarr")
    told = camera.status.notices[-1].number if camera.status.notices else 0
    child_named("DMD").kill()

    def news():
        return " ".join(notice.text for notice in camera.status.notices if notice.number > told)

    eventually(lambda: "resumed" in news())
    assert "DMD" in news() and camera.snap().finished
    child_named("spectrometer").kill()  # in the middle of a block, which is then rejected
    eventually(lambda: "spectrometer" in news())
    camera.stop_recording()
    camera.open_file(tmp_path / "run.zarr", speed=100)
    camera.play()
    eventually(lambda: camera.status.playback.ended)
    assert camera.status.sync_losses == 0


def test_calibration_reports_progress_and_is_used(camera):
    before, progress = camera.setup.noise, []
    camera.calibrate(progress.append)
    assert progress[-1] == 1 and any(0 < share < 1 for share in progress)
    after = camera.snap().setup.noise
    assert not np.array_equal(after.dark_mean, before.dark_mean)
    assert after.dark_mean.mean() == pytest.approx(before.dark_mean.mean(), rel=0.05)


def test_a_rig_that_cannot_start_raises_its_error(tmp_path):
    (tmp_path / "rig.toml").write_text('[simulator]\ndefects = ["no-dmd"]')
    with pytest.raises(spcam.DeviceError, match="DMD"):
        Camera.open(tmp_path / "rig.toml")
