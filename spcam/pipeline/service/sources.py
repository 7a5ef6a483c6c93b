"""The service's source of the moment: its rig, or a replay."""

import threading
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from spcam import orders, walsh
from spcam.errors import InputError
from spcam.pipeline import messages as m
from spcam.pipeline.changes import changed
from spcam.pipeline.plan import LoadedRig
from spcam.pipeline.service.replay import ReplaySource, check_speed
from spcam.pipeline.service.source_thread import News, NewsInbox, SourceThread
from spcam.pipeline.service.tasks import Task
from spcam.pipeline.status import Playback
from spcam.settings import Settings
from spcam.source import Calibrate, Configure, Health, Schedule
from spcam.stream import Setup

NO_LIGHT = "No light reaches the detector. Check the lamp, the shutter and the fibre."
SOURCE_SWITCHED = m.Failure("The camera was switched to another source.")
MEASURING = {"running": True, "alignment": None}  # the changes that whoever wants frames makes


def expected_setup(settings: Settings) -> Setup:
    """Enough of the Setup that a rig will send for a worker to get ready while the devices open."""
    if isinstance(settings.order, str):
        order = orders.named_order(settings.order, settings.size)
    else:
        order = walsh.check_indices(settings.order, walsh.check_size(settings.size))
    order = orders.first_patterns(settings.patterns, order)
    return Setup(size=settings.size, order=order, patterns=settings.patterns, channels=1, mode=settings.mode)


class Sources:
    """A new source replaces the present one only when it first reports, so a bad file disturbs nothing."""

    def __init__(self, inbox: NewsInbox, notify: Callable[[str], None], switched: Callable[[], None]) -> None:
        self.rig: LoadedRig | None = None
        self.health = Health(state="starting", settings=Settings())
        self.playback: Playback | None = None
        self.room = threading.Event()  # lets a replay send one more block
        self._inbox, self._notify, self._switched = inbox, notify, switched
        self._present: SourceThread | None = None
        self._next: SourceThread | None = None
        self._last_rig: SourceThread | None = None

    @property
    def failure(self) -> m.Failure | None:
        return self._present.failure if self._present else None

    @property
    def is_acquiring(self) -> bool:
        settings = self.health.settings
        return self.playback.playing if self.playback else settings.running and not settings.alignment

    @property
    def holds_devices(self) -> bool:
        return bool(self._last_rig and self._last_rig.alive)

    def hear(self, thread: SourceThread, news: News) -> bool:
        """Take note of a source's news. Returns whether it is the present source's."""
        if isinstance(news, m.Failure):
            thread.failure = news
        elif thread is self._next:
            if self._present:
                self._present.quit()
                self._present.failure = SOURCE_SWITCHED  # ends the requests that wait for its reply
            self._present, self._next, self.playback = thread, None, None
            self._switched()
        if thread is not self._present:
            return False
        if isinstance(news, Health):
            self._announce(self.health, news)
            self.health, thread.commands_done = news, news.commands_done
        elif isinstance(news, Playback):
            for message in () if self.playback else news.messages:
                self._notify(message)
            self.playback, thread.commands_done = news, news.commands_done
        return True

    def _announce(self, before: Health, now: Health) -> None:
        if now.fault and now.fault != before.fault:
            self._notify(now.fault)
        if now.no_light and not before.no_light:
            self._notify(NO_LIGHT)
        if before.fault and not now.fault and now.state == "running":
            self._notify("Acquisition has resumed.")

    def open_rig(self, settings: Settings) -> Task[None]:
        """Open the rig, stopped."""
        if (rig := self.rig) is None:
            raise InputError(
                "This service was started on a file, and has no rig. Use `spcam live` or `spcam demo`."
            )
        self._refuse_while_opening()
        stopped = replace(settings, running=False)
        self._last_rig = SourceThread(lambda: rig.source(stopped), self._inbox, after=self._last_rig)
        yield from self._switch_to(self._last_rig)

    def open_file(self, file: m.Open) -> Task[None]:
        """Open a replay, paused."""
        self._refuse_while_opening()
        yield from self._switch_to(SourceThread(lambda: ReplaySource(file, self.room), self._inbox))

    def _refuse_while_opening(self) -> None:
        if self._next:
            raise InputError("Something else is still being opened. Try again when it is.")

    def _switch_to(self, thread: SourceThread) -> Task[None]:
        self._next = thread
        while self._next is thread and not thread.failure:
            yield
        if thread.failure:
            self._next = None
            raise thread.failure.error()

    def configure(self, changes: dict[str, Any], afresh: bool = False) -> Task[None]:
        yield from self._send_command(lambda: Configure(changed(self.health.settings, changes), afresh))

    def calibrate(self) -> Task[None]:
        yield from self._send_command(Calibrate)

    def _send_command(self, build_command: Callable[[], Configure | Calibrate]) -> Task[None]:
        """Build it after earlier commands are done, so that it includes no value of one that is refused."""
        source = self._the_rig()
        while not source.failure and source.commands_done < source.commands_sent:
            yield
        yield from source.ask(build_command())
        if self.health.refusal:
            raise InputError(self.health.refusal)

    def _the_rig(self) -> SourceThread:
        if self.playback or not self._present:
            raise InputError("A replay has no rig to set or calibrate. Go back to the rig first.")
        return self._present

    def control_replay(self, command: m.ReplayCommand) -> Task[None]:
        if not self.playback or not self._present:
            raise InputError("Nothing is being replayed. Open a file first.")
        if isinstance(command, m.SetSpeed):
            check_speed(command.speed)
        yield from self._present.ask(command)

    def schedule(self, schedule: Schedule) -> None:
        if self._present and not self.playback and not self.failure:
            self._present.tell(schedule)

    def quit(self) -> None:
        for thread in filter(None, (self._present, self._next)):
            thread.quit()
