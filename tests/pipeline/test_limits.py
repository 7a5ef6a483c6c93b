"""What happens at each queue's limit, with a scripted rig and a worker played by the test."""

import threading
from contextlib import closing
from itertools import count
from queue import Queue
from types import SimpleNamespace

import pytest

import spcam
from spcam.pipeline import messages, recorder
from spcam.pipeline.network import Line
from spcam.pipeline.plan import LoadedRig, Plan
from spcam.pipeline.service import loop, recording, watchdog, workers
from spcam.pipeline.service.sources import Sources
from spcam.pipeline.service.tasks import Tasks
from spcam.settings import Settings
from spcam.source import Configure, Health, Quit, Schedule


class ScriptedRig:
    def __init__(self):
        self.commands, self.settings = Queue(), Settings(alignment="cross-hair")

    def load(self):
        return LoadedRig(self.settings, lambda _: self)

    def run(self, emit, commands):
        self.emit, done = emit, count(1)
        emit(Health(state="stopped", settings=self.settings))
        while not isinstance(command := commands.get(), Quit):
            if isinstance(command, Configure):
                self.settings = command.settings
                emit(Health(state="running", settings=command.settings, commands_done=next(done)))
            else:
                self.commands.put(command)


@pytest.fixture
def stage(request, monkeypatch, tmp_path, eventually):
    """A service, by default recording, whose worker confirms the first Setup and then nothing."""
    monkeypatch.setattr(
        workers,
        "Watchdog",
        lambda _: SimpleNamespace(check=str, heard=str, child=SimpleNamespace(kill=str)),
    )
    rig = ScriptedRig()
    plan = Plan(source=rig, **getattr(request, "param", {"record": str(tmp_path / "run.zarr")}))
    with (
        closing(loop.Service(plan, "token")) as served,
        closing(Line(served.hub.address, messages.ToWorker, "token")) as line,
    ):

        def until(condition):
            return eventually(lambda: served.step() or condition())

        until(lambda: line.send(messages.Progress(1, 1, "token", "here", "cpu", None)) and served.ready)
        yield SimpleNamespace(service=served, rig=rig, worker=line, until=until, path=tmp_path / "run.zarr")


@pytest.mark.parametrize("stage", [{"seconds": 0.1}], indirect=True)
def test_seconds_end_a_run_that_only_aligns(stage):
    stage.until(lambda: stage.service.spent)
    assert stage.rig.settings.alignment


@pytest.mark.parametrize("stage", [{"frames": 1}], indirect=True)
def test_a_run_of_counted_frames_leaves_the_alignment_picture(stage):
    assert (stage.rig.settings.alignment, stage.rig.settings.running) == (None, True)


@pytest.mark.parametrize("stage", [{}], indirect=True)
def test_a_workers_schedule_reaches_the_rig(stage):
    stage.worker.send(Schedule((3, 1)))
    stage.until(stage.rig.commands.qsize)
    assert stage.rig.commands.get() == Schedule((3, 1))


@pytest.mark.parametrize("stage", [{}], indirect=True)
def test_a_result_that_the_service_would_drop_is_refused_by_name(stage, monkeypatch):
    monkeypatch.setattr("spcam.pipeline.wire.MAX_MESSAGE_BYTES", 100)
    with pytest.raises(spcam.InputError, match="reconstruct --cube"):
        stage.worker.send(Schedule(tuple(range(200))))


@pytest.mark.parametrize("stage", [{}], indirect=True)
def test_a_frame_that_the_worker_cannot_deliver_ends_the_streams(stage):
    hub = stage.service.hub
    with closing(Line(hub.address, messages.ToClient, hub.token)) as client:

        def told(kind):
            return stage.until(lambda: [each for each in client.receive() if isinstance(each, kind)])

        stage.until(lambda: client.send(messages.Hello(hub.token)))
        client.send(messages.Request(0, messages.Follow(True, None)))
        told(messages.Reply)
        stage.worker.send(messages.Undelivered(1, messages.Failure("too large")))
        assert [each.failure.message for each in told(messages.Ended)] == ["too large"]


def test_a_refused_value_never_reaches_the_rig_with_a_concurrent_change():
    """The rig refuses patterns=0. The second change must not carry the first one's exposure."""
    sources, commands = Sources(None, str, str), []

    def answer(command):
        commands.append(command)
        rig.commands_sent += 1
        yield
        rig.commands_done += 1
        if command.settings.patterns:
            sources.health = Health(state="running", settings=command.settings)

    sources._present = rig = SimpleNamespace(ask=answer, failure=None, commands_sent=0, commands_done=0)
    tasks = Tasks()
    for changes in ({"patterns": 0, "exposure_ms": 9.0}, {"patterns": 64}):
        tasks.start(sources.configure(changes), lambda *_: None)
    while tasks:
        tasks.advance()
    assert commands[-1].settings == Settings(patterns=64)


def test_a_stuck_worker_is_skipped_ahead_and_the_recording_loses_nothing(stage, make_bench, monkeypatch):
    monkeypatch.setattr("spcam.pipeline.service.queues._WINDOW_BYTES", 200_000)
    monkeypatch.setattr(loop, "MAX_BEHIND_BYTES", 400_000)
    bench = make_bench(patterns=64)
    for event in [bench.setup, *(event for _ in range(50) for event in bench.frame(bench.scene()))]:
        stage.rig.emit(event)
    stage.until(lambda: any("cannot keep up" in notice.text for notice in stage.service.notices.latest))
    stage.service.recordings.finish_all()
    stage.until(lambda: not stage.service.recordings.open)
    assert spcam.open(stage.path).frames == 50


def test_a_recorder_too_far_behind_ends_the_recording_whole(stage, make_bench, monkeypatch):
    monkeypatch.setattr(recording, "MAX_BEHIND_BYTES", 40_000)
    bench = make_bench(patterns=64)
    for event in [bench.setup, *(event for _ in range(50) for event in bench.frame(bench.scene()))]:
        stage.rig.emit(event)
    state = stage.until(lambda: (state := stage.service.status.recording) and not state.active and state)
    assert "faster disk" in state.error and state.error in stage.service.status.problems
    assert 0 < spcam.open(stage.path).frames == state.frames < 50


def test_a_recorder_on_a_slow_disk_speaks_after_each_file(make_bench, monkeypatch, tmp_path):
    """A flush waits for a dozen files, without computing. Silent, the recorder would be taken for hung."""
    bench, stop, log = make_bench(patterns=64), threading.Event(), []
    events = [bench.setup, *bench.frame(bench.scene())]

    def send(written):
        log.append(written)
        if written.closed:
            stop.set()
        return True

    line = SimpleNamespace(send=send, wait=bool, receive=lambda: [*events, messages.Finish()], close=str)
    monkeypatch.setattr(recorder, "Line", type("Line", (), {"__class_getitem__": lambda *_: lambda *_: line}))
    monkeypatch.setattr(messages, "HEARTBEAT_S", 0)
    monkeypatch.setattr("os.fsync", lambda _: log.append("fsync"))
    recorder.main(stop, "127.0.0.1:1", "", "key", str(tmp_path / "run.zarr"), "", 0)
    story = "".join("f" if each == "fsync" else "s" for each in log).lstrip("f")
    assert story.count("f") > 10 and "ff" not in story
    assert log[-1].events == len(events)


def test_restarts_are_bounded():
    starts = []
    watch = watchdog.Watchdog(
        lambda: starts.append(1) or SimpleNamespace(name="worker", alive=False, kill=str)
    )
    with pytest.raises(spcam.SpcamError, match="5 restarts did not help"):
        while True:
            assert "restarted" in watch.check()
    assert len(starts) == 6
