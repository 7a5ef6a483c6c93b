"""The service's side of one recorder."""

import os
import secrets
import shutil
from collections.abc import Callable
from pathlib import Path

from spcam.errors import InputError, SpcamError
from spcam.pipeline import messages as m
from spcam.pipeline.children import Child
from spcam.pipeline.service.hub import Hub, Peer
from spcam.pipeline.service.queues import MAX_HISTORY_BYTES, Feed, History, ends_frame
from spcam.pipeline.service.watchdog import Watchdog
from spcam.pipeline.status import RecordingState
from spcam.stream import Event, Gap, Pairs, Setup

MAX_BEHIND_BYTES = MAX_HISTORY_BYTES + 256 * 2**20


class RecordingLink:
    """Never drops: events wait here until they are on disk, and a restarted recorder is sent them again.

    If MAX_BEHIND_BYTES are waiting, the recording ends there, whole. If its directory is moved, it continues
    at a new path.
    """

    def __init__(
        self, hub: Hub, path: Path, note: str, frames: int | None, notify: Callable[[str], None]
    ) -> None:
        if "\0" in str(path):
            raise InputError(f"The path {str(path)!r} contains a null character.")
        if os.path.lexists(path):
            raise InputError(f"{path} already exists, and spcam never records over it. Choose a new name.")
        if frames is not None and frames < 1:
            raise InputError(f"The number of frames must be 1 or more, not {frames}.")
        self.path = self._requested_path = path
        self.ready = self.closed = self.finishing = False
        self.failure: m.Failure | None = None
        self._hub, self._notify, self._frame_limit, self._note = hub, notify, frames, note
        self._recording_id = secrets.token_hex(8)
        self._feed = Feed()
        self._acknowledged = History(seconds=0)
        self._finish_sent = self._skipping = self._has_readings = False
        self._split_message = ""  # set once the recording has continued at a new path
        self._sent_frame_count = self._saved_frame_count = 0
        self._part_number = 1
        self._first_s: float | None = None
        self._seconds = 0.0
        self._watchdog = Watchdog(self._start_recorder)

    def _start_recorder(self) -> Child:
        """Each process gets a new `key`, so that late messages from its predecessor are ignored."""
        self.key = secrets.token_hex(16)
        self._peer: Peer | None = None
        return self._hub.start_child(
            "recorder",
            grace_s=10,
            ignores_sigterm=True,  # at a shutdown it must outlive acquisition, to save the last readings
            key=self.key,
            path=str(self.path),
            note=self._note,
            acknowledged_event_count=self._feed.confirmed,
            recording_id=self._recording_id,
        )

    @property
    def state(self) -> RecordingState:
        """Counts only what is on disk."""
        return RecordingState(
            path=str(self.path),
            active=not self.closed,
            frames=self._saved_frame_count,
            seconds=self._seconds,
            error=self.failure.message if self.failure else self._split_message,
        )

    @property
    def behind_bytes(self) -> int:
        return self._feed.bytes

    def begin_with(self, events: list[Event]) -> None:
        """Start with these. A counted number of frames skips the one under way, so that all are fresh."""
        for event in events:
            self._skipping |= self._frame_limit is not None and isinstance(event, Pairs)
            self.add(event)

    def add(self, event: Event) -> None:
        if self.finishing:
            return
        if self._skipping and not isinstance(event, Setup):
            self._skipping = not (ends_frame(event) or isinstance(event, Gap))
            return
        self._skipping = False
        self._feed.add(event)
        self._sent_frame_count += ends_frame(event)
        self._has_readings |= isinstance(event, Pairs)
        if self._feed.bytes > MAX_BEHIND_BYTES:
            self.failure = m.Failure(
                f"The recording {self.path} was ended: the disk fell {MAX_BEHIND_BYTES >> 20} MB behind. "
                "It is whole up to there. Record to a faster disk, or use a longer exposure."
            )
        if self.failure or self._sent_frame_count == self._frame_limit:
            self.finish()

    def finish(self) -> None:
        self.finishing = True

    def discard_if_empty(self) -> None:
        """Free the name of a closed recording that we made, and that never received a reading."""
        if self.ready and self.closed and not (self._has_readings or self._split_message):
            shutil.rmtree(self.path, ignore_errors=True)

    def hear(self, peer: Peer, written: m.Written) -> None:
        if self.closed:
            return
        self._watchdog.heard()
        self._acknowledge(written.events)
        if written.moved and written.failure:
            self._continue_at_new_path(written.failure)
        elif written.closed:
            self._close(written.failure)
        elif peer != self._peer:
            if self._feed.confirmed:
                self._notify(f"The recording {self.path} has resumed, and nothing is lost.")
            self._peer, self._finish_sent, self.ready = peer, False, True
            self._feed.rewind()

    def _acknowledge(self, event_count: int) -> None:
        for event in self._feed.confirm(event_count):
            self._acknowledged.add(event)
            self._saved_frame_count += ends_frame(event)
            if isinstance(event, Pairs):
                self._first_s = float(event.times_s[0]) if self._first_s is None else self._first_s
                self._seconds = float(event.times_s[-1]) - self._first_s

    def _continue_at_new_path(self, failure: m.Failure) -> None:
        """Start the next part with the frame in progress, so that every frame is complete in one part."""
        stem, suffix = self._requested_path.stem, self._requested_path.suffix
        self._part_number += 1
        while os.path.lexists(path := self.path.with_name(f"{stem}-part{self._part_number}{suffix}")):
            self._part_number += 1
        message = f"{failure.message} The readings from {self._seconds:.1f} s on are recorded in {path}."
        self._notify(message)
        self.path, self._split_message = path, f"{self._split_message} {message}".lstrip()
        self._feed.rewind(self._acknowledged.present_frame())
        self._feed.confirmed, self._acknowledged = 0, History(seconds=0)
        try:
            self._watchdog.restart("lost its directory")
        except SpcamError as error:
            self._close(m.Failure(f"The recording {self.path} has ended. {error}"))

    def check(self) -> None:
        """Send what is waiting, and replace a recorder that has gone."""
        if self.closed:
            return
        try:
            if notice := self._watchdog.check():
                self._notify(notice)
        except SpcamError as error:
            self._close(m.Failure(f"The recording {self.path} has ended. {error}"))
        if self._peer:
            for event in self._feed.to_send():
                self._hub.send(self._peer, event)
            if self.finishing and self._feed.all_sent and not self._finish_sent:
                self._finish_sent = True
                self._hub.send(self._peer, m.Finish())

    def _close(self, failure: m.Failure | None) -> None:
        self._watchdog.child.kill()
        self.closed = self.finishing = True
        self._feed, self._acknowledged = Feed(), History(seconds=0)
        if failure := failure or self.failure:
            self._notify(failure.message)
            self.failure = m.Failure(f"{self._split_message} {failure.message}".lstrip(), failure.kind)
        elif self._split_message:  # the requested path does not hold the recording, which callers must learn
            self.failure = m.Failure(self._split_message)
        elif self._has_readings:
            frame_count = self._saved_frame_count
            self._notify(f"Saved {self.path}: {frame_count} finished frame(s) in {self._seconds:.1f} s.")
