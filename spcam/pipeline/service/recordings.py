"""The service's recordings, and the recent past from which they can start."""

import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from spcam.errors import InputError
from spcam.pipeline import messages as m
from spcam.pipeline.service.hub import Hub, Peer
from spcam.pipeline.service.queues import History
from spcam.pipeline.service.recording import RecordingLink
from spcam.pipeline.service.tasks import Task
from spcam.stream import Event, Pairs

PAST_S = 10.0
_MAX_OPEN = 3


class Recordings:
    def __init__(self, hub: Hub, notify: Callable[[str], None], default_directory: Path) -> None:
        self.history = History(PAST_S)
        self.main: RecordingLink | None = None  # the operator's present recording, or else the last
        self._begun: list[RecordingLink] = []  # with any that are saving the past
        self._hub, self._notify = hub, notify
        self._default_directory = default_directory
        self._failure_told = False

    @property
    def open(self) -> list[RecordingLink]:
        return [recording for recording in self._begun if not recording.closed]

    @property
    def active(self) -> bool:
        return self.main in self.open

    def forget_the_past(self) -> None:
        self.history = History(PAST_S)

    def add(self, event: Event) -> None:
        self.history.add(event)
        for recording in self.open:
            recording.add(event)

    def start(self, path: Path, note: str, frames: int | None) -> RecordingLink:
        """Record from the start of the frame under way, or so many fresh frames."""
        if self.main and self.active:
            raise InputError(f"{self.main.path} is still being recorded. Stop that first.")
        self.main, self._failure_told = self._begin(path, note, frames, self.history.present_frame()), False
        return self.main

    def started(self, recording: RecordingLink) -> Task[None]:
        while not (recording.ready or recording.closed):
            yield
        if recording.closed:
            yield from self.ended(recording)

    def ended(self, recording: RecordingLink) -> Task[None]:
        while not recording.closed:
            yield
        if recording.failure:
            self._failure_told |= recording is self.main
            raise recording.failure.error()

    def stop(self) -> Task[None]:
        """Raises if the recording has failed, unless a caller has been told already."""
        if self.main and not self._failure_told:
            self.main.finish()
            yield from self.ended(self.main)

    def keep_the_past(self, path: Path, note: str) -> Task[None]:
        events = self.history.everything()
        if not any(isinstance(event, Pairs) for event in events):
            raise InputError("Nothing has been measured yet, so there is nothing to keep.")
        recording = self._begin(path, note, None, events)
        recording.finish()
        del events  # lets each go once it is on disk
        yield from self.ended(recording)

    def _begin(self, path: Path, note: str, frames: int | None, events: list[Event]) -> RecordingLink:
        if len(self.open) == _MAX_OPEN:
            raise InputError(f"{_MAX_OPEN} recordings are being written already. Wait for one to end.")
        recording = RecordingLink(self._hub, path, note, frames, self._notify)
        self._begun = [*self.open, recording]
        recording.begin_with(events)
        return recording

    def hear(self, peer: Peer, written: m.Written) -> None:
        for recording in self.open:
            if recording.key == written.key:
                recording.hear(peer, written)

    def check(self) -> None:
        for recording in self.open:
            recording.check()

    def finish_all(self) -> None:
        for recording in self.open:
            recording.finish()

    def disk_free_bytes(self) -> int:
        with suppress(OSError):
            path = self.main.path if self.main and self.main.ready else self._default_directory
            return shutil.disk_usage(path).free
        return 0
