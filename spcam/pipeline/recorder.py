"""The recorder's process: events in, a recording out."""

import threading
import time
from collections.abc import Callable
from contextlib import closing

from spcam.errors import SpcamError
from spcam.files.recorder import Recorder
from spcam.files.zarr_store import StoreMovedError
from spcam.pipeline import messages as m
from spcam.pipeline.network import Address, Line

_FLUSH_S = 0.3
_LAST_WORDS_S = 0.5  # what a dead service had sent may still be on its way


def _heartbeat(line: Line[m.ToRecorder], key: str, recorder: Recorder) -> Callable[[], None]:
    """Waiting for a slow disk takes no CPU time, so a silent recorder would be taken for hung."""
    beat_s = time.monotonic()

    def beat() -> None:
        nonlocal beat_s
        if time.monotonic() - beat_s >= m.HEARTBEAT_S:
            line.send(m.Written(key, recorder.events))
            beat_s = time.monotonic()

    return beat


def _write_until_finished(
    stop: threading.Event, line: Line[m.ToRecorder], key: str, recorder: Recorder
) -> bool:
    """Returns whether the service sent Finish. Otherwise `stop` is set, and no more events arrive."""
    while not line.send(m.Written(key, recorder.events)) and not stop.wait(0.005):
        pass
    recorder.call_after_each_sync(_heartbeat(line, key, recorder))
    reported_s = time.monotonic()
    while True:
        is_stopping = stop.is_set()
        if not line.wait(_LAST_WORDS_S if is_stopping else 0.1) and is_stopping:
            return False
        for message in line.receive():
            if isinstance(message, m.Finish):
                return True
            recorder.write(message)
        if time.monotonic() - reported_s >= _FLUSH_S:
            recorder.flush()
            line.send(m.Written(key, recorder.events))
            reported_s = time.monotonic()


def main(
    stop: threading.Event,
    address: str,
    token: str,
    key: str,
    path: str,
    note: str,
    acknowledged_event_count: int,
    recording_id: str = "",
) -> None:
    """Create or resume the recording. If the service dies, save what was received and close it."""
    with closing(Line[m.ToRecorder](Address.parse(address), m.ToRecorder, token)) as line:
        recorder = None
        try:
            with Recorder(path, note, True, recording_id, acknowledged_event_count) as recorder:
                is_complete = _write_until_finished(stop, line, key, recorder)
            result = m.Written(key, recorder.events, closed=is_complete)
        except SpcamError as error:
            event_count = recorder.events if recorder else acknowledged_event_count
            result = m.Written(
                key, event_count, True, m.Failure.of(error), isinstance(error, StoreMovedError)
            )
        line.send(result)
        while not stop.wait(0.1):  # the service treats an exit before it has received the result as a crash
            line.send(result)
