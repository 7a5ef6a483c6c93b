"""The contract between the service and whatever feeds it: a rig or a replay."""

from collections.abc import Callable
from queue import Queue
from typing import Literal, Protocol

from msgspec import Struct

from spcam.arrays import Array
from spcam.settings import Settings
from spcam.stream import Event


class Health(Struct, frozen=True, kw_only=True, tag=True):
    """A source's whole state, sent on every change and at least twice a second."""

    state: Literal["starting", "uploading", "running", "aligning", "calibrating", "recovering", "stopped"]
    settings: Settings  # those in force; auto-exposure and snapping may differ from what was asked
    commands_done: int = 0  # Configure and Calibrate commands carried out or refused so far
    refusal: str = ""  # why the last of those was refused, if it was
    fault: str = ""  # what is wrong now, in plain words, with what to do
    no_light: bool = False
    progress: float | None = None  # 0 to 1, of an upload or a calibration
    spectra: int = 0  # readings so far, markers included
    sync_losses: int = 0
    overhead_ms: float = 0.0  # a reading takes this, plus its exposure times `stretch`
    stretch: float = 1.0
    marker_share: float = 0.0  # of all readings
    dmd_temperature_c: float | None = None
    zoom_factors: tuple[int, ...] = (1,)  # those that give equal pixels at the present size
    exposure_limits_ms: tuple[float, float] | None = None


class RawSpectrum(Struct, frozen=True, kw_only=True, tag=True, eq=False):
    """The newest all-on reading, or that of the alignment picture; at most 20 a second."""

    counts: Array


class Configure(Struct, frozen=True, tag=True):
    settings: Settings
    afresh: bool = False  # give up the frame under way with a Gap, even if the settings are the same


class Calibrate(Struct, frozen=True, tag=True):
    pass


class Schedule(Struct, frozen=True, tag=True):
    """Track mode: the resident blocks to play next. It replaces what is left of the previous one."""

    blocks: tuple[int, ...]
    after_block: int | None = None  # the stream's last block that it takes into account; None for all


class Quit(Struct, frozen=True, tag=True):
    pass


Report = Event | Health | RawSpectrum
Command = Configure | Calibrate | Schedule | Quit


class Source(Protocol):
    def run(self, emit: Callable[[Report], None], commands: Queue[Command]) -> None:
        """Feed the service from the calling thread until `Quit`, then release everything.

        `emit` never blocks. A failure that cannot be overcome is raised as a `SpcamError`.
        """
