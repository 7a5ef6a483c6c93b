"""The one interface to every file that spcam reads."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from spcam.arrays import Array
from spcam.errors import InputError
from spcam.files.failures import reading
from spcam.imaging import spectral
from spcam.settings import Mode
from spcam.stream import Event, Gap, Pairs, Setup, Verdict

if TYPE_CHECKING:
    import xarray

    from spcam.files.video import Video
    from spcam.imaging.view import Region


@dataclass(frozen=True, eq=False, repr=False)
class RawFrame:
    """The good readings of one frame, as the detector gave them."""

    setup: Setup
    indices: Array  # (M,) Walsh indices
    counts: Array  # (2M, channels), halves interleaved
    times_s: Array  # (2M,)

    def to_xarray(self) -> xarray.DataArray:
        import xarray

        coordinates = {
            "pattern": ("reading", self.indices.repeat(2)),
            "half": ("reading", np.arange(len(self.counts)) & 1),
            "time_s": ("reading", self.times_s),
            "wavelength": spectral.axis(self.setup),
        }
        return xarray.DataArray(self.counts, coordinates, ("reading", "wavelength"), name="counts")


class Recording(ABC):
    """A file's readings as they stood when it was opened. It keeps none of them open or locked."""

    path: Path
    format: str
    setup: Setup  # the first
    note: str
    frames: int  # finished ones
    readings: int  # usable or not
    messages: list[str]  # what was left out or assumed
    fully_saturated_frames: frozenset[int] = frozenset()  # clipped with no unclipped channel to image instead

    @property
    @abstractmethod
    def frame_times_s(self) -> Array:
        """The time of each finished frame's last reading."""

    @property
    def gaps(self) -> list[Gap]:
        return []

    @property
    def frame_warnings(self) -> dict[int, str]:
        """What the reader found wrong with each frame, which its events do not tell."""
        return {}

    def iter_verdicts(self) -> Iterator[Verdict]:
        """Those that a rig recorded, without reading the counts. Another program's file has none."""
        return iter(())

    @abstractmethod
    def setups(self, frames: range) -> dict[int, Setup]:
        """The setups of these frames, each under the first frame that uses it."""

    @abstractmethod
    def _events(self, start_frame: int, *, lead_in: bool) -> Iterator[Event]:
        """From that frame on; with `lead_in`, from whatever was recorded before it."""

    def events(self, start_frame: int = 0) -> Iterator[Event]:
        """The stream from a finished frame on, beginning with its Setup. From 0, all that was recorded."""
        if start_frame == self.frames > 0:
            return iter(())
        return self._checked_events(start_frame and self._position(start_frame), lead_in=start_frame == 0)

    def raw(self, frame: int = 0) -> RawFrame:
        setup = self.setup
        blocks: dict[int, list[Pairs]] = {}
        kept: list[Pairs] = []
        for event in self._checked_events(self._position(frame), lead_in=False):
            if isinstance(event, Setup):
                setup = event
            elif isinstance(event, Pairs):
                blocks.setdefault(event.block, []).append(event)
            elif isinstance(event, Verdict):
                block = blocks.pop(event.block, [])
                if event.verified and sum(len(pairs.indices) for pairs in block) == event.pairs:
                    kept += block
                    if event.ends_frame:
                        break
        parts = zip(*((pairs.indices, pairs.counts, pairs.times_s) for pairs in kept), strict=True)
        return RawFrame(setup, *map(np.concatenate, parts))

    def reconstruct(
        self,
        method: str | None = None,
        *,
        model: str | PathLike[str] | None = None,
        patterns: int | None = None,
        mode: Mode | None = None,
        frames: int | slice | None = None,
        band_nm: tuple[float, float] | None = None,
        cube: bool = False,
        bin_channels: int = 1,
        colour: bool = False,
        regions: Sequence[Region] = (),
        device: str = "auto",
    ) -> Video:
        """The finished frames as images or cubes, computed as they are asked for. The default is `net`."""
        from spcam.files.video import Video
        from spcam.imaging.view import View

        view = View(
            method=method or ("net" if self.setup.mask is None else "direct"),
            model=None if model is None else str(model),
            first_patterns=patterns,
            mode=mode,
            band_nm=band_nm,
            colour=colour,
            regions=tuple(regions),
        )
        if frames is None or isinstance(frames, slice):
            chosen = range(self.frames)[frames or slice(None)]
        else:
            chosen = range(first := self._position(frames), first + 1)
        return Video(self, chosen, view, cubes=cube, bin_channels=bin_channels, device=device)

    def __repr__(self) -> str:
        size = self.setup.size
        return (
            f"<Recording {self.path.name}, {self.format}: {self.frames} frames of {size} x {size}, "
            f"{self.setup.patterns} pairs, {self.setup.channels} channels>"
        )

    def _checked_events(self, start_frame: int, *, lead_in: bool) -> Iterator[Event]:
        with reading(self.path):
            yield from self._events(start_frame, lead_in=lead_in)

    def _position(self, frame: int) -> int:
        if not -self.frames <= frame < self.frames:
            raise InputError(
                f"{self.path} has no frame {frame}: it holds {self.frames} finished frames, counted from 0."
            )
        return frame % self.frames
