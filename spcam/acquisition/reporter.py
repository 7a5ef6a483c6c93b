"""Everything that the rig tells the service: the numbered stream, its health, and raw spectra."""

import time
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from spcam.acquisition.players import Part
from spcam.arrays import Array
from spcam.pipeline import wire
from spcam.settings import Settings
from spcam.source import Health, RawSpectrum, Report
from spcam.stream import Gap, Pairs, Setup, Verdict

HEARTBEAT_S = 0.2
SPECTRUM_S = 0.05


class Reporter:
    def __init__(self, emit: Callable[[Report], None], settings: Settings) -> None:
        self._emit = emit
        self._health = Health(state="starting", settings=settings)
        self._setup = b""
        self.block = self._frame = self._block_pairs = 0
        self._frame_begun = self._flowing = False
        self._origin_s: float | None = None
        self._time_s = 0.0
        self._health_at = self._spectrum_at = 0.0

    def health(self, **changes: Any) -> None:
        if (health := replace(self._health, **changes)) != self._health:
            self._health = health
            self._emit(health)

    def heartbeat(self, spectra: int, temperature_c: float | None) -> None:
        self._health = replace(self._health, spectra=spectra, dmd_temperature_c=temperature_c)
        if time.monotonic() - self._health_at >= HEARTBEAT_S:
            self._health_at = time.monotonic()
            self._emit(self._health)

    def command_done(self, refusal: str) -> None:
        self.health(commands_done=self._health.commands_done + 1, refusal=refusal)

    def sync_lost(self) -> None:
        self.health(sync_losses=self._health.sync_losses + 1)

    def spectrum(self, counts: Array) -> None:
        if time.monotonic() - self._spectrum_at >= SPECTRUM_S:
            self._spectrum_at = time.monotonic()
            self._emit(RawSpectrum(counts=counts))

    def setup(self, setup: Setup) -> bool:
        """Returns whether it differs from the last, and so was sent."""
        content = b"".join(wire.encode(setup))
        if content == self._setup:
            return False
        self._setup = content
        self._end_frame()
        self._emit(setup)
        return True

    def pairs(self, part: Part) -> None:
        if self._origin_s is None:
            self._origin_s = float(part.times_s[0])
        times_s = part.times_s - self._origin_s
        self._emit(
            Pairs(
                block=self.block,
                frame=self._frame,
                indices=part.indices,
                counts=part.counts,
                times_s=times_s,
                read_at_s=part.read_at_s,
            )
        )
        self._block_pairs += len(part.indices)
        self._time_s = float(times_s[-1])
        self._frame_begun = self._flowing = True

    def verdict(self, fault: str, ends_frame: bool = False, *, warning: str = "") -> None:
        """`fault` rejects the block. `warning` is stored as the reason of a verified one."""
        self._emit(
            Verdict(
                block=self.block,
                frame=self._frame,
                pairs=self._block_pairs,
                verified=not fault,
                ends_frame=ends_frame,
                reason=fault or warning,
            )
        )
        self.block, self._block_pairs = self.block + 1, 0
        if ends_frame:
            self._end_frame()

    def abandon_block(self, reason: str) -> None:
        if self._block_pairs:
            self.verdict(reason)

    def gap(self, reason: str) -> None:
        self.abandon_block(reason)
        self._end_frame()
        if self._flowing:
            self._flowing = False
            self._emit(Gap(time_s=self._time_s, reason=reason))

    def _end_frame(self) -> None:
        self._frame += self._frame_begun
        self._frame_begun = False
