"""A recording's frames, reconstructed one at a time by the code that makes the live image."""

from collections.abc import Callable, Iterator
from copy import copy
from functools import cache
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from msgspec.structs import replace

from spcam.arrays import Array
from spcam.errors import InputError
from spcam.files import export, limits
from spcam.files.frame_report import FrameReport, describe_saturation
from spcam.files.provenance import provenance, values
from spcam.files.recording import Recording
from spcam.imaging import spectral
from spcam.imaging.engines import Engines
from spcam.imaging.frame import Frame
from spcam.imaging.imager import Imager
from spcam.imaging.view import PixelGrid, Region, View
from spcam.stream import Setup, Verdict

if TYPE_CHECKING:
    import xarray

_engines = cache(Engines)  # shared, so that a batch of like files builds one reconstructor


class Video:
    """Iterating gives a `Frame` for each of `positions`, numbered by that position.

    `messages` gathers what a user should know about those computed so far.
    """

    def __init__(
        self,
        recording: Recording,
        positions: range,
        view: View,
        *,
        cubes: bool,
        bin_channels: int,
        device: str,
    ) -> None:
        if not recording.frames:
            raise InputError(f"{recording.path} ends before its first frame does. Record for longer.")
        if not positions or positions.step < 0:
            raise InputError(
                f"{recording.path} has frames 0 to {recording.frames - 1}. Choose a rising range of them."
            )
        self.recording, self.positions, self.view = recording, positions, view
        self.cubes, self.bin_channels = cubes, bin_channels
        # More threads gain little on a cube, and are ten times slower if another program has a core.
        self._engines = _engines(device, threads=1)
        self._remarks: list[str] = []
        self._report = FrameReport()
        self._setups = recording.setups(positions)
        setups = self._setups.values()
        self._size = max(setup.size for setup in setups)
        if view.regions:
            self._anchor_regions(self._setups[positions[0]])
        if (view.first_patterns or 0) > (most := max(len(setup.order) for setup in setups)):
            raise InputError(
                f"{recording.path} has {most} pairs in a frame. Ask for that many or fewer patterns."
            )
        if recording.setup.mask is not None and (view.method != "direct" or view.mode == "track"):
            raise InputError(
                f"{recording.path} has a freehand mask, to which no prior applies. Use the method direct."
            )
        channels = np.count_nonzero(self._channels(recording.setup))
        if not 1 <= bin_channels <= channels:
            raise InputError(f"A bin sums from 1 to {channels} of these channels, not {bin_channels}.")

    @property
    def messages(self) -> list[str]:
        return [*self._remarks, *self._report.format_lines()]

    def __len__(self) -> int:
        return len(self.positions)

    def __iter__(self) -> Iterator[Frame]:
        if self.cubes and (mask := self.recording.setup.mask) is not None:
            limits.check_frame(self.recording.path, mask.size, self.recording.setup.channels)
        imager, wanted = Imager(self.view, cubes=self.cubes, engines=self._engines), self.positions
        if self.view.mode == "track" or any(setup.mode == "track" for setup in self._setups.values()):
            runs = [range(wanted[-1] + 1)]  # a tracked frame depends on all that came before it
        else:
            runs = [wanted] if wanted.step == 1 else [range(at, at + 1) for at in wanted]
        for run in runs:
            events = self.recording.events(run.start)
            for position in run:
                for event in events:
                    if isinstance(event, Verdict) and event.verified and event.ends_frame:
                        break
                    imager.ingest(event)
                if position not in wanted:
                    imager.ingest(event)
                elif frame := imager.feed(event):
                    yield self._finish(replace(frame, number=position))
                else:
                    raise InputError(
                        f"Frame {position} of {self.recording.path} lacks some patterns. Choose other frames."
                    )

    def to_numpy(self) -> Array:
        """(frames, rows, columns), or for cubes (frames, rows, columns, bands)."""
        return self._stack(lambda _: None)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self.to_numpy(), dtype)

    def to_xarray(self) -> xarray.DataArray:
        """As `to_numpy`, with the axes frame, row, column and wavelength."""
        import xarray

        frames: list[Frame] = []
        stack = self._stack(lambda frame: frames.append(replace(frame, cube=None)))
        coordinates: dict[str, Any] = {"frame": np.array(self.positions)}
        for name in ("time_s", "alpha", "misfit", "patterns", "warning"):
            coordinates[name] = ("frame", [getattr(frame, name) for frame in frames])
        coordinates["exposure_ms"] = ("frame", [frame.setup.exposure_ms or np.nan for frame in frames])
        coordinates["saturated_count"] = ("frame", [np.count_nonzero(frame.saturated) for frame in frames])
        if self.cubes:
            unit = "channel" if frames[0].wavelengths_nm is None else "nm"
            coordinates["wavelength"] = ("wavelength", spectral.axis(frames[0].setup), {"units": unit})
            coordinates["saturated"] = (("frame", "wavelength"), [frame.saturated for frame in frames])
        facts = provenance(frames[0], self.recording.note)
        attributes = {"units": facts["unit"]} | {key: facts[key] for key in ("method", "model", "note")}
        axes = ("frame", "row", "column", "wavelength")[: stack.ndim]
        return xarray.DataArray(stack, coordinates, axes, "cube" if self.cubes else "image", attributes)

    def save(
        self,
        path: str | PathLike[str],
        *,
        note: str | None = None,
        overwrite: bool = False,
        on_frame: Callable[[Frame], object] | None = None,
    ) -> list[Path]:
        """Write the format that the extension names. ENVI always gets cubes, and CSV their spectra."""
        holds, video = export.format_of(Path(path)).holds, copy(self)
        if holds == "images" and self.cubes:
            raise InputError(
                f"{path} can hold images but no cube. Leave out --cube, or choose .hdr or .ome.tif."
            )
        if holds == "spectra" and not self.view.regions and self.recording.setup.mask is None:
            # The mean over all pixels is the first coefficient, whatever the method, so it needs no cube.
            video.view = replace(self.view, regions=(Region(0, 0, self._size, self._size),))
        elif holds in ("spectra", "cubes"):
            video.cubes = True
        if self.bin_channels > 1 and not video.cubes and holds != "spectra":
            raise InputError("An image sums all its channels, so only a cube can be binned. Add --cube.")
        self._check_one_unit()
        facts: dict[str, Any] = {"source": self.recording.path.name}
        if len(self._setups) > 1:
            facts["settings_change_at_frames"] = sorted(self._setups)[1:]
        frames = export.Frames(video, self.positions, self._interval_s(), facts, on_frame)
        return export.write(frames, Path(path), self.recording.note if note is None else note, overwrite)

    def _stack(self, on_frame: Callable[[Frame], object]) -> Array:
        self._check_one_unit()
        stack = np.empty(0)
        for row, frame in enumerate(self):
            if not row:
                stack = np.empty((len(self), *values(frame).shape), np.float32)
            stack[row] = values(frame)
            on_frame(frame)
        return stack

    def _anchor_regions(self, first: Setup) -> None:
        """Regions count in the pixels of the first image, and follow the scene through later zooms."""
        rows, columns = (self._size, self._size) if first.mask is None else first.mask.shape
        if not all(region.weights(rows, columns).any() for region in self.view.regions):
            raise InputError(f"A region lies outside the image, which has {rows} rows and {columns} columns.")
        self.view = replace(self.view, region_grid=PixelGrid(self._size, first.zoom))

    def _check_one_unit(self) -> None:
        calibrated = {frame: setup.noise is not None for frame, setup in sorted(self._setups.items())}
        if change := next((at for at, has in calibrated.items() if has != calibrated[self.positions[0]]), 0):
            raise InputError(
                f"{self.recording.path} changes between counts and photons at frame {change}, and one result "
                f"has one unit. Take the parts in turn: --frames :{change} and --frames {change}:"
            )

    def _interval_s(self) -> float | None:
        times_s = self.recording.frame_times_s[self.positions]
        return float(np.median(np.diff(times_s))) if len(times_s) > 1 else None

    def _say(self, message: str) -> None:
        if message not in self._remarks:
            self._remarks.append(message)

    def _channels(self, setup: Setup) -> Array:
        return spectral.band(setup, self.view.band_nm) if self.view.band_nm else np.ones(setup.channels, bool)

    def _finish(self, frame: Frame) -> Frame:
        if warning := self.recording.frame_warnings.get(frame.number):
            frame = replace(frame, warning=f"{warning} {frame.warning}".strip())
        if frame.number in self.recording.fully_saturated_frames:
            frame = replace(frame, saturated=np.ones_like(frame.saturated))
        if frame.cube is not None or frame.region_spectra is not None:
            frame = self._binned(frame)
        self._report.add_fault(frame.number, frame.warning)
        self._report.add_fault(frame.number, describe_saturation(frame.setup, frame.saturated))
        return frame if frame.setup.size == self._size else self._enlarged(frame)

    def _binned(self, frame: Frame) -> Frame:
        channels, width = np.flatnonzero(self._channels(frame.setup)), self.bin_channels
        if spare := len(channels) % width:
            self._say(f"The last {spare} channels do not fill a bin of {width}, and are left out.")
        bins = channels[: len(channels) - spare].reshape(-1, width)
        if len(bins) == frame.setup.channels:
            return frame

        def summed(spectra: Array | None) -> Array | None:
            return None if spectra is None else np.take(spectra, bins.T, axis=-1).sum(axis=-2)

        nm = frame.wavelengths_nm
        return replace(
            frame,
            cube=summed(frame.cube),
            region_spectra=summed(frame.region_spectra),
            band=frame.band[bins].all(axis=1),
            saturated=frame.saturated[bins].any(axis=1),
            setup=replace(
                frame.setup,
                channels=len(bins),
                wavelengths_nm=None if nm is None else nm[bins].mean(axis=1),
                lit_channels=None,
            ),
        )

    def _enlarged(self, frame: Frame) -> Frame:
        block = self._size // frame.setup.size
        self._say(f"Smaller frames are enlarged to {self._size} x {self._size}, keeping their total light.")

        def spread(picture: Any) -> Any:
            return None if picture is None else picture.repeat(block, axis=0).repeat(block, axis=1) / block**2

        spectra = frame.region_spectra
        return replace(
            frame,
            image=spread(frame.image),
            cube=spread(frame.cube),
            colour=spread(frame.colour),
            region_spectra=None if spectra is None else spectra / block**2,
            region_means=None if frame.region_means is None else frame.region_means / block**2,
            view=self.view.map_regions(replace(frame.setup, size=self._size)),
        )
