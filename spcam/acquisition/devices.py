"""What a modulator and a detector must do.

A driver is a callable, registered under the entry point group `spcam.modulators` or `spcam.detectors`. It
takes its table of the rig file and returns the opened device. It runs alone in its own process, where any
call may block or raise: acquisition keeps the deadlines.
"""

from collections.abc import Sequence
from typing import Any, Literal, Protocol

from msgspec import Struct

from spcam.acquisition.calibration import Calibration
from spcam.arrays import Array

# "trigger": one reading per edge. "buffered": the same, kept and counted on board. "request": no wire.
Acquire = Literal["trigger", "buffered", "request"]


class ModulatorInfo(Struct, frozen=True, kw_only=True, tag=True):
    model: str
    serial: str
    rows: int
    columns: int  # a multiple of 8
    capacity: int  # pictures that its memory holds
    queue_length: int = 1  # sequences that it plays without a gap
    min_period_us: int = 1
    max_period_us: int = 10_000_000


class DetectorInfo(Struct, frozen=True, kw_only=True, tag=True, eq=False):
    model: str
    serial: str
    channels: int
    saturation_counts: float
    min_exposure_ms: float
    max_exposure_ms: float
    exposure_step_ms: float = 1e-6  # it is asked only for whole multiples
    acquires: tuple[Acquire, ...] = ("request",)  # every detector can do "request"
    limitation: str = ""  # why the other ways are missing, and the remedy
    wavelengths_nm: Array | None = None
    dark_channels: tuple[int, ...] = ()
    nonlinearity: tuple[float, ...] = ()
    calibration: Calibration | None = None  # the maker's, used until one has been measured

    @property
    def identity(self) -> str:
        return f"{self.model} {self.serial}"


class Readings(Struct, frozen=True, tag=True, eq=False):
    counts: Array  # (n, channels), raw, in the converter's steps
    times_s: Array  # (n,) when each was taken, by time.perf_counter() or a clock set by it
    counters: Array | None = None  # (n,) the device's own; its times are then taken to be exact


class Modulator(Protocol):
    """The trigger master: it sends one pulse with every picture."""

    info: ModulatorInfo

    def upload(self, sequence: int, bits: Array) -> None:
        """Store pictures (n, rows, columns / 8), as `numpy.packbits` makes them, under a new number."""

    def forget(self, sequence: int) -> None: ...

    def play(self, sequences: Sequence[int], period_us: int) -> None:
        """Start to show each sequence once, after whatever earlier calls have left to show."""

    def hold(self, sequence: int, picture: int, period_us: int) -> None:
        """Drop everything else and repeat one picture until `halt`."""

    def halt(self) -> None: ...

    def busy(self) -> bool: ...

    def temperature_c(self) -> float | None: ...

    def close(self) -> None: ...


class Detector(Protocol):
    info: DetectorInfo

    def configure(self, exposure_ms: float, acquire: Acquire) -> None:
        """Pulses keep coming during this call."""

    def clear(self) -> None:
        """Drop the readings that wait on board, if it keeps any."""

    def read(self, most: int) -> Readings:
        """Wait for as long as it takes, and return from one to `most` readings, oldest first."""

    def close(self) -> None: ...


class Driver(Struct, frozen=True):
    """How another process opens a device."""

    target: str  # "module:callable"
    options: dict[str, Any]
