"""The service's side of its clients."""

import math
import time
from dataclasses import dataclass, field

from msgspec.structs import replace

from spcam.errors import SpcamError
from spcam.imaging.frame import Frame
from spcam.pipeline import messages as m
from spcam.pipeline.service.hub import Hub, Peer
from spcam.pipeline.thinning import Thinning
from spcam.stream import Setup

MAX_OWED_BYTES = 1024 * 2**20  # of finished frames that one follower has not taken
_MAX_CLIENTS = 64
_MAX_SUBSCRIPTIONS = 16
_IN_FLIGHT = 3
_FORGOTTEN_AFTER_S = 30.0
_FRAME_OVERHEAD_BYTES = 100_000


@dataclass
class Subscription:
    cubes: bool
    is_active: bool = False  # false until its change is applied
    since_s: float = math.inf  # only frames that start later are delivered
    reserved_change: m.Change | None = None  # stays in effect until the first frame is delivered
    owed: int = 0


@dataclass
class _Client:
    operator: bool
    newest: dict[type, m.Newest]
    heard_s: float = field(default_factory=time.monotonic)
    in_flight: int = 0
    thinning: Thinning = field(default_factory=Thinning)
    subscriptions: dict[int, Subscription] = field(default_factory=dict)


class Clients:
    """A slow client gets only the newest image, spectrum and status. Followers get every finished frame."""

    def __init__(self, hub: Hub) -> None:
        self._newest: dict[type, m.Newest] = {}
        self._hub = hub
        self._by_peer: dict[Peer, _Client] = {}

    def __contains__(self, peer: Peer) -> bool:
        return peer in self._by_peer

    @property
    def frame(self) -> Frame | None:
        live = self._newest.get(m.Live)
        return live.frame if isinstance(live, m.Live) else None

    @property
    def setup(self) -> Setup | None:
        setup = self._newest.get(Setup)
        return setup if isinstance(setup, Setup) else None

    def forget_the_newest(self) -> None:
        self._newest.clear()

    def is_operator(self, peer: Peer) -> bool:
        return self._by_peer[peer].operator

    def hear(self, peer: Peer, message: m.Hello | m.Got | m.Taken | m.Unfollow) -> None:
        client = self._by_peer.get(peer)
        if client is None:
            if isinstance(message, m.Hello) and len(self._by_peer) < _MAX_CLIENTS:
                self._by_peer[peer] = _Client(message.token == self._hub.token, dict(self._newest))
                self.send(peer, m.Welcome(self.is_operator(peer)))
                self._flush(peer)
            return
        client.heard_s = time.monotonic()
        if isinstance(message, m.Got):
            client.in_flight = max(client.in_flight - 1, 0)
            self._flush(peer)
        elif isinstance(message, m.Unfollow):
            client.subscriptions.pop(message.subscription, None)
        elif isinstance(message, m.Taken) and message.subscription in client.subscriptions:
            client.subscriptions[message.subscription].owed -= 1

    def send(self, peer: Peer, message: m.ToClient) -> None:
        if not self._hub.send(peer, message):
            self._by_peer.pop(peer, None)

    def show(self, message: m.Newest) -> None:
        self._newest[type(message)] = message
        for peer, client in list(self._by_peer.items()):
            client.newest[type(message)] = message
            self._flush(peer)

    def _flush(self, peer: Peer) -> None:
        while (client := self._by_peer.get(peer)) and client.newest and client.in_flight < _IN_FLIGHT:
            self._send_newest(peer, client, next(iter(client.newest)))

    def _send_newest(self, peer: Peer, client: _Client, kind: type) -> None:
        message = client.newest.pop(kind)
        client.in_flight += 1
        self.send(
            peer, m.Live(client.thinning.thin(message.frame)) if isinstance(message, m.Live) else message
        )

    def reply(self, peer: Peer, reply: m.Reply) -> None:
        if client := self._by_peer.get(peer):
            client.newest.pop(type(reply.status), None)  # it is older than the reply's
            for kind in list(client.newest):  # they show what was asked for
                self._send_newest(peer, client, kind)
            self.send(peer, reply)

    def add_subscription(self, peer: Peer, subscription_id: int, cubes: bool) -> Subscription:
        subscriptions = self._by_peer[peer].subscriptions
        if len(subscriptions) == _MAX_SUBSCRIPTIONS:
            raise SpcamError(f"A camera serves {_MAX_SUBSCRIPTIONS} streams at once. Close one of them.")
        subscriptions[subscription_id] = Subscription(cubes)
        return subscriptions[subscription_id]

    def _subscriptions(self) -> list[tuple[Peer, int, Subscription]]:
        return [
            (peer, subscription_id, subscription)
            for peer, client in self._by_peer.items()
            for subscription_id, subscription in client.subscriptions.items()
            if subscription.is_active
        ]

    def find_reservations(self, change: m.Change) -> list[tuple[Peer, int, list[str]]]:
        """The subscriptions whose reserved values conflict with `change`, each with those fields' names."""
        return [
            (peer, subscription_id, names)
            for peer, subscription_id, subscription in self._subscriptions()
            if subscription.reserved_change and (names := change.find_conflicts(subscription.reserved_change))
        ]

    def wishes(self) -> tuple[bool, bool]:
        """Whether anyone follows the finished frames, and whether anyone wants their cubes."""
        subscriptions = self._subscriptions()
        return bool(subscriptions), any(each.cubes for *_, each in subscriptions)

    @property
    def most_owed(self) -> int:
        return max((each.owed for *_, each in self._subscriptions()), default=0)

    def publish(self, frame: Frame, to_followers: bool, bounded: bool) -> None:
        plain = frame if frame.cube is None else replace(frame, cube=None)
        self.show(m.Live(plain))
        for peer, number, subscription in self._subscriptions() if to_followers else ():
            if frame.start_s <= subscription.since_s or (subscription.cubes and frame.cube is None):
                continue  # started before this subscription, or finished before the worker knew of it
            wanted = frame if subscription.cubes else plain
            size = (
                _FRAME_OVERHEAD_BYTES
                + wanted.image.nbytes
                + (0 if wanted.cube is None else wanted.cube.nbytes)
            )
            if bounded and subscription.owed * size > MAX_OWED_BYTES:
                message = f"The loop over stream() fell {subscription.owed} frames behind the camera."
                self.end_stream(
                    peer, number, m.Failure(f"{message} Record the frames, and analyse them afterwards.")
                )
            else:
                subscription.owed += 1
                subscription.reserved_change = None
                self.send(peer, m.Finished(number, wanted))

    def end_streams(self, failure: m.Failure | None = None) -> None:
        for peer, number, _ in self._subscriptions():
            self.end_stream(peer, number, failure)

    def end_stream(self, peer: Peer, number: int, failure: m.Failure | None) -> None:
        if client := self._by_peer.get(peer):
            del client.subscriptions[number]
            self.send(peer, m.Ended(number, failure))

    def forget_the_silent(self) -> None:
        heard_since_s = time.monotonic() - _FORGOTTEN_AFTER_S
        self._by_peer = {
            peer: client for peer, client in self._by_peer.items() if client.heard_s > heard_since_s
        }

    def dismiss(self) -> None:
        for peer in list(self._by_peer):
            self.send(peer, m.Bye())
