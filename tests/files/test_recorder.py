import errno
import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import xarray

import spcam
from spcam.files import layout, recorder, zarr_store
from spcam.files.recorder import Recorder
from spcam.settings import Zoom
from spcam.stream import Gap, Pairs, Verdict

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def small_chunks(monkeypatch):
    """Blocks and frames then straddle chunks."""
    for dimension, rows in {"reading": 50, "event": 7, "finished_frame": 2}.items():
        monkeypatch.setitem(layout.CHUNK_ROWS, dimension, rows)


@pytest.fixture
def no_automatic_flush(monkeypatch):
    monkeypatch.setattr(recorder, "FLUSH_EVERY_S", float("inf"))


def rows_of(events):
    return np.concatenate([event.counts for event in events if isinstance(event, Pairs)])


def test_xarray_reads_counts_and_labels(lab, tmp_path, small_chunks):
    setup = lab.setup(wavelengths_nm=np.array([450.0, 550.0, 650.5]), noise=spcam.Noise([1, 2, 3], 700, 16))
    events = [*lab.events(setup, 2, reject={1}), Gap(time_s=2.5, reason="unplugged")]
    events += list(lab.events(setup, 1, first_frame=3))[:3]
    stored = xarray.open_zarr(lab.record(tmp_path / "run é 1.zarr", events, 'Ångström\'s "note"'))

    assert stored.counts.dims == ("reading", "wavelength") and stored.counts.dtype == np.float32
    np.testing.assert_array_equal(stored.counts, rows_of(events))
    assert stored.wavelength.values.tolist() == [450, 550, 650.5]
    assert stored.status.values.tolist() == [1] * 64 + [2] * 64 + [1] * 192 + [0] * 32
    assert stored.half.values.tolist() == [0, 1] * 176
    assert stored.frame.values.tolist() == [0] * 192 + [1] * 128 + [3] * 32
    assert stored.setup.values.tolist() == [0] * 320 + [1] * 32
    np.testing.assert_array_equal(stored.pattern[192:320], setup.order.repeat(2))
    assert json.loads(stored.setup_json.values[0])["noise"]["gain"] == [1, 2, 3]
    assert (stored.gap_time_s.item(), stored.gap_reason.values[0]) == (2.5, "unplugged")
    assert (stored.note, stored.spcam_format) == ('Ångström\'s "note"', 2)
    xarray.testing.assert_identical(stored, xarray.open_zarr(tmp_path / "run é 1.zarr", consolidated=False))


def test_any_float_survives(lab, tmp_path):
    events = list(lab.events(lab.setup(), 1))
    events[1].counts[:2] = [[0.1, -1e-40, 3e38], [np.nan, np.inf, 0]]
    stored = xarray.open_zarr(lab.record(tmp_path / "a", events))
    assert stored.counts.values.tobytes() == rows_of(events).tobytes()


@pytest.mark.parametrize("mode", ["frames", "track"])
def test_events_come_back_exactly(lab, tmp_path, small_chunks, mode):
    first = lab.setup(
        mode=mode,
        noise=spcam.Noise(1.5, [1, 2, 3], 4),
        lit_channels=np.array([True, False, True]),
        nonlinearity=(0.9, 1e-6),
        zoom=Zoom(2, 0.25, 0.5),
        description={"detector": "Flame"},
    )
    events = [*lab.events(first, 2, piece=5, reject={0, 3}), Gap(time_s=2.0, reason="stopped")]
    events += lab.events(lab.setup(64, 40, exposure_ms=2.0), 2, first_frame=2)
    recording = spcam.open(lab.record(tmp_path / "a", events))

    assert lab.plain(recording.events()) == lab.plain(events)
    assert recording.setup.lit_channels.dtype == bool and recording.messages == []
    np.testing.assert_allclose(recording.frame_times_s, [127 / 128, 255 / 128, 239 / 80, 319 / 80])
    assert [setup.size for setup in recording.setups(range(4)).values()] == [32, 64]
    for frame in (1, 2, 3):
        setup, *rest = recording.events(frame)
        start = next(n for n, event in enumerate(events) if getattr(event, "frame", None) == frame)
        assert setup.size == (32 if frame == 1 else 64) and lab.plain(rest) == lab.plain(events[start:])
    np.testing.assert_array_equal(recording.raw(0).counts, lab.readings(lab.scene(32, 3), first.order))


@pytest.mark.parametrize("mode", ["frames", "track"])
@pytest.mark.parametrize("skipped", [2, 5, 7, 9])
def test_a_frame_joined_half_way_is_unfinished(lab, tmp_path, skipped, mode):
    setup, *events = lab.events(lab.setup(mode=mode), 3)
    recording = spcam.open(lab.record(tmp_path / "a", [setup, *events[skipped:-1]]))
    assert recording.frames == 1 == sum(getattr(event, "ends_frame", False) for event in recording.events())
    assert recording.raw(0).times_s[0] == 1
    assert "The unfinished last frame is left out." in recording.messages


def test_the_store_is_whole_after_every_file_operation(lab, tmp_path, small_chunks, monkeypatch):
    events = list(lab.events(lab.setup(patterns=32, wavelengths_nm=np.arange(3.0)), 1, piece=16))
    path, replace, seen = tmp_path / "a", Path.replace, set()

    def replace_and_look(staged, target):
        replace(staged, target)
        if path.exists() and target.parent.name in ("a", "counts", "status", "wavelength"):
            stored = xarray.open_zarr(path).load()
            rows = stored.sizes["reading"]
            if rows:
                np.testing.assert_array_equal(stored.counts, rows_of(events)[:rows])
            seen.add(rows)

    monkeypatch.setattr(recorder, "FLUSH_EVERY_S", 0)
    writer = Recorder(path)
    assert xarray.open_zarr(path).load().counts.size == 0
    monkeypatch.setattr(Path, "replace", replace_and_look)
    for event in events:
        writer.write(event)
    assert seen == {0, 32, 64}


def test_no_chunk_is_replaced_before_its_successor_is_on_disk(lab, tmp_path, monkeypatch, synced):
    replace, safe = Path.replace, {}

    def replace_and_note(staged, target):
        safe[f"{target.parent.name}/{target.name}"] = staged.stat().st_ino in synced
        synced.discard(staged.stat().st_ino)
        replace(staged, target)

    monkeypatch.setattr(Path, "replace", replace_and_note)
    lab.record(tmp_path / "a", lab.events(lab.setup(), 1))
    assert safe["a/.zmetadata"] and safe["counts/0.0"] and safe["event_json/0"] and safe["frame_event/0"]


def test_a_killed_recorder_leaves_a_readable_store(tmp_path):
    script = """if True:
        import itertools, sys, time
        import numpy as np
        from spcam.files import recorder
        from spcam.stream import Pairs, Setup
        recorder.FLUSH_EVERY_S = 0
        writer = recorder.Recorder(sys.argv[1])
        writer.write(Setup(size=32, order=np.arange(1), patterns=1, channels=1))
        for n in itertools.count():
            rows = np.array([2.0 * n, 2 * n + 1])
            writer.write(Pairs(block=0, frame=0, indices=np.arange(1), counts=rows[:, None], times_s=rows))
            print(writer.events, flush=True)
    """
    with subprocess.Popen([sys.executable, "-c", script, tmp_path / "a"], stdout=subprocess.PIPE) as child:
        while int(child.stdout.readline()) < 20:
            pass
        child.kill()
    counts = xarray.open_zarr(tmp_path / "a").counts.values[:, 0]
    assert len(counts) >= 38 and counts.tolist() == list(range(len(counts)))
    assert "interrupted" in spcam.open(tmp_path / "a").messages[0]


def test_writing_flushes_by_itself(lab, tmp_path, monkeypatch):
    monkeypatch.setattr(recorder, "FLUSH_EVERY_S", 0.05)
    setup, first, second, *_ = lab.events(lab.setup(), 1)
    writer = Recorder(tmp_path / "a")
    writer.write(setup)
    writer.write(first)
    time.sleep(recorder.FLUSH_EVERY_S + 0.05)
    writer.write(second)
    assert xarray.open_zarr(tmp_path / "a").status.values.tolist() == [layout.PENDING] * 32


@pytest.mark.parametrize("flushed", [0, 1, 3, 6, 8, 11])
def test_resuming_loses_and_doubles_nothing(lab, tmp_path, small_chunks, no_automatic_flush, flushed):
    events = list(lab.events(lab.setup(), 3))
    crashed = Recorder(tmp_path / "a", "kept")
    for number, event in enumerate(events[: flushed + 9]):
        if number == flushed:
            crashed.flush()
        crashed.write(event)
    with Recorder(tmp_path / "a", resume=True) as resumed:
        assert resumed.events == crashed.events == flushed
        for event in events[flushed:]:
            resumed.write(event)

    recording = spcam.open(tmp_path / "a")
    assert lab.plain(event for event in recording.events() if not isinstance(event, Gap)) == lab.plain(events)
    assert (recording.frames, recording.note) == (3, "kept")
    assert [gap.reason for gap in recording.gaps] == ["recorder restarted"] * (flushed > 0)
    assert (xarray.open_zarr(tmp_path / "a").status == layout.VERIFIED).all()


@pytest.mark.parametrize("resume", [False, True])
def test_nothing_is_overwritten(lab, tmp_path, resume):
    (tmp_path / "file").write_text("data")
    (tmp_path / "folder").mkdir()
    lab.record(tmp_path / "closed", lab.events(lab.setup(), 1))
    for name in ("file", "folder", "closed"):
        with pytest.raises(spcam.InputError, match="already exists"):
            Recorder(tmp_path / name, resume=resume)
    assert (tmp_path / "file").read_text() == "data" and spcam.open(tmp_path / "closed").frames == 1


@pytest.mark.parametrize("files_that_fit", [0, 3, 9, 14, 30, 45])
def test_a_full_disk_ends_it_and_leaves_it_readable(lab, tmp_path, monkeypatch, files_that_fit):
    monkeypatch.setattr(recorder, "FLUSH_EVERY_S", 0)
    events = list(lab.events(lab.setup(), 2))
    writer, real_open, room = Recorder(tmp_path / "a"), Path.open, iter(range(files_that_fit))
    for event in events[:11]:
        writer.write(event)

    def open_until_full(path, mode="r", *args, **options):
        if mode == "wb" and next(room, None) is None:
            real_open(path, mode).close()
            raise OSError(errno.ENOSPC, "No space left on device")
        return real_open(path, mode, *args, **options)

    monkeypatch.setattr(Path, "open", open_until_full)
    with pytest.raises(spcam.SpcamError, match=r"disk is full.*can be read"):
        for event in events[11:]:
            writer.write(event)
    writer.close()
    assert spcam.open(tmp_path / "a").frames == 1
    counts = xarray.open_zarr(tmp_path / "a", consolidated=False).counts
    np.testing.assert_array_equal(counts, rows_of(events)[: len(counts)])


@pytest.mark.parametrize("held", ["0.0", "0", ".zmetadata", ".zarray"])
def test_a_file_held_by_a_reader_only_delays_it(lab, tmp_path, small_chunks, monkeypatch, held):
    events = list(lab.events(lab.setup(), 1))
    writer, replace = Recorder(tmp_path / "a"), Path.replace

    def replace_as_on_windows(staged, target):
        if target.name == held and target.parent.name in ("a", "counts", "status"):
            raise PermissionError(errno.EACCES, "Access is denied")
        return replace(staged, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", replace_as_on_windows)
        for event in events:
            writer.write(event)
        writer.flush()
        assert writer.events < len(events)
        counts = xarray.open_zarr(tmp_path / "a").counts
        assert not counts.size or np.array_equal(counts, rows_of(events)[: len(counts)])
    writer.close()
    assert lab.plain(spcam.open(tmp_path / "a").events()) == lab.plain(events)
    assert (xarray.open_zarr(tmp_path / "a").status == layout.VERIFIED).all()


def test_a_lock_that_never_ends_is_an_error(lab, tmp_path, monkeypatch):
    def refuse(*_):
        raise PermissionError(errno.EACCES, "Access is denied")

    writer = Recorder(tmp_path / "a")
    monkeypatch.setattr(zarr_store, "LOCK_PATIENCE_S", 0.1)
    monkeypatch.setattr(Path, "replace", refuse)
    with pytest.raises(spcam.SpcamError, match="Access is denied"):
        writer.close()


def test_an_interrupt_within_a_write_is_never_published(lab, tmp_path, monkeypatch):
    events, extend = list(lab.events(lab.setup(), 1)), zarr_store.GrowingColumn.extend

    def extend_then_interrupt(column, *values):
        extend(column, *values)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), Recorder(tmp_path / "a") as writer:
        for event in events[:2]:
            writer.write(event)
        writer.flush()
        monkeypatch.setattr(zarr_store.GrowingColumn, "extend", extend_then_interrupt)
        writer.write(events[2])
    np.testing.assert_array_equal(xarray.open_zarr(tmp_path / "a").counts, events[1].counts)


def test_another_detector_ends_the_recording(lab, tmp_path):
    with pytest.raises(spcam.SpcamError, match="5 channels, not 3"):
        lab.record(tmp_path / "a", [*lab.events(lab.setup(), 1), lab.setup(channels=5)])
    assert spcam.open(tmp_path / "a").frames == 1


def test_a_block_that_lacks_pairs_is_not_verified(lab, tmp_path):
    events = list(lab.events(lab.setup(patterns=32), 1))
    del events[2]
    assert isinstance(events[-1], Verdict) and spcam.open(lab.record(tmp_path / "a", events)).frames == 0
    assert (xarray.open_zarr(tmp_path / "a").status == layout.PENDING).all()


def test_a_newer_format_is_refused(lab, tmp_path):
    metadata = lab.record(tmp_path / "a", lab.events(lab.setup(), 1)) / ".zmetadata"
    metadata.write_text(metadata.read_text().replace('"spcam_format": 2', '"spcam_format": 3'))
    with pytest.raises(spcam.InputError, match=r"version 3.*Upgrade"):
        spcam.open(tmp_path / "a")


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_bytes(path.read_bytes()[:40])])
def test_a_lost_chunk_is_never_read_as_zeros(lab, tmp_path, small_chunks, damage):
    damage(lab.record(tmp_path / "a", lab.events(lab.setup(), 2)) / "counts" / "3.0")
    recording = spcam.open(tmp_path / "a")
    assert recording.raw(0).counts.shape == (128, 3)
    with pytest.raises(spcam.InputError, match=r"counts/3\.0 is missing or damaged"):
        recording.raw(1)


def flip_bit(path, bit_index):
    content = bytearray(path.read_bytes())
    content[bit_index // 8] ^= 1 << bit_index % 8
    path.write_bytes(content)


def test_a_flipped_bit_in_any_chunk_is_detected(lab, tmp_path):
    path, rng = lab.record(tmp_path / "a", lab.events(lab.setup(), 2)), np.random.default_rng(0)
    chunks = sorted(path.glob("*/[0-9]*"))
    assert len(chunks) > 10
    for chunk in chunks:
        for bit_index in [0, *rng.integers(8 * chunk.stat().st_size, size=10)]:
            flip_bit(chunk, bit_index)
            with pytest.raises(
                spcam.InputError, match=f"{chunk.parent.name}/{chunk.name} is missing or damaged"
            ):
                zarr_store.Column(zarr_store.Store(path), chunk.parent.name).read()
            flip_bit(chunk, bit_index)
    flip_bit(path / "counts" / "0.0", 2000)
    with pytest.raises(spcam.InputError, match="damaged"):
        spcam.open(path).raw(0)
    with pytest.raises(RuntimeError, match="checksum"):
        xarray.open_zarr(path).load()


def test_a_flipped_bit_in_an_array_header_is_detected(lab, tmp_path):
    metadata = lab.record(tmp_path / "a", lab.events(lab.setup(), 1)) / ".zmetadata"
    flip_bit(metadata, 8 * metadata.read_bytes().index(b"<f4") + 1)  # makes the counts big-endian
    with pytest.raises(spcam.InputError, match="fails its checksum"):
        spcam.open(tmp_path / "a")


@pytest.mark.parametrize("replacement", [None, "another recording", "an older copy"])
def test_nothing_is_acknowledged_once_the_directory_is_moved(lab, tmp_path, no_automatic_flush, replacement):
    path, events = tmp_path / "a", list(lab.events(lab.setup(), 2))
    writer = Recorder(path, recording_id="first")
    shutil.copytree(path, tmp_path / "an older copy")
    other = Recorder(tmp_path / "another recording", recording_id="second")
    for each, count in ((writer, 11), (other, 21)):
        for event in events[:count]:
            each.write(event)
        each.flush()
    path.rename(tmp_path / "moved")
    if replacement:
        shutil.copytree(tmp_path / replacement, path)
    contents = {file: file.read_bytes() for file in path.rglob("*") if file.is_file()}

    with pytest.raises(zarr_store.StoreMovedError):
        writer.write(events[11])
        writer.flush()
    with pytest.raises(zarr_store.StoreMovedError):
        Recorder(path, resume=True, recording_id="first", acknowledged_event_count=11)
    assert writer.events == 11 and spcam.open(tmp_path / "moved").frames == 1
    assert contents == {file: file.read_bytes() for file in path.rglob("*") if file.is_file()}


def test_a_closed_recording_is_resumed_only_with_its_id(lab, tmp_path):
    path, events = tmp_path / "a", list(lab.events(lab.setup(), 2))
    with Recorder(path, recording_id="first") as writer:
        for event in events[:11]:
            writer.write(event)
    with pytest.raises(spcam.InputError, match="already exists"):
        Recorder(path, resume=True, recording_id="second")
    with Recorder(path, resume=True, recording_id="first", acknowledged_event_count=11) as writer:
        assert not xarray.open_zarr(path).closed
        for event in events[11:]:
            writer.write(event)
    assert spcam.open(path).frames == 2


def test_readings_before_the_first_setup_are_refused(lab, tmp_path):
    with Recorder(tmp_path / "a") as writer, pytest.raises(spcam.InputError, match="begin with a Setup"):
        writer.write(list(lab.events(lab.setup(), 1))[1])
    assert writer.events == 0


def test_an_interrupted_version_1_recording_is_resumed_in_its_own_format(lab, tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("recording-v1.zip"), tmp_path)
    path = tmp_path / "v1.zarr"
    metadata = path / ".zmetadata"
    metadata.write_text(metadata.read_text().replace('"closed": true', '"closed": false'))
    events = list(lab.events(lab.setup(channels=2), 1, first_frame=9))
    with Recorder(path, resume=True) as writer:
        for event in events:
            writer.write(event)
    stored = xarray.open_zarr(path)
    assert (spcam.open(path).frames, stored.spcam_format) == (4, 1)
    np.testing.assert_array_equal(stored.counts[128:], rows_of(events))


def test_a_part_that_xarray_saved_again_is_refused(lab, tmp_path):
    stored = xarray.open_zarr(lab.record(tmp_path / "a", lab.events(lab.setup(), 2)), chunks=None)
    part = stored.isel(reading=slice(200)).drop_encoding()
    part.to_zarr(tmp_path / "2", zarr_format=2)
    part[["counts"]].to_zarr(tmp_path / "3", zarr_format=3, consolidated=False)
    for version, cause in ((2, "another program"), (3, "Zarr 3")):
        with pytest.raises(spcam.InputError, match=cause):
            spcam.open(tmp_path / str(version))


def test_version_1_still_opens(lab, tmp_path):
    """The archive was written by the first release. Never make it again."""
    shutil.unpack_archive(Path(__file__).with_name("recording-v1.zip"), tmp_path)
    recording = spcam.open(tmp_path / "v1.zarr")
    setup = recording.setup
    assert (recording.frames, recording.note, recording.readings) == (3, "version 1", 128)
    assert (setup.size, setup.patterns, setup.exposure_ms, setup.zoom) == (32, 16, 1.5, Zoom(2, 0.25, 0.5))
    assert setup.noise.gain.tolist() == [1.5, 2.0] and setup.wavelengths_nm.tolist() == [500, 600]
    assert recording.gaps == [Gap(time_s=2.0, reason="unplugged")] and recording.raw(2).setup.mode == "track"
    assert [event.verified for event in recording.events() if isinstance(event, Verdict)] == [0, 1, 1, 1]
    raw = recording.raw(0)
    assert raw.indices[:4].tolist() == [0, 1, 32, 2] and raw.counts[:2].tolist() == [[2221, 2233], [0, 0]]
