"""A simulated device's USB connection."""

import time

from spcam.simulators.bench import Bench

AWAY_S = 1.0


def unplug(bench: Bench, device: int, away_s: float = AWAY_S) -> None:
    """Pull out the DMD or the SPECTROMETER, and put it back after a while."""
    bench.back_at_s[device] = time.perf_counter() + away_s
    bench.unplugged[device] += 1
    bench.left_open[device] = 0


class Plug:
    """One process's view. A connection does not survive an unplugging."""

    def __init__(self, bench: Bench, device: int, absent: bool) -> None:
        self._bench, self._device, self._absent = bench, device, absent
        self._unplugged = int(bench.unplugged[device])
        self._stuck = bool(bench.left_open[device])

    @property
    def present(self) -> bool:
        return not self._absent and time.perf_counter() >= self._bench.back_at_s[self._device]

    @property
    def broken(self) -> bool:
        return bool(self._bench.unplugged[self._device] != self._unplugged)

    def open(self) -> bool:
        """The first attempt fails if the last process to use the device never closed it."""
        if self._stuck:
            self._stuck = False
            return False
        self._unplugged = int(self._bench.unplugged[self._device])
        self._bench.opened[self._device] += 1
        self._bench.left_open[self._device] = 1
        return True

    def close(self) -> None:
        self._bench.left_open[self._device] = 0
