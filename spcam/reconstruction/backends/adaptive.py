"""A backend that serves at once, and moves to faster ones as they become ready."""

import atexit
import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from typing import NamedTuple
from weakref import WeakSet

import numpy as np
import torch

from spcam.arrays import Array
from spcam.errors import SpcamError
from spcam.reconstruction.backends import graph_store
from spcam.reconstruction.backends.base import Backend, Program
from spcam.reconstruction.backends.cuda_state import CAPTURE_LOCK
from spcam.reconstruction.backends.eager import EagerBackend

UPGRADE_DELAY_S = 1.0  # a shorter job would end before CUDA had started or a graph was exported
_TIMING_BUDGET_S, _TIMING_RUN_COUNT = 0.05, 10
_log = logging.getLogger(__name__)
_threads: WeakSet[threading.Thread] = WeakSet()


class Upgrade(NamedTuple):
    name: str
    build_backend: Callable[[], Backend | None]  # slow; None if this machine does not have what it needs


class Reference:
    """A program's example inputs, and the outputs of eager torch on the CPU."""

    def __init__(self, program: Program) -> None:
        self._inputs, self._tolerance = program.build_example(), program.tolerance
        self._outputs = EagerBackend(program).run(*self._inputs)

    def verify_backend(self, backend: Backend) -> Backend:
        for actual, expected in zip(backend.run(*self._inputs), self._outputs, strict=True):
            error = np.square((actual - expected) / max(1, np.abs(expected).max())).mean() ** 0.5
            if not error <= self._tolerance:
                raise SpcamError(
                    f"{backend.name} disagrees with eager torch by {error:.2%} of the largest value, "
                    f"and the tolerance is {self._tolerance:.2%}."
                )
        return backend

    def time_backend(self, backend: Backend) -> float:
        """The shortest of a few runs, in seconds."""
        durations_s: list[float] = []
        while len(durations_s) < _TIMING_RUN_COUNT and sum(durations_s) < _TIMING_BUDGET_S:
            start_s = time.perf_counter()
            backend.run(*self._inputs)
            durations_s.append(time.perf_counter() - start_s)
        return min(durations_s)


class AdaptiveBackend:
    """Starts on `initial`. After `UPGRADE_DELAY_S` of use, it builds `upgrades` in a thread, one by one.

    Each is adopted if it agrees with eager torch and is faster. If one fails, then or later, the reason is
    logged and the work continues without it.
    """

    def __init__(self, program: Program, initial: Backend, upgrades: Sequence[Upgrade]) -> None:
        self._program, self._initial, self._current = program, initial, initial
        self._upgrades = deque(upgrades)
        self._pending: Future[tuple[Backend, Reference] | None] | None = None
        self._has_failed = False
        self._first_use_s: float | None = None
        self._lock = threading.Lock()  # guards the progress through the upgrades

    @property
    def name(self) -> str:
        return self._current.name

    @property
    def device(self) -> torch.device:
        return self._current.device

    def run(self, *inputs: Array) -> Sequence[Array]:
        if self._upgrades and not self._has_failed:
            self._poll_upgrades()
        backend = self._current
        try:
            return backend.run(*inputs)
        except RuntimeError as error:
            if backend is self._initial:
                raise
            self._current, self._has_failed = self._initial, True
            self._log_failure(backend.name, error)
            return self._initial.run(*inputs)

    def finish_upgrades(self) -> None:
        with self._lock:
            while self._upgrades:
                self._pending = self._pending or self._start_upgrade()
                wait([self._pending])
                self._adopt_upgrade(self._pending)

    def _poll_upgrades(self) -> None:
        now_s = time.monotonic()
        self._first_use_s = self._first_use_s or now_s
        if now_s - self._first_use_s < UPGRADE_DELAY_S or not self._lock.acquire(blocking=False):
            return
        try:
            if self._upgrades and not self._pending:
                self._pending = self._start_upgrade()
            elif self._pending and self._pending.done() and CAPTURE_LOCK.acquire(blocking=False):
                try:
                    self._adopt_upgrade(self._pending)
                finally:
                    CAPTURE_LOCK.release()
        finally:
            self._lock.release()

    def _start_upgrade(self) -> Future[tuple[Backend, Reference] | None]:
        future: Future[tuple[Backend, Reference] | None] = Future()
        upgrade, program = self._upgrades[0], self._program

        def build() -> None:
            try:
                backend = upgrade.build_backend()
                future.set_result((backend, Reference(program)) if backend else None)
            except Exception as error:
                future.set_exception(error)

        thread = threading.Thread(target=build, name=f"spcam {upgrade.name}", daemon=True)
        _threads.add(thread)
        thread.start()
        return future

    def _adopt_upgrade(self, future: Future[tuple[Backend, Reference] | None]) -> None:
        upgrade, self._pending = self._upgrades.popleft(), None
        try:
            if result := future.result():
                backend, reference = result
                reference.verify_backend(backend)
                if reference.time_backend(backend) < reference.time_backend(self._current):
                    self._current = backend
        except Exception as error:
            self._log_failure(upgrade.name, error)

    def _log_failure(self, name: str, error: Exception) -> None:
        _log.warning("%s failed, so spcam continues with %s on %s: %s", name, self.name, self.device, error)


@atexit.register
def _stop_upgrades() -> None:
    """A thread that is inside torch when the interpreter ends would abort the process."""
    graph_store.stop_compilers()
    for thread in list(_threads):
        thread.join()
