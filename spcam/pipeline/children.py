"""Child processes that ignore Ctrl-C and never outlive their parent.

A child is a fresh interpreter, so it never runs the user's script again, and works from a notebook. Its
standard input is a pipe from the parent, which the system closes however the parent ends.
"""

import ctypes
import os
import pkgutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from typing import Any, BinaryIO

import msgspec

GRACE_S = 3.0  # for cleaning up, once a child has been asked to stop
ONE_BLAS_THREAD = {"OPENBLAS_NUM_THREADS": "1"}  # numpy's idle threads spin, on cores that others need
_CTRL_CLOSE_EVENT = 2


class Child:
    """Runs `target(stop, **arguments)` in a new process; `target` is written "module:function".

    `stop` is a threading.Event, set when the parent asks or dies. The function then has `grace_s` to clean
    up and return. The arguments travel as JSON through the pipe, so other users cannot see them.
    SIGTERM sets `stop` too, unless `ignores_sigterm` leaves the shutdown order to the parent.
    """

    def __init__(
        self,
        name: str,
        target: str,
        *,
        grace_s: float = GRACE_S,
        ignores_sigterm: bool = False,
        **arguments: Any,
    ) -> None:
        self.name = name
        self._grace_s = grace_s
        # A group of its own keeps the terminal's Ctrl-C away; the parent decides the order of stopping.
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, name],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            env=ONE_BLAS_THREAD | dict(os.environ),
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )
        assert self._process.stdin
        self._lifeline = self._process.stdin
        with suppress(OSError):  # it has died already, which `alive` tells
            self._lifeline.write(
                msgspec.json.encode([[*map(str, sys.path)], target, grace_s, ignores_sigterm, arguments])
                + b"\n"
            )
            self._lifeline.flush()

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    @property
    def exit_code(self) -> int | None:
        return self._process.poll()

    def ask_to_stop(self) -> None:
        """Return at once, so that several children can wind down together."""
        with suppress(OSError):
            self._lifeline.close()

    def stop(self) -> None:
        """Let it clean up, and kill it if that outlasts its grace."""
        self.ask_to_stop()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(self._grace_s)
        self.kill()

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()
        self.ask_to_stop()


def _watch(lifeline: BinaryIO, stop: threading.Event, grace_s: float) -> None:
    os.read(lifeline.fileno(), 1)
    stop.set()
    time.sleep(grace_s)
    os._exit(1)


def _main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # On Windows, loading a DLL hangs while another thread waits on standard input, so move the pipe.
    lifeline = os.fdopen(os.dup(0), "rb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    if not (order := lifeline.readline()):
        return
    sys.path[:], target, grace_s, ignores_sigterm, arguments = msgspec.json.decode(order)
    stop = threading.Event()
    signal.signal(
        signal.SIGTERM,
        signal.SIG_IGN if ignores_sigterm else lambda *_: threading.Thread(target=stop.set).start(),
    )
    if sys.platform == "win32":
        # Closing the console ends each of its processes as soon as their handlers return, or after 5 s.
        @ctypes.WINFUNCTYPE(ctypes.c_int, ctypes.c_uint)
        def hold_on(event: int) -> bool:
            if event >= _CTRL_CLOSE_EVENT:
                stop.set()
                time.sleep(grace_s)
            return True

        ctypes.windll.kernel32.SetConsoleCtrlHandler(hold_on, True)
    threading.Thread(target=_watch, args=(lifeline, stop, grace_s), daemon=True).start()
    pkgutil.resolve_name(target)(stop, **arguments)


if __name__ == "__main__":
    _main()
