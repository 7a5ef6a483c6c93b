"""The window, in a process of its own, so that nothing it does can delay the service."""

import math
import os
import sys
import threading
import time
from collections.abc import Callable
from functools import partial
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from spcam.camera import Camera
from spcam.errors import SpcamError
from spcam.pipeline.children import Child

_LAST_LOOK_S = 0.4  # for the final image to arrive and be drawn
_REFUSED = 3  # the exit code of a window that has said why it cannot work
_RESTARTS = 3


def has_display() -> bool:
    names = ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM")
    return sys.platform in ("win32", "darwin") or any(map(os.environ.get, names))


def show(camera: Camera, over: Callable[[], bool], screenshot: Path | None, offscreen: bool) -> None:
    """Run the window in this process, until it is closed or `over` says so."""
    if offscreen:
        os.environ["QT_QPA_PLATFORM"] = "offscreen"
    viewers = entry_points(group="spcam.plugins", name="viewer")
    if not viewers:
        raise SpcamError("This installation of spcam has no window. Install spcam again, or use --headless.")
    end_s = math.inf

    def until() -> bool:
        nonlocal end_s
        if over():
            end_s = min(end_s, time.monotonic() + (_LAST_LOOK_S if screenshot else 0))
        return time.monotonic() >= end_s

    viewers["viewer"].load()(camera, until=until, screenshot=screenshot)


def main(stop: threading.Event, address: str, screenshot: str | None, offscreen: bool) -> None:
    try:
        with Camera.connect(address) as camera:
            show(camera, stop.is_set, Path(screenshot) if screenshot else None, offscreen)
    except (SpcamError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(_REFUSED)


class WindowProcess:
    """If it crashes, it is opened again while the camera and its recording carry on."""

    def __init__(self, address: str, screenshot: Path | None, offscreen: bool) -> None:
        arguments: dict[str, Any] = {
            "address": address,
            "screenshot": screenshot and str(screenshot),
            "offscreen": offscreen,
        }
        self.patience_s = 60.0 if screenshot else 3.0
        self._start = partial(Child, "window", f"{__name__}:main", grace_s=self.patience_s, **arguments)
        self._restarts_left = _RESTARTS
        self.child = self._start()

    @property
    def closed(self) -> bool:
        code = self.child.exit_code
        return code in (0, _REFUSED) or (code is not None and not self._restarts_left)

    def revive(self) -> bool:
        """Returns whether it had crashed, and was started again."""
        if self.child.alive or self.closed:
            return False
        self._restarts_left -= 1
        self.child.kill()
        self.child = self._start()
        return True
