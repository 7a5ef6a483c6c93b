"""Runs a rig or a replay in a thread, and hands its reports to the service's thread."""

import threading
from collections.abc import Callable
from queue import Queue
from typing import Any, Protocol

from spcam.pipeline.inbox import Inbox
from spcam.pipeline.messages import Failure, ReplayCommand
from spcam.pipeline.service.tasks import Task
from spcam.pipeline.status import Playback
from spcam.source import Command, Quit, Report

type News = Report | Playback | Failure
NewsInbox = Inbox[tuple["SourceThread", News]]


class _Runnable(Protocol):
    def run(self, emit: Callable[[Any], None], commands: Queue[Any]) -> None: ...


class SourceThread:
    """Puts (self, news) in the inbox. The source is built in the thread too, since that can be slow."""

    def __init__(
        self, build: Callable[[], _Runnable], inbox: NewsInbox, after: SourceThread | None = None
    ) -> None:
        self.commands_sent = 0
        self.commands_done = 0
        self.failure: Failure | None = None
        self._commands: Queue[Command | ReplayCommand] = Queue()
        self._inbox = inbox
        self._thread = threading.Thread(target=self._run, args=(build, after), name="source", daemon=True)
        self._thread.start()

    @property
    def alive(self) -> bool:
        return self._thread.is_alive()

    def tell(self, command: Command | ReplayCommand) -> None:
        self._commands.put(command)

    def ask(self, command: Command | ReplayCommand) -> Task[None]:
        """Send a command of a kind that the source counts, and wait until it has been dealt with."""
        self.commands_sent = number = self.commands_sent + 1
        self.tell(command)
        while not self.failure and self.commands_done < number:
            yield
        if self.failure:
            raise self.failure.error()

    def quit(self) -> None:
        self.tell(Quit())

    def _emit(self, news: News) -> None:
        self._inbox.put((self, news))

    def _run(self, build: Callable[[], _Runnable], after: SourceThread | None) -> None:
        try:
            if after:
                after._thread.join()  # it may still hold the devices
            build().run(self._emit, self._commands)
        except Exception as error:
            self._emit(Failure.of(error))
