"""Restarts a child process that has died or hung."""

import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress

import psutil

from spcam.errors import SpcamError
from spcam.pipeline.children import Child

_QUIET_S = 1.0  # a silence this long puts it under watch
_WATCH_S = 2.5
_STARTING_WATCH_S = 20.0  # loading libraries can wait long on a cold disk
_IDLE_CPU_SHARE = 0.02
_LONGEST_SILENCE_S = 900.0
_RESTARTS, _RESTARTS_WITHIN_S = 5, 120.0


class Watchdog:
    """A silent child is hung only once it stops computing too: slow work and a busy machine are no fault."""

    def __init__(self, start: Callable[[], Child]) -> None:
        self._start = start
        self._restarts: deque[float] = deque(maxlen=_RESTARTS)
        self._launch()

    def _launch(self) -> None:
        self.child = self._start()
        self.heard()
        self._watch_s = _STARTING_WATCH_S

    def heard(self) -> None:
        self._heard_s, self._watch_s = time.monotonic(), _WATCH_S
        self._watched: tuple[float, float] | None = None  # a time, and the CPU time used by then

    def check(self) -> str:
        """Restart it if need be, and return a notice saying so. Raises when it keeps failing."""
        fault = "ended unexpectedly" if not self.child.alive else "hung" if self._hung() else ""
        return self.restart(fault) if fault else ""

    def restart(self, fault: str) -> str:
        """Returns a notice that names `fault`. Raises if the restart limit is reached."""
        self.child.kill()
        now = time.monotonic()
        if len(self._restarts) == _RESTARTS and now - self._restarts[0] < _RESTARTS_WITHIN_S:
            raise SpcamError(
                f"The {self.child.name} {fault}, and {_RESTARTS} restarts did not help. "
                "Look for its error in the terminal, and check that the machine has memory to spare."
            )
        self._restarts.append(now)
        self._launch()
        return f"The {self.child.name} {fault}, and was restarted."

    def _hung(self) -> bool:
        now = time.monotonic()
        if now - self._heard_s < _QUIET_S or (self._watched and now - self._watched[0] < self._watch_s):
            return False
        before, self._watched = self._watched, (now, self._cpu_s())
        idle = before is not None and self._watched[1] - before[1] < _IDLE_CPU_SHARE * (now - before[0])
        return idle or now - self._heard_s > _LONGEST_SILENCE_S

    def _cpu_s(self) -> float:
        with suppress(psutil.Error):
            process = psutil.Process(self.child.pid)
            # On Windows a virtual environment's python.exe only launches the real one.
            return float(sum(sum(each.cpu_times()[:2]) for each in [process, *process.children()]))
        return 0.0
