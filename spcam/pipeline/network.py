"""Addresses, and a peer's socket. Only the account that runs a service reaches it without keys."""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, cast

import zmq

from spcam.errors import InputError
from spcam.pipeline import wire
from spcam.pipeline.keys import Role, load_keys

DEFAULT_PORT = 5570
ANSWER_S = 10.0  # how long a service may take to answer a new peer
_LINGER_MS = 500  # for last words to leave
_LENT_BYTES = 4 * 2**20  # a part this large, such as a cube, is lent to ZeroMQ and not copied
_MORE_NOW, _LAST_NOW = int(zmq.SNDMORE | zmq.NOBLOCK), int(zmq.NOBLOCK)
_EVENTS, _POLLIN = int(zmq.EVENTS), int(zmq.POLLIN)
_log = logging.getLogger(__name__)


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> Address:
        host, colon, port = text.strip().lower().removeprefix("tcp://").partition(":")
        if not host or "/" in host or (colon and not (port.isdecimal() and int(port) < 2**16)):
            raise InputError(
                f"{text!r} is not an address. Write HOST or HOST:PORT, as in rig-pc:{DEFAULT_PORT}."
            )
        return cls("127.0.0.1" if host == "localhost" else host, int(port or DEFAULT_PORT))

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"


def require_keys(address: Address, keys: Path | str | None, role: Role) -> None:
    if keys is None:
        raise InputError(
            f"Other accounts can reach {address}, so both ends need keys of one pair. "
            f"Make a pair with `spcam keys`, and give {role}.key with --keys."
        )


def no_answer(address: Address) -> str:
    return (
        f"No spcam service answers at {address}. Check that it was started with --listen, "
        "that both ends have keys of one pair and the same release of spcam, "
        "and that no firewall is in the way."
    )


def new_socket(kind: zmq.SocketType) -> zmq.Socket[bytes]:
    socket: zmq.Socket[bytes] = zmq.Context().socket(kind)
    socket.maxmsgsize = wire.MAX_MESSAGE_BYTES
    socket.linger = _LINGER_MS
    socket.tcp_keepalive = 1
    return socket


def send_now(socket: zmq.Socket[bytes], parts: list[wire.Part]) -> bool:
    try:
        for part in parts[:-1]:  # send_multipart spends longer on its flags than on sending
            socket.send(part, _MORE_NOW, len(part) < _LENT_BYTES)
        socket.send(parts[-1], _LAST_NOW, len(parts[-1]) < _LENT_BYTES)
    except zmq.ZMQError as error:
        if error.errno not in (zmq.EAGAIN, zmq.EHOSTUNREACH):
            raise
        return False
    return True


def waiting(socket: zmq.Socket[bytes]) -> Iterator[list[memoryview]]:
    while cast(int, socket.get(_EVENTS)) & _POLLIN:
        parts = [socket.recv(copy=False)]
        while parts[-1].more:
            parts.append(socket.recv(copy=False))
        yield [part.buffer for part in parts]


class Line[Message]:
    """A peer's end. It reconnects by itself, and the service then sees a new peer."""

    def __init__(self, address: Address, kind: Any, token: str, keys: Path | None = None) -> None:
        secrets = load_keys(keys, "client") if keys else None
        self._decode: wire.Decoder[Message] = wire.Decoder(kind)
        self.socket = new_socket(zmq.DEALER)
        self.socket.immediate = True  # nothing waits for a later connection, where it would be stale
        self.socket.sndhwm = 100_000
        self._poller = zmq.Poller()
        self._poller.register(self.socket, zmq.POLLIN)
        if secrets:
            self.socket.curve_secretkey = secrets.secret.encode()
            self.socket.curve_publickey = zmq.curve_public(secrets.secret.encode())
            self.socket.curve_serverkey = secrets.peer.encode()
        else:
            self.socket.plain_username, self.socket.plain_password = b"spcam", token.encode() or b"guest"
        try:
            self.socket.connect(f"tcp://{address}")
        except zmq.ZMQError as error:
            self.close()
            raise InputError(f"Cannot connect to {address}: {error}. Check the address.") from error

    def send(self, message: object) -> bool:
        """Never blocks. Returns whether there is a connection to take it."""
        parts = wire.encode(message)
        if sum(map(len, parts)) > wire.MAX_MESSAGE_BYTES:  # the service would hang up, and then ask again
            raise InputError(
                f"A live cube can have {wire.MAX_MESSAGE_BYTES >> 20} MB at most. "
                "Record the readings, and use `spcam reconstruct --cube`."
            )
        return send_now(self.socket, parts)

    def wait(self, timeout_s: float) -> bool:
        """Returns whether a message is waiting."""
        return bool(self._poller.poll(max(round(1000 * timeout_s), 0)))

    def receive(self) -> Iterator[Message]:
        """The messages that are waiting, without those that are refused."""
        for parts in waiting(self.socket):
            try:
                yield self._decode(parts)
            except wire.WireError as error:
                _log.warning("%s", error)

    def close(self) -> None:
        self.socket.close()
        self.socket.context.term()
