"""Applies a client's change of settings and view: all of it or none, and in order with conflicting ones."""

from collections.abc import Iterable

from msgspec.structs import replace

from spcam.errors import SpcamError
from spcam.pipeline import messages as m
from spcam.pipeline.changes import changed
from spcam.pipeline.service.clients import Clients
from spcam.pipeline.service.sources import Sources, expected_setup
from spcam.pipeline.service.tasks import Task
from spcam.pipeline.service.workers import Workers


class Configurator:
    """Two changes conflict if they give one field different values. Other changes run concurrently."""

    def __init__(self, sources: Sources, workers: Workers, clients: Clients) -> None:
        self._sources, self._workers, self._clients = sources, workers, clients
        self._pending: list[m.Change] = []  # in order of arrival

    def apply_change(self, change: m.Change, continuation: Iterable[None] = ()) -> Task[None]:
        """`continuation` is a task that runs after the change, and before any conflicting one."""
        changed(self._workers.view, change.view)  # refuses invalid values without waiting
        self._pending.append(change)
        try:
            yield from self._wait_for_conflicts(change)
            if change.settings and change.view:
                yield from self._apply_settings_and_view(change)
            elif change.settings:
                yield from self._sources.configure(change.settings)
            elif change.view:
                yield from self._workers.ask(m.ChangeView(change.view))
            yield from continuation
        finally:
            self._pending.remove(change)

    def _wait_for_conflicts(self, change: m.Change) -> Task[None]:
        """Wait for earlier conflicting changes, and for the first frame of the streams that made them."""
        while any(map(change.find_conflicts, self._pending[: self._pending.index(change)])):
            yield
        while reservations := self._clients.find_reservations(change):
            if not (self._sources.is_acquiring or len(self._workers.feed)):  # that frame would never come
                for peer, subscription_id, names in reservations:
                    message = (
                        f"Another call stopped the camera and changed {', '.join(names)} before the frame."
                    )
                    self._clients.end_stream(peer, subscription_id, m.Failure(message))
            yield

    def _apply_settings_and_view(self, change: m.Change) -> Task[None]:
        """The worker checks the view against the new settings before the rig is given them."""
        previous = self._sources.health.settings
        if (setup := self._clients.setup) and not self._sources.playback:
            expected = expected_setup(changed(previous, change.settings))
            fields = {name: getattr(expected, name) for name in ("size", "order", "patterns", "mode")}
            yield from self._workers.ask(m.CheckView(change.view, replace(setup, **fields)))
            previous = self._sources.health.settings
        yield from self._sources.configure(change.settings)
        # If the old view fails on the new Setup, the service must know before it sends the new view.
        yield from self._workers.drawn()
        try:
            yield from self._workers.ask(m.ChangeView(change.view))
        except SpcamError:  # a concurrent change of other fields has invalidated the check
            yield from self._sources.configure({name: getattr(previous, name) for name in change.settings})
            raise
