"""The service's side of its workers: its own, and any that join from elsewhere."""

import itertools
import time
from typing import Protocol

from msgspec.structs import replace

from spcam.imaging.frame import Frame
from spcam.imaging.view import PixelGrid, View
from spcam.pipeline import messages as m
from spcam.pipeline.changes import changed
from spcam.pipeline.service.hub import Hub, Peer
from spcam.pipeline.service.queues import Feed, History
from spcam.pipeline.service.tasks import Task
from spcam.pipeline.service.watchdog import Watchdog
from spcam.pipeline.thinning import Thinning
from spcam.source import Schedule
from spcam.stream import Event, Setup

MAX_BEHIND_BYTES = 512 * 2**20
_GUEST_SILENCE_S = 10.0
_BUSY_GUEST_SILENCE_S = 300.0  # while it makes a cube


class Listener(Protocol):
    def notify(self, text: str) -> None: ...

    def rendered(self, frame: Frame, read_at_s: float, deliver: bool) -> None: ...

    def undelivered(self, failure: m.Failure) -> None: ...

    def scheduled(self, schedule: Schedule) -> None: ...


class Workers:
    """Feeds one worker at a time: the guest that joined last, or else the service's own.

    A worker that takes over is given the last finished frame again, and all that its forerunner left undone.
    """

    def __init__(self, hub: Hub, view: View, device: str, listener: Listener) -> None:
        self._hub, self._listener = hub, listener
        self._watchdog = Watchdog(lambda: hub.start_child("worker", grace_s=1, device=device))
        self.feed = Feed()
        self.view = view
        self._grid: PixelGrid | None = None  # of the newest Setup
        self.white: Frame | None = None
        self._failure: m.Failure | None = None
        self.device = ""
        self._own: Peer | None = None
        self._guests: dict[Peer, float] = {}  # when each was last heard
        self._active: Peer | None = None
        self._session = 0
        self._thinning = Thinning()
        self._confirmed = History(seconds=0)
        self._repeated = 0
        self._deliver = m.Deliver(False, False)
        self._jobs: dict[int, m.Job] = {}
        self._answers: dict[int, m.Answer] = {}
        self._job_ids = itertools.count()

    @property
    def failure(self) -> m.Failure | None:
        """Why the newest setup cannot be imaged, if it cannot."""
        return None if self.feed.setups else self._failure

    def add(self, event: Event) -> None:
        if isinstance(event, Setup):
            self._grid = PixelGrid(event.size, event.zoom)
        self.feed.add(event)
        self._pump()

    def skip_to(self, events: list[Event]) -> None:
        self.feed.drop_unsent()
        self.feed.add(*events)

    def deliver(self, frames: bool, cubes: bool) -> None:
        if (frames, cubes) != (self._deliver.frames, self._deliver.cubes):
            self._deliver = m.Deliver(frames, cubes)
            self._send(self._deliver)

    def ask(self, action: m.JobAction) -> Task[Frame | None]:
        job = m.Job(next(self._job_ids), action)
        if isinstance(action, m.ChangeView) and "regions" in action.changes:
            job = m.Job(job.id, m.ChangeView({"region_grid": self._grid} | action.changes))
        self._jobs[job.id] = job
        self._send(job)
        while job.id in self._jobs:
            yield
        answer = self._answers.pop(job.id)
        if answer.failure:
            raise answer.failure.error()
        return answer.frame

    def drawn(self) -> Task[None]:
        """Wait until all the events added so far are on show."""
        feed, later = self.feed, self.feed.added
        while feed is self.feed and len(feed) > feed.added - later:
            yield

    def start_afresh(self, view: View) -> None:
        """Forget every event: they come from another source. Regions keep the grid that they were set on."""
        view = replace(view, region_grid=self.view.region_grid)
        self.feed, self._confirmed, self._repeated, self.view = Feed(), History(seconds=0), 0, view
        self._begin()

    def hear(self, peer: Peer, message: m.FromWorker) -> None:
        if isinstance(message, m.Progress):
            self._enrol(peer, message)
        if peer == self._own:
            self._watchdog.heard()
        elif peer in self._guests:
            self._guests[peer] = time.monotonic()
        if peer != self._active:
            return
        if isinstance(message, Schedule):
            self._listener.scheduled(message)
        elif message.session != self._session:
            return
        elif isinstance(message, m.Progress):
            self.device = message.device if peer == self._own else f"{message.device} on {message.host}"
            self._confirm(message.events)
            self._failure = message.failure
        elif isinstance(message, m.Rendered):
            self._listener.rendered(self._thinning.restore(message.frame), message.read_at_s, message.deliver)
            self._confirm(message.events)
        elif isinstance(message, m.Undelivered):
            self.deliver(False, False)  # as the worker has done, so that the next follower is news to it
            self._listener.undelivered(message.failure)
        elif message.id in self._jobs:
            self._conclude(message)

    def check(self) -> None:
        """Replace a worker that has gone. Raises if the service's own keeps failing."""
        if notice := self._watchdog.check():
            self._own = None
            self._listener.notify(notice)
        patience_s = _BUSY_GUEST_SILENCE_S if self._jobs else _GUEST_SILENCE_S
        for peer, heard_s in list(self._guests.items()):
            # Sending anything shows whether it is still connected.
            if time.monotonic() - heard_s > patience_s or not self._hub.send(peer, self._deliver):
                del self._guests[peer]
                self._listener.notify(
                    "A worker that had joined has gone. Another takes over until it is back."
                )
        self._choose()

    def close(self) -> None:
        self._watchdog.child.kill()  # it holds nothing that needs saving

    def _enrol(self, peer: Peer, progress: m.Progress) -> None:
        if peer == self._own or peer in self._guests:
            return
        if progress.token == self._hub.token:
            self._own = peer
        else:
            self._guests[peer] = time.monotonic()
            self._listener.notify(f"A worker on {progress.host} has joined, and takes over.")
        self._choose()

    def _choose(self) -> None:
        if (chosen := next(reversed(self._guests), self._own)) != self._active:
            self._active = chosen
            self._begin()

    def _begin(self) -> None:
        again = self._confirmed.everything()
        self._repeated = len(again) + max(self._repeated - self.feed.confirmed, 0)
        self._confirmed, self._failure, self.feed.confirmed = History(seconds=0), None, 0
        self.feed.rewind(again)
        self._session += 1
        self._send(m.Begin(self._session, self.view, self.white, self._repeated))
        self._send(self._deliver)
        self._pump()
        for job in self._jobs.values():
            self._send(job)

    def _confirm(self, events: int) -> None:
        for event in self.feed.confirm(events):
            self._confirmed.add(event)
            if isinstance(event, Setup):
                self._failure = None
        self._pump()

    def _conclude(self, answer: m.Answer) -> None:
        job, self._answers[answer.id] = self._jobs.pop(answer.id), answer
        if not answer.failure and isinstance(job.action, m.ChangeView | m.UseWhite):
            if isinstance(job.action, m.UseWhite):
                self.white = job.action.reference
            else:  # never taken from the answer, in which a remote worker could name any model file
                self.view = changed(self.view, job.action.changes)
            if self.failure:  # the view that it failed under is gone
                self._begin()

    def _pump(self) -> None:
        if self._active:
            for event in self.feed.to_send():
                self._send(event)

    def _send(self, message: m.ToWorker) -> None:
        if self._active:
            self._hub.send(self._active, message)
