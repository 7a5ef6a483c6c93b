"""The worker process: events in, frames out. It is the only part of the pipeline that imports torch."""

import platform
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from spcam.errors import SpcamError
from spcam.imaging.engines import Engines
from spcam.imaging.frame import Frame
from spcam.imaging.imager import Imager
from spcam.imaging.view import View
from spcam.imaging.white import White
from spcam.pipeline import directory
from spcam.pipeline import messages as m
from spcam.pipeline.changes import changed
from spcam.pipeline.network import ANSWER_S, Address, Line, no_answer
from spcam.pipeline.thinning import Thinning
from spcam.source import Schedule
from spcam.stream import Event, Pairs, Setup, Verdict

_REFRESH_S = 1 / 120  # the least rest between refreshes: few screens show more
_IDLE_S = 0.04  # what was not drawn at once is drawn when the stream pauses this long
_BATCH_S = 0.05  # when far behind, still draw this often
_CACHED_BUILD_S = 0.03
_POLL_BUILD_S = 0.005


@dataclass
class _Build:
    """A change of setup or view whose reconstructors are being built."""

    setup: Setup
    view: View
    future: Future[object]


class Worker:
    """Ingests everything that is queued, then draws once.

    Reconstructors are built in a second thread, and the old ones keep the live image going meanwhile.
    The events of a new setup are also held back, to be imaged properly once it is ready.
    """

    def __init__(
        self, line: Line[m.ToWorker], engines: Engines, token: str, engaged: Callable[[], None]
    ) -> None:
        self._line, self._engines, self._token, self._engaged = line, engines, token, engaged
        self._builder = ThreadPoolExecutor(1)
        self._reported_s = self._drawn_s = self._heard_s = 0.0
        self._deliver = m.Deliver(False, False)
        self._begin(m.Begin(0, View(), None, 0))

    def _begin(self, begin: m.Begin) -> None:
        self._session, self._repeated = begin.session, begin.repeated_events
        self._white = White(begin.white) if begin.white else None
        self._imager = Imager(engines=self._engines)
        self._imager.use(begin.view, self._white)
        self._setup: Setup | None = None
        self._thinning = Thinning()
        self._standing_in = False
        self._setup_build: _Build | None = None
        self._view_build: _Build | None = None
        self._checked_build: _Build | None = (
            None  # keeps a checked view's reconstructors alive until it is used
        )
        self._held: deque[Event] = deque()
        self._jobs: deque[m.Job] = deque()
        self._cube_jobs: list[int] = []
        self._failure: m.Failure | None = None
        self._events = self._reported = 0
        self._read_at_s = 0.0
        self._stale = self._urgent = False

    def run(self, stop: threading.Event) -> None:
        while not stop.is_set():
            self._wait()
            began_s = time.perf_counter()
            for message in self._line.receive():
                self._take(message)
                if self._heard_s - began_s > _BATCH_S:
                    break
            self._catch_up()
            self._do_jobs()
            if self._stale and (self._urgent or time.perf_counter() - self._heard_s >= _IDLE_S):
                self._draw()
            self._report()
        self._builder.shutdown(wait=False, cancel_futures=True)

    def _wait(self) -> None:
        if self._setup_build or self._view_build:
            self._line.wait(_POLL_BUILD_S)
            return
        self._line.wait(_IDLE_S if self._stale or not self._reported_s else m.HEARTBEAT_S / 2)

    def _take(self, message: m.ToWorker) -> None:
        if isinstance(message, m.Begin):
            self._begin(message)
            self._engaged()
        elif isinstance(message, m.Deliver):
            self._deliver = message
            return
        elif isinstance(message, m.Job):
            self._jobs.append(message)
        else:
            self._held.append(message)
            self._catch_up()
            if self._setup_build:
                self._show_meanwhile(message)
        self._heard_s = time.perf_counter()

    def _catch_up(self) -> None:
        """Image the held events, up to a Setup that is not yet ready."""
        while self._held:
            if isinstance(setup := self._held[0], Setup):
                if not self._setup_build:
                    self._setup_build = self._build(setup, self._imager.view)
                if not self._setup_build.future.done():
                    return
                self._setup, self._failure = setup, None
            self._events += 1
            try:
                self._ingest(self._held.popleft())
            except Exception as error:
                self._fail(error)
            self._setup_build = None

    def _build(self, setup: Setup, view: View) -> _Build:
        future = self._builder.submit(self._imager.prepare, setup, view)
        wait([future], _CACHED_BUILD_S)
        return _Build(setup, view, future)

    def _ingest(self, event: Event) -> None:
        finished = self._imager.ingest(event)
        self._note(event, finished)
        if finished and self._deliver.frames and self._events > self._repeated:
            self._deliver_frame()
        if isinstance(event, Verdict) and (blocks := self._imager.schedule()):
            self._line.send(Schedule(blocks, event.block))
        self._answer_cubes()

    def _deliver_frame(self) -> None:
        try:
            frame = self._imager.cube() if self._deliver.cubes else self._imager.preview()
            self._publish(frame, deliver=True)
        except Exception as error:  # the live image may well go on, but its followers must not wait for ever
            self._line.send(m.Undelivered(self._session, m.Failure.of(error)))
            self._deliver = m.Deliver(False, False)
            self._thinning = Thinning()  # the service has not seen that frame's setup

    def _show_meanwhile(self, event: Event) -> None:
        """Draw a held event with the patterns of the previous setup, whose reconstructors are at hand."""
        if isinstance(event, Setup):
            old = self._setup
            self._standing_in = False
            if not old or old.size != event.size:
                return
            event = replace(event, order=old.order, mode=old.mode, block_pairs=old.block_pairs)
        elif not self._standing_in:
            return
        with suppress(SpcamError):  # it will come up again, and be reported then
            self._note(event, self._imager.ingest(event))
            self._standing_in = True

    def _note(self, event: Event, finished: bool) -> None:
        """Decide whether the picture has changed, and whether it is to be drawn at once."""
        if isinstance(event, Pairs):
            # Pairs with no time of reading rush past on the way to a frame that was sought.
            self._stale, self._read_at_s = True, event.read_at_s
            self._urgent |= bool(event.read_at_s) and time.perf_counter() - self._drawn_s >= _REFRESH_S
        elif finished:
            self._stale = self._urgent = True
        elif not isinstance(event, Setup) and not (isinstance(event, Verdict) and event.verified):
            self._redraw()

    def _redraw(self) -> None:
        self._stale, self._urgent, self._read_at_s = True, True, 0.0

    def _draw(self) -> None:
        try:
            self._publish(self._imager.preview())
        except Exception as error:
            self._fail(error)
            self._stale = False

    def _fail(self, error: Exception) -> None:
        """To exit would only have a successor meet the same error, and in the end stop the recording."""
        self._failure = self._failure or m.Failure.of(error)

    def _publish(self, frame: Frame | None, deliver: bool = False) -> None:
        if frame:
            thin = self._thinning.thin(frame)
            self._line.send(m.Rendered(self._session, self._events, thin, self._read_at_s, deliver))
            self._reported, self._failure = self._events, None
        self._stale = self._urgent = False
        self._drawn_s = time.perf_counter()

    def _do_jobs(self) -> None:
        while self._jobs and not self._setup_build:
            job = self._jobs[0]
            failure = None
            try:
                if isinstance(job.action, m.GetCube):
                    self._cube_jobs.append(self._jobs.popleft().id)
                    self._answer_cubes()
                    continue
                if isinstance(job.action, m.UseWhite):
                    white = White(job.action.reference)
                    self._imager.use(self._imager.view, white)
                    self._white = white
                elif not self._change_view(job.action):
                    return
                if not isinstance(job.action, m.CheckView):
                    self._redraw()
                    self._draw()
            except Exception as error:
                failure = m.Failure.of(error)
            self._jobs.popleft()
            self._line.send(m.Answer(self._session, job.id, failure))

    def _change_view(self, change: m.ChangeView | m.CheckView) -> bool:
        """Returns whether it is done."""
        view = changed(self._imager.view, change.changes)
        if setup := change.setup if isinstance(change, m.CheckView) else self._setup:
            if not self._view_build or self._view_build.setup is not setup:
                self._view_build = self._build(setup, view)
            if not self._view_build.future.done():
                return False
            self._checked_build, self._view_build = self._view_build, None
            self._checked_build.future.result()
        if isinstance(change, m.ChangeView):
            self._imager.use(view, self._white)
            self._checked_build = None
        return True

    def _answer_cubes(self) -> None:
        """A cube waits for the verdict on the open block, so that it holds no unverified reading."""
        while self._cube_jobs and not self._imager.provisional:
            job = self._cube_jobs.pop()
            try:
                self._line.send(m.Answer(self._session, job, frame=self._imager.cube()))
            except Exception as error:
                self._line.send(m.Answer(self._session, job, m.Failure.of(error)))

    def _report(self) -> None:
        now = time.perf_counter()
        # Events count as dealt with only once drawn, so that the service knows when the picture is complete.
        events = self._reported if self._stale else self._events
        if events != self._reported or now - self._reported_s >= m.HEARTBEAT_S:
            host, device = platform.node(), self._imager.device
            progress = m.Progress(self._session, events, self._token, host, device, self._failure)
            if self._line.send(progress):
                self._reported, self._reported_s = events, now


def _get_ready() -> None:
    """Before offering to work, since importing torch takes seconds."""
    import spcam.reconstruction.reconstructor  # noqa: F401

    sys.setswitchinterval(0.0005)  # so that the building thread cannot keep the drawing one waiting


def main(stop: threading.Event, address: str, token: str, device: str) -> None:
    """The service's own worker. One thread, since the drivers need the other cores."""
    with closing(Line[m.ToWorker](Address.parse(address), m.ToWorker, token)) as line:
        _get_ready()
        Worker(line, Engines(device, threads=1), token, lambda: None).run(stop)


def join(
    stop: threading.Event, address: str | None, keys: Path | None, device: str, say: Callable[[str], None]
) -> None:
    """Work as a guest for the service at this address, whenever it is within reach."""
    located, token = directory.locate(address, keys)
    with closing(Line[m.ToWorker](located, m.ToWorker, token, keys)) as line:
        _get_ready()
        from spcam.reconstruction.devices import parse_device

        parse_device(device)  # a guest must not take over only to fail
        say(f"Waiting for the service at {located}. Ctrl-C stops.")
        complaint = threading.Timer(ANSWER_S, say, [f"{no_answer(located)} Still trying."])
        complaint.daemon = True
        complaint.start()

        def engaged() -> None:
            complaint.cancel()
            say(f"Working for {located}.")

        Worker(line, Engines(device), "", engaged).run(stop)
