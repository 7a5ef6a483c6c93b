"""The two devices as acquisition uses them: opened in their processes, with the DMD's memory tracked."""

import math
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from itertools import compress, count
from pathlib import Path

from spcam.acquisition.calibration import Calibration, load_calibration
from spcam.acquisition.devices import Acquire, DetectorInfo, ModulatorInfo, Readings
from spcam.acquisition.link import PATIENCE_S, Link
from spcam.acquisition.messages import (
    Batch,
    Done,
    Expose,
    Forget,
    Halt,
    Hold,
    Play,
    Read,
    Reply,
    Request,
    Upload,
)
from spcam.acquisition.mirrors import Placement, place
from spcam.acquisition.rig import Field, Rig, find_driver, start_simulator
from spcam.acquisition.sequences import BLACK, PROOF, Block, Sequence, Still
from spcam.arrays import Array
from spcam.errors import InputError, SpcamError
from spcam.settings import Zoom
from spcam.walsh import SIZES

OPENING_S = 60.0
UPLOAD_S = 3.0  # for one block, over USB 2 at worst
HOLD_PERIOD_US = 1000
PULSES_PER_EXPOSURE = 50  # while the detector is set and timed
RELEASE_S = 0.5
READOUT_S = 0.02  # of the slowest models
WARM_UP_READINGS = 6  # the most that a change of exposure or mode may have to wait for


class Hardware:
    dmd_info: ModulatorInfo
    detector_info: DetectorInfo
    _placement: Placement

    def __init__(self, rig: Rig, tick: Callable[[], None] = lambda: None) -> None:
        self.rig = rig
        self._tick = tick
        self.temperature_c: float | None = None
        self.spectra = 0
        self.clock_s = 0.0  # the detector's, at its latest reading
        self.exposure_ms = 0.0
        self.acquire: Acquire | None = None  # the detector's present mode; None until it is set
        self._links: dict[str, Link] = {}
        self._resident: dict[tuple[Sequence, Placement], int] = {}
        self._in_use: set[Sequence] = set()
        self._numbers = count()
        self._dmd_replies_due = 0
        self._drivers = {"DMD": find_driver(rig, "dmd"), "spectrometer": find_driver(rig, "spectrometer")}
        self.simulator = start_simulator(rig)
        if self.simulator:
            self._drivers = {name: self.simulator.beneath(driver) for name, driver in self._drivers.items()}

    def open(self) -> None:
        """Start whichever process is missing or lost. The error names every device that fails."""
        if failures := list(self.try_to_open().values()):
            raise type(failures[0])("\n".join(map(str, failures)))

    def try_to_open(self, dmd: bool = True, spectrometer: bool = True) -> dict[str, SpcamError]:
        wanted = compress(self._drivers, (dmd, spectrometer))
        fresh = [name for name in wanted if name not in self._links or self._links[name].lost]
        for name in fresh:
            if name in self._links:
                self._links.pop(name).close()
            self._links[name] = Link(name, self._drivers[name], self._tick)
        self.acquire = None
        failures: dict[str, SpcamError] = {}
        for name in fresh:
            try:
                self._welcome(self._links[name].expect(OPENING_S))
            except SpcamError as error:
                failures[name] = error
        return failures

    @property
    def dmd(self) -> Link:
        return self._links["DMD"]

    @property
    def spectrometer(self) -> Link:
        return self._links["spectrometer"]

    def _welcome(self, info: Reply) -> None:
        if isinstance(info, ModulatorInfo):
            self.dmd_info, self._dmd_replies_due = info, 0
            self._resident.clear()
        elif isinstance(info, DetectorInfo):
            self.detector_info = info

    def __enter__(self) -> Hardware:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Release the spectrometer while the DMD can still supply a pulse, and then the DMD."""
        if self.acquire not in (None, "request") and not (self.dmd.lost or self.spectrometer.lost):
            with suppress(SpcamError):
                self.hold(BLACK)
                self.spectrometer.send(Expose(self.exposure_ms, "request"))
                while isinstance(self.spectrometer.receive(RELEASE_S), Batch):
                    pass
        for link in self._links.values():
            link.child.ask_to_stop()
        for link in self._links.values():
            link.close()
        if self.simulator:
            self.simulator.close()

    def check_acquire(self) -> None:
        wanted, info = self.rig.timing.acquire, self.detector_info
        if wanted not in info.acquires:
            ways = " or ".join(f'"{way}"' for way in info.acquires)
            raise InputError(
                f'The {info.model} cannot acquire by "{wanted}". {info.limitation} '
                f"As it is, set acquire to {ways} under [timing] in the rig file.".replace("  ", " ")
            )

    @property
    def exposure_limits_ms(self) -> tuple[float, float]:
        longest, timing = self.detector_info.max_exposure_ms, self.rig.timing
        if timing.acquire != "request":  # a tenth of the DMD's longest period is left for the read-out
            longest = min(longest, 0.9 * self.dmd_info.max_period_us / 1000 / (1 + timing.period_margin))
        return self.detector_info.min_exposure_ms, longest

    def nearest_exposure_ms(self, wanted_ms: float, at_most_ms: float = math.inf) -> float:
        """The nearest that the devices can really do."""
        (shortest, longest), step_ms = self.exposure_limits_ms, self.detector_info.exposure_step_ms
        steps = min(
            round(min(wanted_ms, longest) / step_ms), int(round(min(longest, at_most_ms) / step_ms, 3))
        )
        return max(round(steps * step_ms, 6), shortest)

    def make_ready(self) -> float:
        """Choose a field and an exposure that work even if the rig file's do not. Returns the exposure."""
        field = self.rig.field
        try:
            placement, _ = place(field, Zoom(), min(SIZES), self.dmd_info)
        except InputError:
            placement, _ = place(Field(invert=field.invert), Zoom(), min(SIZES), self.dmd_info)
        self.load([], placement)
        return self.nearest_exposure_ms(max(0.0, self.rig.settings.exposure_ms))

    def calibration(self) -> Calibration | None:
        """The one measured for this very detector, or else its maker's."""
        folder, info = self.rig.calibration_folder, self.detector_info
        return (
            load_calibration(Path(folder), info.identity, info.channels) if folder else None
        ) or info.calibration

    def tell_dmd(self, request: Request) -> None:
        """Do not wait for this reply; a failure shows at the next request."""
        self._collect_dmd_replies()
        self.dmd.send(request)
        self._dmd_replies_due += 1

    def ask_dmd(self, request: Request) -> Done:
        self.tell_dmd(request)
        return self._collect_dmd_replies()

    def _collect_dmd_replies(self, work_s: float = 0.0) -> Done:
        reply: Reply = Done()
        while self._dmd_replies_due:
            reply = self.dmd.expect(work_s)
            self._dmd_replies_due -= 1
            if isinstance(reply, Done):
                self.temperature_c = reply.temperature_c
        assert isinstance(reply, Done)
        return reply

    def load(
        self,
        blocks: list[Block],
        placement: Placement,
        progress: Callable[[float], None] | None = None,
        at_once: int | None = None,
    ) -> None:
        """Work with these blocks at this placement. Those beyond `at_once` are sent when first played."""
        self._placement, self._in_use = placement, {BLACK, PROOF, *blocks}
        self._upload([BLACK, PROOF, *blocks[:at_once]], progress)

    def _upload(self, sequences: Iterable[Sequence], progress: Callable[[float], None] | None = None) -> None:
        """Send only what is missing, and drop older sequences only to make room."""
        keys = dict.fromkeys((sequence, self._placement) for sequence in sequences)
        missing = [key for key in keys if key not in self._resident]
        if not missing:
            return
        self.ask_dmd(Halt())
        excess = sum(len(sequence) for sequence, _ in [*missing, *self._resident]) - self.dmd_info.capacity
        for key in list(self._resident):
            spent = key[1].stencil not in (b"", self._placement.stencil)  # a training image is shown once
            if (excess > 0 or spent) and not (key[1] == self._placement and key[0] in self._in_use):
                excess -= len(key[0])
                self.tell_dmd(Forget(self._resident[key]))
                del self._resident[key]
        for done, (sequence, placement) in enumerate(missing):
            if progress:
                progress(done / len(missing))
            number = next(self._numbers)
            self.tell_dmd(Upload(number, sequence.pictures(placement.side), placement))
            self._resident[sequence, placement] = number  # before the wait, which a command may cut short
            self._collect_dmd_replies(UPLOAD_S)

    def play(self, sequences: Collection[Sequence], period_us: int) -> None:
        self._upload(sequences)
        numbers = tuple(self._resident[sequence, self._placement] for sequence in sequences)
        self.tell_dmd(Play(numbers, period_us))

    def hold(self, sequence: Sequence, picture: int = 0, period_us: int = HOLD_PERIOD_US) -> None:
        self._upload([sequence])
        number = self._resident[sequence, self._placement]
        self.ask_dmd(Hold(number, picture, max(period_us, self.dmd_info.min_period_us)))

    def expose(self, exposure_ms: float, acquire: Acquire) -> None:
        """Set the detector, and leave the DMD holding black under a rapid train of pulses.

        They release a read that is waiting. They begin first, so that a buffer holds no slower readings.
        """
        self.hold(BLACK, period_us=min(HOLD_PERIOD_US, round(1000 * exposure_ms / PULSES_PER_EXPOSURE)))
        self.spectrometer.send(Expose(exposure_ms, acquire))
        work_s = WARM_UP_READINGS * max(exposure_ms, self.exposure_ms) / 1000
        self.exposure_ms, self.acquire = exposure_ms, acquire
        while isinstance(self.spectrometer.expect(work_s), Batch):
            pass

    def next_batch(self, timeout_s: float) -> Batch | None:
        batch = self.spectrometer.receive(timeout_s)
        if not isinstance(batch, Batch):
            return None
        self.spectra += len(batch.readings.counts)
        self.clock_s = float(batch.readings.times_s[-1])
        return batch

    def read(self, readings: int) -> Batch:
        """Take readings that no trigger is needed for, after those that may straddle a change."""
        discard = self.rig.timing.discard
        self.spectrometer.send(Read((discard + readings,)))
        batch = self.next_batch((discard + readings) * (self.exposure_ms / 1000 + READOUT_S) + PATIENCE_S)
        if batch is None:
            raise self.spectrometer.lose_to_silence()
        fresh = Readings(batch.readings.counts[discard:], batch.readings.times_s[discard:])
        return Batch(fresh, batch.read_at_s)

    def look(self, still: Still, exposure_ms: float, readings: int = 1) -> Array:
        """Free-running counts (readings, channels) of one picture."""
        if (self.exposure_ms, self.acquire) != (exposure_ms, "request"):
            self.expose(exposure_ms, "request")
        self.hold(still)
        return self.read(readings).readings.counts
