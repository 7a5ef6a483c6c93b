"""Carries the window's requests to the camera, off the interface thread."""

from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

from msgspec.structs import replace
from PyQt5.QtCore import QObject, pyqtSignal

from spcam.camera import Camera
from spcam.errors import SpcamError
from spcam.imaging.view import View
from spcam.pipeline.status import Status

# Requests of one lane run in order. Lanes do not wait for each other, so an upload never delays a recording.
type Lane = Literal["source", "view", "white", "record", "keep", "save", "disk"]


@dataclass
class _Request:
    lane: Lane
    kind: str
    future: Future[Any]
    done: Callable[[Any], object] | None
    failed: Callable[[str], object] | None
    changes: dict[str, Any] = field(default_factory=dict)


class Commands(QObject):
    said = pyqtSignal(str)
    refused = pyqtSignal(str)
    changed = pyqtSignal()  # something was asked for, or has been carried out

    def __init__(self, camera: Camera) -> None:
        super().__init__()
        self.camera = camera
        self._lanes: dict[Lane, ThreadPoolExecutor] = defaultdict(lambda: ThreadPoolExecutor(1))
        self._requests: list[_Request] = []

    def run(
        self,
        lane: Lane,
        job: Callable[[], object],
        done: Callable[[Any], object] | None = None,
        failed: Callable[[str], object] | None = None,
        kind: str = "",
    ) -> None:
        """`done` gets the result and `failed` the reason, on the interface thread.

        A request of some `kind` replaces those of that kind that still wait, as the steps of a drag should.
        """
        if kind:
            self._requests = [
                each for each in self._requests if each.kind != kind or not each.future.cancel()
            ]
        self._requests.append(_Request(lane, kind, self._lanes[lane].submit(job), done, failed))
        self.changed.emit()

    def configure(self, **changes: Any) -> None:
        lane: Lane = "view" if self._is_view(changes) else "source"
        self.run(lane, partial(self.camera.configure, **changes), kind=" ".join(changes))
        self._requests[-1].changes = changes

    def open(self, job: Callable[[], object], failed: Callable[[str], object] | None = None) -> None:
        """Change to the source that `job` opens."""
        self.run("source", job, failed=failed, kind="open")

    def _is_view(self, changes: dict[str, Any]) -> bool:
        names = changes.keys() if self.camera.status.playback else changes.keys() - {"mode"}
        return bool(names) and names <= set(View.__struct_fields__)

    def busy(self, *lanes: Lane) -> bool:
        return any(request.lane in lanes for request in self._requests)

    def doing(self, kind: str) -> bool:
        return any(request.kind == kind for request in self._requests)

    @property
    def status(self) -> Status:
        """The camera's, with the changes that are on their way, so that no control springs back meanwhile."""
        status = self.camera.status
        for request in self._requests:
            if request.changes:
                part = "view" if request.lane == "view" else "settings"
                status = replace(status, **{part: replace(getattr(status, part), **request.changes)})
        return status

    def collect(self) -> None:
        """Report on the requests that have ended."""
        for request in [each for each in self._requests if each.future.done()]:
            self._requests.remove(request)
            try:
                result = request.future.result()
            except (SpcamError, OSError) as error:
                (request.failed or self.refused.emit)(str(error))
            else:
                if request.done:
                    request.done(result)
            self.changed.emit()

    def close(self) -> None:
        for pool in self._lanes.values():
            pool.shutdown(wait=False, cancel_futures=True)
