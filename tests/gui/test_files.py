import math
import threading

import numpy as np
import pytest
import tifffile
from PyQt5.QtCore import QMimeData, QPoint, Qt, QUrl
from PyQt5.QtGui import QDragEnterEvent, QDropEvent
from PyQt5.QtTest import QTest
from PyQt5.QtWidgets import QApplication, QFileDialog

import spcam
from spcam import orders, walsh
from spcam.files.recorder import Recorder
from spcam.gui.reading_dialog import ReadingDialog

NOTE = "<b>leaf</b> & lamp"


def drop(user, path):
    """On the image, where people aim."""
    data = QMimeData()
    data.setUrls([QUrl.fromLocalFile(str(path))])
    for kind in (QDragEnterEvent, QDropEvent):
        event = kind(user.pixel(9, 9), Qt.CopyAction, data, Qt.LeftButton, Qt.NoModifier)
        QApplication.sendEvent(user.window.windowHandle(), event)


@pytest.fixture
def recording(camera, tmp_path):
    camera.record(tmp_path / "morning.zarr", NOTE, frames=8)
    return tmp_path / "morning.zarr"


def test_record_with_a_note_and_keep_the_past(user, window, camera, tmp_path):
    controls = window.top.recording
    user.type(controls.note, NOTE)
    user.click(controls.record)
    user.wait(lambda: "Recording 0:" in controls.record.text() and camera.status.recording.frames >= 2)
    user.click(controls.record)
    user.is_told(f"Saved {tmp_path}")
    (first,) = tmp_path.glob("*.zarr")
    user.press("k")
    user.is_told("Kept")
    (second,) = set(tmp_path.glob("*.zarr")) - {first}
    assert spcam.open(first).frames >= 2
    assert spcam.open(second).frames >= 1
    assert spcam.open(first).note == spcam.open(second).note == NOTE


def test_closing_waits_for_what_is_being_saved(user, window, camera, tmp_path, monkeypatch):
    closed, keep_last = threading.Event(), camera.keep_last
    monkeypatch.setattr(camera, "keep_last", lambda *given: closed.wait(120) and keep_last(*given))
    user.press("k")
    window.close()
    assert window.isVisible()
    closed.set()
    user.wait(lambda: not window.isVisible())
    (kept,) = tmp_path.glob("*.zarr")
    assert spcam.open(kept).frames >= 1


def test_save_the_image_and_the_cube(user, window, camera, tmp_path):
    camera.configure(method="direct")
    user.freeze()
    user.click(window.top.saving.image)
    user.name_file(tmp_path / "leaf 1.5mm")
    user.is_told("Saved the image")
    user.click(window.top.saving.cube)
    (tmp_path / "taken.hdr").write_text("mine")
    for name, refusal in (("cube.png", "cannot hold the cube"), ("taken", "taken.hdr already exists")):
        user.name_file(tmp_path / name)
        user.is_told(refusal)
    user.name_file(tmp_path / "cube.npy")  # it asks again, and has kept the cube
    user.is_told("Saved the cube")
    assert (tmp_path / "taken.hdr").read_text() == "mine"
    frame, (cube,) = window.image.frame, np.load(tmp_path / "cube.npy")
    tolerance = {"atol": 1e-3 * frame.image.max()}
    np.testing.assert_allclose(tifffile.imread(tmp_path / "leaf 1.5mm.tif"), frame.image, **tolerance)
    np.testing.assert_allclose(cube[..., frame.band].sum(-1), frame.image, **tolerance)


def test_save_the_colour_view(user, window, camera, tmp_path):
    camera.configure(method="direct", colour=True)
    user.sees(lambda frame: frame.colour is not None)
    user.freeze()
    user.click(window.top.saving.image)
    user.name_file(tmp_path / "leaf.ome.tif")
    user.is_told("Saved the image")
    expected = window.image.frame.colour.transpose(2, 0, 1)
    saved = tifffile.imread(tmp_path / "leaf.ome.tif")
    np.testing.assert_allclose(saved, expected, atol=1e-3 * expected.max())


def test_open_step_scrub_play_and_go_back(user, window, camera, recording):
    bar, times_s = window.replay_bar, spcam.open(recording).frame_times_s

    def shows(number):
        user.sees(lambda frame: frame.finished and frame.time_s == times_s[number])
        user.reads(bar.position, f"Frame {number + 1} of 8")

    user.click(window.top.open)
    user.name_file(recording)
    shows(0)
    assert NOTE in window.replay.about.toPlainText()
    assert "morning.zarr" in window.windowTitle()
    assert not window.acquisition.isVisible()
    user.click(bar.forward)
    user.press(Qt.Key_Right)
    shows(2)
    user.click(bar.back)
    shows(1)
    middle = bar.slider.mapTo(window, bar.slider.rect().center())
    user.drag(middle, middle + QPoint(bar.slider.width(), 0))
    shows(7)

    user.choose(window.reconstruction.method, "direct")
    user.type(window.replay.patterns, "16")
    user.press(Qt.Key_Return)
    user.sees(lambda frame: (frame.method, frame.patterns, frame.time_s) == ("direct", 16, times_s[7]))

    user.choose(window.replay.mode, "track")
    user.sees(lambda frame: frame.view.mode == "track" and frame.time_s == times_s[7])

    user.press(Qt.Key_Home)
    shows(0)
    user.choose(bar.speed, 0.1)
    user.press(Qt.Key_Space)
    user.reads(window.health.values["State"], "Playing")
    user.press(Qt.Key_Space)
    user.reads(window.health.values["State"], "Paused")
    assert camera.status.playback.speed == 0.1
    user.choose(bar.speed, 10.0)
    user.press(Qt.Key_Space)
    shows(7)

    user.click(window.replay.to_rig)
    user.reads(window.health.values["State"], "Running")
    assert not bar.isVisible()


def test_a_new_window_logs_old_news_without_showing_it(camera, recording, operate):
    messages = operate(camera).window.messages
    assert f"Saved {recording}" in messages.log.toPlainText()
    assert "Saved" not in messages.text()


def test_a_recording_of_nothing_does_not_pass_for_the_last_image(user, window, camera, tmp_path):
    with Recorder(tmp_path / "empty.zarr") as recorder:
        recorder.write(camera.setup)
    drop(user, tmp_path / "empty.zarr")
    user.reads(window.image.veil.title, "No readings")
    user.reads(window.replay_bar.position, "No finished frame")


def test_dropped_plain_readings_ask_for_their_order(user, window, tmp_path):
    scene = np.zeros((32, 32))
    scene[4:12, 20:28] = 50
    np.savetxt(
        tmp_path / "plain.txt",
        walsh.split_patterns(orders.named_order("zigzag", 32), 32).reshape(-1, 1024) @ scene.ravel(),
    )
    np.savetxt(tmp_path / "order.txt", orders.named_order("zigzag", 32), "%d")
    drop(user, tmp_path / "plain.txt")
    dialog = user.dialog(ReadingDialog)
    QTest.keyClicks(dialog.order, "no such order")
    QTest.keyClick(dialog, Qt.Key_Return)
    dialog = user.dialog(ReadingDialog)
    assert "no such order" in dialog.reason.text()
    dialog.order.setEditText(str(tmp_path / "order.txt"))
    QTest.keyClick(dialog, Qt.Key_Return)

    frame = user.sees(lambda frame: frame.setup.channels == 1 and frame.finished)
    np.testing.assert_allclose(frame.image, scene, atol=2)
    user.reads(window.spectrum.plot.hint, "one channel")
    user.wait(lambda: window.health.values["State"].text() == "Paused")
    user.wait(lambda: not window.top.simulated.isVisible())
    user.wait(lambda: not window.image.displays["colour"].isEnabled())


def test_a_bad_file_is_refused_in_plain_text_and_the_rig_goes_on(user, window, camera, tmp_path):
    path = tmp_path / "a&amp;b.pkl"
    path.write_bytes(b"0")
    drop(user, path)
    user.is_told("a&amp;b.pkl is a pickle")
    assert window.messages.textFormat() == Qt.PlainText
    assert camera.status.state == "running"


def test_recordings_go_to_the_chosen_folder(user, window, tmp_path):
    (folder := tmp_path / "today").mkdir()
    window.top.recording.choose_folder.trigger()
    user.dialog(QFileDialog)
    user.name_file(folder)
    user.press("k")
    user.is_told("Kept")
    assert len(list(folder.glob("*.zarr"))) == 1


def test_stepping_through_a_tracked_recording_shows_what_playing_does(user, window, camera, tmp_path):
    camera.configure(mode="track")
    camera.record(tmp_path / "video.zarr", frames=3)
    camera.open_file(tmp_path / "video.zarr", speed=math.inf)
    *_, played = camera.stream()
    camera.open_file(tmp_path / "video.zarr")
    user.reads(window.replay_bar.position, "Frame 1 of 3")
    for number in (2, 3):
        user.click(window.replay_bar.forward)
        user.reads(window.replay_bar.position, f"Frame {number} of 3")
    stepped = user.sees(lambda frame: frame.finished and frame.time_s == played.time_s)
    np.testing.assert_allclose(stepped.image, played.image, atol=1e-3 * played.image.max())
