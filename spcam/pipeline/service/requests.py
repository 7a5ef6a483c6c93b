"""Carries out what clients ask of the service."""

import math
from pathlib import Path

from spcam.errors import InputError
from spcam.imaging.frame import Frame
from spcam.pipeline import messages as m
from spcam.pipeline.service.clients import Clients, Subscription
from spcam.pipeline.service.configurator import Configurator
from spcam.pipeline.service.hub import Peer
from spcam.pipeline.service.meter import Meter
from spcam.pipeline.service.recordings import Recordings
from spcam.pipeline.service.sources import MEASURING, Sources, expected_setup
from spcam.pipeline.service.tasks import Task
from spcam.pipeline.service.workers import Workers
from spcam.settings import Settings
from spcam.source import Calibrate


class Requests:
    def __init__(
        self, sources: Sources, workers: Workers, recordings: Recordings, clients: Clients, meter: Meter
    ) -> None:
        self._sources, self._workers, self._recordings, self._clients = sources, workers, recordings, clients
        self._meter = meter
        self._configurator = Configurator(sources, workers, clients)
        self._recording_request: tuple[Peer, int] | None = None  # started the main recording

    def serve(self, peer: Peer, request_id: int, action: m.Action) -> Task[Frame | None]:
        match action:
            case m.Change():
                yield from self._configurator.apply_change(action)
            case Calibrate():
                yield from self._sources.calibrate()
            case m.UseWhite() | m.GetCube():
                return (yield from self._workers.ask(action))
            case m.Follow():
                subscription = self._clients.add_subscription(peer, request_id, action.cubes)
                yield from self._configurator.apply_change(
                    action.change, self._start_stream(subscription, action)
                )
            case m.Record(past=True):
                yield from self._recordings.keep_the_past(Path(action.path), action.note)
            case m.Record():
                yield from self._record(peer, request_id, action)
            case m.StopRecording():
                if action.request_id is None or self._recording_request == (peer, action.request_id):
                    yield from self._recordings.stop()
            case m.Open():
                self._refuse_while_recording()
                yield from self._sources.open_file(action)
                yield from self._sources.control_replay(m.Seek(0))
                yield from self.imaged()
            case m.UseRig():
                if self._sources.playback or self._sources.failure:
                    self._refuse_while_recording()
                    yield from self.open_rig(self._sources.health.settings)
                    yield from self._sources.configure({"running": True})
            case _:
                yield from self._sources.control_replay(action)
                if isinstance(action, m.Seek | m.Pause):
                    yield from self._workers.drawn()
        return None

    def open_rig(self, settings: Settings) -> Task[None]:
        """Open it, stopped, and have the worker get ready meanwhile."""
        expected = expected_setup(settings)
        yield from self._sources.open_rig(settings)
        if not self._recordings.history.present_frame():
            self._workers.add(expected)
        yield from self.imaged()

    def imaged(self) -> Task[None]:
        """Wait for the worker to catch up, and raise if it cannot image the present setup."""
        for _ in self._workers.drawn():
            if self._sources.failure:
                raise self._sources.failure.error()
            yield
        if self._workers.failure:
            raise self._workers.failure.error()

    def _start_stream(self, subscription: Subscription, follow: m.Follow) -> Task[None]:
        alone = self._nobody_else_measures()
        subscription.is_active, subscription.reserved_change = True, follow.change
        self._workers.deliver(*self._clients.wishes())
        settings = self._sources.health.settings
        if not self._sources.playback:
            if not settings.running or settings.alignment or alone:
                yield from self._sources.configure(MEASURING, afresh=alone)
            subscription.since_s = self._meter.time_s
        else:
            subscription.since_s = -math.inf
            if not self._sources.playback.ended:
                frame_count = follow.frames and follow.frames * self._workers.view.average
                yield from self._sources.control_replay(m.Play(frame_count))

    def _record(self, peer: Peer, request_id: int, record: m.Record) -> Task[None]:
        alone = self._nobody_else_measures()
        recording = self._recordings.start(Path(record.path), record.note, record.frames)
        self._recording_request = peer, request_id
        if not record.frames:
            yield from self._recordings.started(recording)
            return
        try:
            if not self._sources.playback:
                yield from self._sources.configure(MEASURING, afresh=alone)
            yield from self._recordings.started(recording)
            if self._sources.playback and not self._sources.playback.ended:
                yield from self._sources.control_replay(m.Play())
            for _ in self._recordings.ended(recording):
                if self._sources.failure or (self._sources.playback and self._sources.playback.ended):
                    recording.finish()
                yield
            if self._sources.failure:
                raise self._sources.failure.error()
        finally:
            recording.finish()  # an error must not leave it active

    def _nobody_else_measures(self) -> bool:
        """Then the frame under way can be given up, which spares the caller waiting for its end."""
        return not self._recordings.active and not any(self._clients.wishes())

    def _refuse_while_recording(self) -> None:
        if self._recordings.active:
            raise InputError("A recording is under way. Stop it before changing to another source.")
