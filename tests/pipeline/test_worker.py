"""The worker, in this process, with reconstructors that take as long to build as the test says."""

import threading
from queue import Empty, SimpleQueue

import pytest
from msgspec.structs import replace

from spcam.errors import InputError
from spcam.imaging.engines import Engines
from spcam.imaging.imager import Imager
from spcam.imaging.view import View
from spcam.pipeline import messages as m
from spcam.pipeline.worker import Worker
from spcam.stream import Pairs


class GatedEngines(Engines):
    def __init__(self):
        super().__init__("cpu")
        self.gate = threading.Event()

    def _build(self, *key):
        assert self.gate.wait(200)
        return super()._build(*key)


class FakeLine:
    def __init__(self):
        self.incoming, self.sent = SimpleQueue(), []

    def put(self, *messages):
        self.incoming.put(
            [replace(each, read_at_s=1.0) if isinstance(each, Pairs) else each for each in messages]
        )

    def wait(self, timeout_s):
        try:
            self._batch = iter(self.incoming.get(timeout=max(timeout_s, 0)))
        except Empty:
            self._batch = iter(())
            return False
        return True

    def receive(self):
        yield from list(self._batch)

    def send(self, message):
        self.sent.append(message)
        return True

    def frames(self, delivered=False):
        return [
            each.frame for each in self.sent if isinstance(each, m.Rendered) and each.deliver >= delivered
        ]


@pytest.fixture
def working(make_bench, eventually, monkeypatch):
    monkeypatch.setattr("spcam.pipeline.worker._BATCH_S", 1e9)
    line, engines, stop, bench = FakeLine(), GatedEngines(), threading.Event(), make_bench(patterns=64)
    thread = threading.Thread(target=Worker(line, engines, "", lambda: None).run, args=[stop])
    thread.start()
    engines.gate.set()
    line.put(m.Begin(1, View(method="direct"), None, 0), m.Deliver(True, False), bench.setup)
    line.put(*bench.frame(bench.scene()))
    eventually(lambda: line.frames(delivered=True))
    engines.gate.clear()
    line.sent.clear()
    yield line, engines.gate, bench
    engines.gate.set()
    stop.set()
    thread.join()


def test_a_new_m_keeps_the_image_going_and_loses_no_frame(working, make_bench, eventually):
    line, gate, _ = working
    bench = make_bench(patterns=96)
    line.put(bench.setup, *bench.frame(bench.scene()), *bench.frame(bench.scene()))
    eventually(lambda: [frame for frame in line.frames() if frame.number == 1])
    assert not line.frames(delivered=True)
    gate.set()
    eventually(lambda: len(line.frames(delivered=True)) == 2)
    assert [(frame.number, frame.patterns) for frame in line.frames(delivered=True)] == [(0, 96), (1, 96)]


def test_the_old_method_draws_until_the_new_one_is_ready(working, eventually):
    line, gate, bench = working
    line.put(m.Job(7, m.ChangeView({"method": "tikhonov"})))
    line.put(*bench.frame(bench.scene()))
    assert eventually(line.frames)[0].method == "direct"
    gate.set()
    eventually(lambda: any(isinstance(each, m.Answer) for each in line.sent))
    assert (line.frames()[-1].method, line.frames()[-1].number) == ("tikhonov", 1)


def test_when_nobody_follows_a_backlog_is_drawn_once(working, eventually):
    line, _, bench = working
    line.put(m.Deliver(False, False), *(event for _ in range(10) for event in bench.frame(bench.scene())))
    assert [(frame.number, frame.finished) for frame in eventually(line.frames)] == [(10, True)]


def test_a_cube_waits_for_the_verdict(working, eventually):
    line, _, bench = working
    *pairs, verdict = bench.block(100 * bench.scene(), bench.setup.order[:32], frame=1, verified=False)
    line.put(*pairs, m.Job(7, m.GetCube()))
    eventually(line.frames)
    line.put(verdict)
    (answer,) = eventually(lambda: [each for each in line.sent if isinstance(each, m.Answer)])
    assert answer.frame.cube.mean() == pytest.approx(bench.scene().mean(), rel=1e-3)


def test_a_finished_frame_that_cannot_be_made_is_owned_up_to_once(working, eventually, monkeypatch):
    def refuse(_):
        raise InputError("too large")

    line, _, bench = working
    monkeypatch.setattr(Imager, "cube", refuse)
    line.put(m.Deliver(True, True), *bench.frame(bench.scene()), *bench.frame(bench.scene()))
    assert eventually(line.frames)[-1].number == 2  # the live image goes on
    (told,) = (each for each in line.sent if isinstance(each, m.Undelivered))
    assert told.failure.message == "too large"


def test_latency_counts_from_the_read_time_of_the_newest_pairs(working, eventually):
    line, _, bench = working
    for count, pairs in enumerate(bench.block(bench.scene(), bench.setup.order[:32], frame=1)[:2], 1):
        line.incoming.put([replace(pairs, read_at_s=float(count))])
        eventually(lambda count=count: len(line.frames()) >= count)
    shown = [(each.read_at_s, each.frame.progress) for each in line.sent if isinstance(each, m.Rendered)]
    assert shown == [(1.0, 0.25), (2.0, 0.5)]
