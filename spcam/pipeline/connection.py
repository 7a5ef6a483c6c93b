"""A client's side of the service. A thread keeps the newest of everything, and hands out the replies."""

import itertools
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from pathlib import Path
from queue import SimpleQueue

import zmq

from spcam.arrays import Array
from spcam.errors import InputError, SpcamError
from spcam.imaging.frame import Frame
from spcam.pipeline import messages as m
from spcam.pipeline import wire
from spcam.pipeline.children import Child
from spcam.pipeline.inbox import Inbox
from spcam.pipeline.network import Address, Line
from spcam.pipeline.status import Status
from spcam.pipeline.thinning import Thinning
from spcam.source import RawSpectrum
from spcam.stream import Setup

_RETRY_S = 0.02
_SILENCE_S = 3.0  # after which the service counts as out of reach
_GIVE_UP_S = 20.0  # on what was asked of it

type Deliveries = SimpleQueue[Frame | m.Ended]


class Connection:
    """Any thread may use it."""

    def __init__(
        self, address: Address, token: str, keys: Path | None = None, service: Child | None = None
    ) -> None:
        self.address, self.is_operator = address, False
        self.status = Status()
        self.frame: Frame | None = None
        self.setup: Setup | None = None
        self.raw_spectrum: Array | None = None
        self.reached = threading.Event()
        self._token, self._service = token, service
        self._line: Line[m.ToClient] = Line(address, m.ToClient, token, keys)
        self._outbox: Inbox[m.FromClient] = Inbox()
        self._ids = itertools.count()
        self._replies: dict[int, Future[m.Reply]] = {}
        self._streams: dict[int, Deliveries] = {}
        self._lock = threading.RLock()  # orders new requests against the end of the connection
        self._gone: m.Failure | None = None
        self._thinning = Thinning()
        self._welcomed = False
        self._heard_s = time.monotonic()
        self._thread = threading.Thread(target=self._run, name="spcam client", daemon=True)
        self._thread.start()

    @property
    def connected(self) -> bool:
        return self._welcomed and not self._gone and time.monotonic() - self._heard_s < _SILENCE_S

    def allocate_request_id(self) -> int:
        return next(self._ids)

    def ask(self, action: m.Action, number: int | None = None) -> m.Reply:
        """Wait until the service has done it. Raises what the service raised."""
        request = m.Request(next(self._ids) if number is None else number, action)
        try:  # the service would drop it without a word
            wire.Decoder[m.Request](m.Request)(wire.encode(request))
        except (wire.WireError, TypeError, OverflowError, UnicodeError) as error:
            raise InputError(f"An argument cannot be used: {error.__cause__ or error}.") from None
        future: Future[m.Reply] = Future()
        with self._lock:
            if self._gone:
                raise self._gone.error()
            self._replies[request.id] = future
        self._outbox.put(request)
        while True:
            try:
                reply = future.result(timeout=0.5)  # on Windows, Ctrl-C cannot interrupt an endless wait
            except TimeoutError:
                continue
            if reply.failure:
                raise reply.failure.error()
            return reply

    @contextmanager
    def follow(self, follow: m.Follow) -> Iterator[tuple[int, Deliveries]]:
        """A subscription's id and its queue."""
        number = next(self._ids)
        self._streams[number] = SimpleQueue()
        try:
            self.ask(follow, number)
            yield number, self._streams[number]
        finally:
            del self._streams[number]
            self._outbox.put(m.Unfollow(number))

    def took(self, subscription: int) -> None:
        self._outbox.put(m.Taken(subscription))

    def close(self) -> None:
        self._end(m.CLOSED)
        self._outbox.put(m.Got())  # wakes the thread
        if self._thread is not threading.current_thread():  # any thread may collect a forgotten camera
            self._thread.join()

    def _run(self) -> None:
        poller = zmq.Poller()
        poller.register(self._line.socket, zmq.POLLIN)
        poller.register(self._outbox.bell, zmq.POLLIN)
        hello_s = 0.0
        while not self._gone:
            poller.poll(round(1000 * (m.HEARTBEAT_S if self._welcomed else _RETRY_S)))
            for message in self._line.receive():
                self._heard_s = time.monotonic()
                self._take(message)
            for outgoing in self._outbox.take_all():
                if not (self._welcomed and self._line.send(outgoing)):
                    self._abandon(self._out_of_reach)
            now_s = time.monotonic()
            if now_s - hello_s >= m.HEARTBEAT_S and self._line.send(m.Hello(self._token)):
                hello_s = now_s
            if self._service and not self._service.alive:
                self._end(m.Failure("The camera's service has ended unexpectedly. Open the camera again."))
            elif now_s - self._heard_s > _GIVE_UP_S:
                self._abandon(self._out_of_reach)
        self._line.close()
        self._outbox.close()

    @property
    def _out_of_reach(self) -> m.Failure:
        return m.Failure(f"The service at {self.address} is out of reach. Check that it is still running.")

    def _take(self, message: m.ToClient) -> None:
        match message:
            case m.Live():
                self.frame = self._thinning.restore(message.frame)
            case Status():
                self.status = message
                self.reached.set()
            case Setup():
                if self.setup and self.setup.channels != message.channels:
                    self.raw_spectrum = None
                self.setup = message
            case RawSpectrum():
                self.raw_spectrum = message.counts
            case m.Reply():
                self.status = message.status
                if future := self._replies.pop(message.id, None):
                    future.set_result(message)
            case m.Finished() | m.Ended():
                if stream := self._streams.get(message.subscription):
                    stream.put(message.frame if isinstance(message, m.Finished) else message)
            case m.Welcome():
                self._abandon(m.Failure("The connection to the service was interrupted. Try again."))
                self._welcomed, self.is_operator = True, message.operator
            case m.Bye():
                self._abandon(m.Failure("The camera's service has been shut down."))
                self._welcomed = False
        if isinstance(message, m.Newest):
            self._line.send(m.Got())

    def _end(self, failure: m.Failure) -> None:
        with self._lock:
            self._gone = self._gone or failure
        self._abandon(failure)

    def _abandon(self, failure: m.Failure) -> None:
        for number in list(self._replies):
            if future := self._replies.pop(number, None):
                future.set_exception(SpcamError(failure.message))
        for number, stream in list(self._streams.items()):
            stream.put(m.Ended(number, failure))
