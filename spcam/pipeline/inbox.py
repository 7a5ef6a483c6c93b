"""A queue from other threads, with a socket that a ZeroMQ poller can wait on."""

import socket
from collections import deque
from contextlib import suppress


class Inbox[Item]:
    def __init__(self) -> None:
        self._items: deque[Item] = deque()
        self.bell, self._button = socket.socketpair()
        self.bell.setblocking(False)
        self._button.setblocking(False)
        if self._button.family == socket.AF_INET:  # on Windows, where TCP would hold a ring back for 200 ms
            self._button.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def __len__(self) -> int:
        return len(self._items)

    def put(self, item: Item) -> None:
        self._items.append(item)
        with suppress(OSError):  # it has been rung often enough, or nobody is left to hear
            self._button.send(b"!")

    def take_all(self) -> list[Item]:
        with suppress(BlockingIOError):
            self.bell.recv(65536)
        return [self._items.popleft() for _ in range(len(self._items))]

    def close(self) -> None:
        self.bell.close()
        self._button.close()
