"""The service's socket, and who may connect to it."""

import logging
from collections.abc import Iterator
from pathlib import Path
from secrets import compare_digest
from typing import Any

import zmq
from zmq.utils import z85

from spcam.errors import InputError
from spcam.pipeline import wire
from spcam.pipeline.children import Child
from spcam.pipeline.keys import load_keys
from spcam.pipeline.messages import ToService
from spcam.pipeline.network import Address, new_socket, require_keys, send_now, waiting

type Peer = bytes

_OWN, _OUTER = b"own", b"outer"
_log = logging.getLogger(__name__)


class Hub:
    """`address` is a free port on this machine, for whoever has the token.

    `outer_address`, if asked for, admits only the client's key, on loopback too.
    """

    def __init__(self, token: str, listen: str | None = None, keys: str | None = None) -> None:
        outer = Address.parse(listen) if listen else None
        if outer:
            require_keys(outer, keys, "service")
        elif keys:
            raise InputError("Keys protect the address given with --listen. Give one, such as 0.0.0.0.")
        secrets = load_keys(Path(keys), "service") if keys else None
        self.token = token
        self._proofs = {_OWN: token.encode()}
        self._decode: wire.Decoder[ToService] = wire.Decoder(ToService)
        self.socket = new_socket(zmq.ROUTER)
        self.socket.router_mandatory = True
        self.socket.sndhwm = 0  # what each peer may be owed is bounded by its acknowledgements
        # pyzmq's authenticator runs on asyncio, and with Windows' event loop it needs tornado.
        self.door = self.socket.context.socket(zmq.REP)
        self.door.linger = 0
        self.door.bind("inproc://zeromq.zap.01")
        self.socket.plain_server = True
        self.address = self._bind(Address("127.0.0.1", 0), _OWN)
        if secrets:
            self._proofs[_OUTER] = z85.decode(secrets.peer)
            self.socket.curve_server = True  # like the domain, this applies to later binds only
            self.socket.curve_secretkey = secrets.secret.encode()
        self.outer_address = self._bind(outer, _OUTER) if outer else None

    def _bind(self, address: Address, domain: bytes) -> Address:
        self.socket.zap_domain = domain
        try:
            self.socket.bind(f"tcp://{address.host}:{address.port or '*'}")
        except zmq.ZMQError as error:
            self.close()
            raise InputError(
                f"Cannot listen on {address}: {error}. Give an IP address of this machine and a free port."
            ) from error
        return Address.parse(self.socket.getsockopt_string(zmq.LAST_ENDPOINT))

    def answer_door(self) -> None:
        """Admit or refuse the peer that waits at `door`, by ZeroMQ's authentication protocol."""
        version, request, domain, *_, password_or_key = self.door.recv_multipart()
        admitted = compare_digest(password_or_key, self._proofs[domain])
        self.door.send_multipart([version, request, b"200" if admitted else b"400", b"", b"", b""])

    def start_child(self, name: str, **arguments: Any) -> Child:
        """Run `spcam.pipeline.NAME.main`, telling it how to connect."""
        target = f"spcam.pipeline.{name}:main"
        return Child(name, target, address=str(self.address), token=self.token, **arguments)

    def send(self, peer: Peer, message: object) -> bool:
        """Never blocks. Returns whether the peer is still connected."""
        return send_now(self.socket, [peer, *wire.encode(message)])

    def receive(self) -> Iterator[tuple[Peer, ToService]]:
        """The messages that are waiting, without those that are refused."""
        for peer, *parts in waiting(self.socket):
            try:
                yield bytes(peer), self._decode(parts)
            except wire.WireError as error:
                _log.debug("%s", error)

    def close(self) -> None:
        self.socket.close()
        self.door.close()
        self.socket.context.term()
