"""The service: takes the source's events, and hands them to the worker, the recorder and the clients."""

import itertools
import math
import secrets
import sys
import threading
import time
from contextlib import closing
from pathlib import Path
from typing import Any

import msgspec
import zmq

from spcam.errors import InputError, SpcamError
from spcam.imaging.frame import Frame
from spcam.imaging.view import View
from spcam.pipeline import directory
from spcam.pipeline import messages as m
from spcam.pipeline.changes import changed
from spcam.pipeline.plan import Plan
from spcam.pipeline.service.clients import Clients
from spcam.pipeline.service.hub import Hub, Peer
from spcam.pipeline.service.meter import Meter
from spcam.pipeline.service.notices import Notices
from spcam.pipeline.service.recordings import Recordings
from spcam.pipeline.service.report import status_of
from spcam.pipeline.service.requests import Requests
from spcam.pipeline.service.source_thread import News, NewsInbox
from spcam.pipeline.service.sources import MEASURING, Sources
from spcam.pipeline.service.tasks import Task, Tasks
from spcam.pipeline.service.workers import MAX_BEHIND_BYTES, Workers
from spcam.pipeline.status import Status
from spcam.source import RawSpectrum, Schedule
from spcam.stream import Event, Setup

_STATUS_S = 0.1
_MESSAGES_PER_STEP = 100  # so that a flood from one peer cannot keep the source's events waiting
_MAX_REQUESTS = 256
_REPLAY_AHEAD_FRAMES, _REPLAY_AHEAD_BYTES = 4, 32 * 2**20
_RELEASE_S = 15.0  # for a rig to let go of its devices


class Service:
    """Call `step` over and over from one thread, then `close`. Nothing in it waits for another process."""

    def __init__(self, plan: Plan, token: str = "") -> None:
        view = changed(View(), plan.view)
        self._plan = plan
        self.hub = hub = Hub(token or secrets.token_hex(16), plan.listen, plan.keys)
        self._entry = directory.publish(directory.Entry(hub.token, hub.address, hub.outer_address))
        self.meter, self.notices = Meter(), Notices()
        self.notify = self.notices.add
        self.status = Status(view=view)
        self.ready = False
        self._fatal: m.Failure | None = None
        self._spent = False  # the plan's frames or seconds are over
        self._end_s = math.inf
        self._status_s = 0.0
        self._inbox, self._tasks = NewsInbox(), Tasks()
        self._workers = Workers(hub, view, plan.device, self)
        self._clients = Clients(hub)
        self.recordings = Recordings(hub, self.notify)
        self._sources = Sources(self._inbox, self.notify, self._switched)
        self._requests = Requests(self._sources, self._workers, self.recordings, self._clients)
        self._poller = zmq.Poller()
        for socket in (self._inbox.bell, hub.socket, hub.door):
            self._poller.register(socket, zmq.POLLIN)
        self._tasks.start(self._start_up(), self._started)

    @property
    def failure(self) -> m.Failure | None:
        """Why nothing more will be acquired, if that is so."""
        return self._fatal or self._sources.failure

    @property
    def spent(self) -> bool:
        """The plan's frames or seconds are acquired and on show."""
        return self._spent and not len(self._workers.feed)

    @property
    def played_out(self) -> bool:
        """A replay has reached its end, and that is on show."""
        return bool(self._sources.playback and self._sources.playback.ended and not len(self._workers.feed))

    @property
    def frame(self) -> Frame | None:
        return self._clients.frame

    def _start_up(self) -> Task[None]:
        """Acquisition begins only when the worker and the recorder are ready."""
        plan, sources = self._plan, self._sources
        recording = self.recordings.start(Path(plan.record), plan.note, None) if plan.record else None
        if isinstance(plan.source, m.Open):
            yield from sources.open_file(plan.source)
            yield from sources.control_replay(m.Pause())  # answered after the first Setup is out
            self._check_first_patterns()
            yield from self._requests.imaged()
        else:
            sources.rig = plan.source.load()
            settings = changed(sources.rig.settings, plan.settings)
            yield from self._requests.open_rig(settings)
        if recording:
            yield from self.recordings.started(recording)
        if not sources.playback:
            yield from sources.configure(MEASURING if plan.frames else {"running": settings.running})
        elif plan.play:
            yield from sources.control_replay(m.Play())
        self._end_s = time.monotonic() + (plan.seconds or math.inf)

    def _check_first_patterns(self) -> None:
        wanted, setup = self._workers.view.first_patterns, self._clients.setup
        if wanted and setup and wanted > len(setup.order):
            raise InputError(
                f"This file's frames have {len(setup.order)} patterns, so {wanted} cannot be kept."
            )

    def _started(self, _: None, failure: m.Failure | None) -> None:
        self._fatal, self.ready = self._fatal or failure, not failure
        self._status_s = 0.0
        if failure:
            self._sources.quit()
        elif self.hub.outer_address:
            self.notify(f"Listening on {self.hub.outer_address}.")

    def step(self) -> None:
        """Deal with whatever is waiting, or wait a moment for it."""
        rung = dict(self._poller.poll(round(500 * _STATUS_S)))
        if self._inbox.bell.fileno() in rung:
            for thread, news in self._inbox.take_all():
                if not self._spent and self._sources.hear(thread, news):
                    self._take(news)
        if self.hub.socket in rung:
            for peer, message in itertools.islice(self.hub.receive(), _MESSAGES_PER_STEP):
                self._hear(peer, message)
        if self.hub.door in rung:
            self.hub.answer_door()
        self._tasks.advance()
        self._regulate()
        if time.monotonic() - self._status_s >= _STATUS_S:
            self._supervise()
            self._clients.show(self._update_status())

    def _take(self, news: News) -> None:
        if isinstance(news, Event):
            self._workers.add(news)
            self.recordings.add(news)
            self.meter.count(news)
            if self.meter.totals.frames == self._plan.frames:
                self._end_acquisition()
        else:
            self._tasks.advance()  # a reply must tell the time before any later reading is counted
        if isinstance(news, Setup | RawSpectrum):
            self._clients.show(news)
        elif isinstance(news, m.Failure):
            self.notify(news.message)

    def _end_acquisition(self) -> None:
        self._spent = True
        self.meter.freeze_rates()
        self._sources.quit()
        self.recordings.finish_all()

    def _switched(self) -> None:
        """What was chosen for one source may not suit the next."""
        view = self._workers.view
        if self.ready:
            self._workers.start_afresh(View(method=view.method, model=view.model, regions=view.regions))
            self._clients.end_streams(m.Failure("The camera was switched to another source."))
        self.recordings.forget_the_past()
        self.meter.time_s = -1.0
        self._clients.forget_the_newest()

    def _hear(self, peer: Peer, message: m.ToService) -> None:
        if isinstance(message, m.FromWorker):
            self._workers.hear(peer, message)
        elif isinstance(message, m.Written):
            self.recordings.hear(peer, message)
        elif not isinstance(message, m.Request):
            self._clients.hear(peer, message)
        elif peer in self._clients:

            def reply(frame: Frame | None, failure: m.Failure | None) -> None:
                self._clients.reply(
                    peer, m.Reply(message.id, self._update_status(), self.meter.time_s, failure, frame)
                )

            self._tasks.start(self._serve(peer, message, self._clients.is_operator(peer)), reply)

    def _serve(self, peer: Peer, request: m.Request, operator: bool) -> Task[Frame | None]:
        if len(self._tasks) >= _MAX_REQUESTS:
            raise SpcamError("The service has too many requests waiting. Try again shortly.")
        task = self._requests.serve(peer, request, operator)
        while not self._fatal or isinstance(request.action, m.StopRecording):
            try:
                if self.ready or self._fatal:
                    next(task)
            except StopIteration as end:
                frame: Frame | None = end.value
                return frame
            yield
        raise self._fatal.error()

    def rendered(self, frame: Frame, read_at_s: float, deliver: bool) -> None:
        before = self.frame
        self._clients.publish(frame, deliver, bounded=not self._sources.playback)
        self.meter.count_image(read_at_s)
        self.notices.compare(before, frame)

    def undelivered(self, failure: m.Failure) -> None:
        self._clients.end_streams(failure)

    def scheduled(self, schedule: Schedule) -> None:
        self._sources.schedule(schedule)

    def _regulate(self) -> None:
        """A rig cannot wait, so a worker too far behind it skips ahead. A replay waits for everyone."""
        feed = self._workers.feed
        if not self._spent and time.monotonic() >= self._end_s:
            self._end_acquisition()
        if feed.bytes > MAX_BEHIND_BYTES and not feed.all_sent:
            self._workers.skip_to(self.recordings.history.present_frame())
            message = "Reconstruction cannot keep up, and has skipped frames. Choose a faster method."
            self.notify(f"{message} Recording is not affected.")
            self._clients.end_streams(m.Failure(message))
        if failure := self.failure or self._workers.failure:
            self._clients.end_streams(failure)
        elif self.played_out or self.spent:
            self._clients.end_streams()
        self._workers.deliver(*self._clients.wishes())
        if self._sources.playback and not len(self._inbox) and feed.frames < _REPLAY_AHEAD_FRAMES:
            behind = max([feed.bytes, *(recording.behind_bytes // 2 for recording in self.recordings.open)])
            if behind < _REPLAY_AHEAD_BYTES and self._clients.most_owed < _REPLAY_AHEAD_FRAMES:
                self._sources.room.set()

    def _supervise(self) -> None:
        self._status_s = time.monotonic()
        self._clients.forget_the_silent()
        self.recordings.check()  # not at every step, where the recorder would compete with the worker
        if not self._fatal:
            try:
                self._workers.check()
            except SpcamError as error:
                self._fatal = m.Failure.of(error)
                self._end_acquisition()

    def _update_status(self) -> Status:
        parts = self._sources, self._workers, self.recordings, self._clients, self.meter, self.notices
        failure = self._sources.failure if self._fatal is m.CLOSED else self.failure
        self.status = status_of(*parts, ready=self.ready, failure=failure)
        return self.status

    def close(self) -> None:
        """Free the devices, and close the recordings with all that was read."""
        self._sources.quit()
        self._fatal = self._fatal or m.CLOSED
        self._workers.close()
        directory.withdraw(self._entry)
        deadline_s = time.monotonic() + _RELEASE_S
        while (self._sources.holds_devices and time.monotonic() < deadline_s) or len(self._inbox):
            self.step()
        self.recordings.finish_all()
        while self.recordings.open:
            self.step()
        if self.recordings.main and not self.ready:
            self.recordings.main.discard_if_empty()
        self._update_status()
        self._clients.dismiss()
        self.hub.close()
        self._inbox.close()


def main(stop: threading.Event, plan: dict[str, Any], token: str) -> None:
    """A service in a process of its own, where no script can keep it waiting for the interpreter."""
    sys.setswitchinterval(0.001)
    with closing(Service(msgspec.convert(plan, Plan), token)) as service:
        while not stop.is_set():
            service.step()
