"""Formats that keep the values: NumPy, MATLAB, OME-TIFF, ENVI and CSV."""

import csv
import json
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from spcam.arrays import Array
from spcam.errors import InputError
from spcam.files.limits import MAX_BUILT_BYTES
from spcam.files.provenance import FrameSeries, values
from spcam.imaging import spectral
from spcam.imaging.frame import Frame
from spcam.imaging.view import Region, average_regions

_CLASSIC_TIFF_BYTES = 2**31  # leaves room for the pages' tags
_BANDS_AT_ONCE = 16
_EVEN_STEP_TOLERANCE = 0.05  # of the median step between frames
_RGB_CHANNELS = {"Name": ["red", "green", "blue"], "Color": [-16776961, 16711935, 65535]}  # signed RGBA
_ENVI_TEXT = str.maketrans("{}", "()")  # braces would end a value, and the format has no escapes


class Stack:
    """The frames of one file. `frames` can be read once, and begins with `first`."""

    def __init__(
        self,
        first: Frame,
        rest: Iterable[Frame],
        length: int,
        interval_s: float | None,
        facts: dict[str, Any],
    ) -> None:
        self.first, self.length, self.interval_s, self._first_facts = first, length, interval_s, facts
        self.series = FrameSeries()
        self.frames = self._collect_frames(chain([first], rest))

    @property
    def facts(self) -> dict[str, Any]:
        """Those of the frames read so far. One that differs between them is a list."""
        return self._first_facts | self.series.list_varying_facts()

    def _collect_frames(self, frames: Iterable[Frame]) -> Iterator[Frame]:
        for frame in frames:
            self.series.add_frame(frame)
            yield frame

    def check_fits_memory(self, path: Path, frame_bytes: int) -> None:
        if self.length * frame_bytes > MAX_BUILT_BYTES:
            raise InputError(
                f"A {path.suffix} file is built in memory, so it takes {MAX_BUILT_BYTES // frame_bytes} "
                f"such frames, not {self.length}. Choose fewer with --frames, or write .npy."
            )


def companions(path: Path, suffixes: tuple[str, ...]) -> list[Path]:
    """`path` under each suffix, and as it was typed under its own."""
    return [path if suffix == path.suffix.lower() else path.with_suffix(suffix) for suffix in suffixes] or [
        path
    ]


def _bands_first(picture: Array, planes: Array) -> Array:
    """Fills planes (bands, rows, columns) a few at a time, since a whole cube would defeat the cache."""
    for start in range(0, len(planes), _BANDS_AT_ONCE):
        bands = slice(start, start + _BANDS_AT_ONCE)
        planes[bands] = np.array(np.atleast_3d(picture)[..., bands]).transpose(2, 0, 1)
    return planes


def get_sidecar_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.json")


def npy(stack: Stack, path: Path) -> None:
    """The format has no metadata, so faults and varying exposures go to a JSON file beside it."""
    header = {"descr": "<f4", "fortran_order": False, "shape": (stack.length, *values(stack.first).shape)}
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        for frame in stack.frames:
            file.write(np.ascontiguousarray(values(frame), "<f4").data)
    facts = stack.facts
    has_faults = any(name.startswith(("warning", "saturated")) for name in facts)
    if has_faults or isinstance(facts.get("exposure_ms"), list):
        get_sidecar_path(path).write_text(json.dumps(facts))


def mat(stack: Stack, path: Path) -> None:
    from scipy.io import savemat

    first = stack.first
    has_colour = first.colour is not None
    stack.check_fits_memory(path, 4 * (values(first).size + 3 * first.image.size * has_colour))
    # Filled in MATLAB's order, which spares savemat a slow transposition.
    data = np.empty((stack.length, *values(first).shape), np.float32, order="F")
    names = ("time_s", "alpha", "misfit", "patterns", "saturated", *["colour"] * has_colour)
    series: dict[str, list[Any]] = {name: [] for name in names}
    for row, frame in enumerate(stack.frames):
        _bands_first(values(frame).swapaxes(0, 1), np.atleast_3d(data[row]).T)
        for name, column in series.items():
            column.append(getattr(frame, name))
    variables = {name: fact for name, fact in stack.facts.items() if not name.startswith("saturated")}
    variables |= series | {"images" if first.cube is None else "cubes": data}
    if isinstance(exposures_ms := variables.get("exposure_ms"), list):
        variables["exposure_ms"] = np.array(exposures_ms, float)
    if isinstance(warnings := variables.get("warning"), list):
        variables["warning"] = np.array([warning or "" for warning in warnings], object)  # a cell array
    if first.wavelengths_nm is not None:
        variables["wavelengths_nm"] = first.wavelengths_nm
    with path.open("wb") as file:
        savemat(file, variables)


def ome_tiff(stack: Stack, path: Path) -> None:
    import tifffile

    first = stack.first
    is_colour = first.cube is None and first.colour is not None

    def get_picture(frame: Frame) -> Array:
        return np.atleast_3d(frame.colour if is_colour and frame.colour is not None else values(frame))

    rows, columns, bands = get_picture(first).shape
    shape, held = (stack.length, bands, rows, columns), np.empty((bands, rows, columns), np.float32)
    planes = (plane for frame in stack.frames for plane in _bands_first(get_picture(frame), held))
    big = 4 * stack.length * held.size > _CLASSIC_TIFF_BYTES
    with tifffile.TiffWriter(path, bigtiff=big, ome=False) as file:
        file.write(
            planes,
            shape=shape,
            dtype=np.float32,
            photometric="minisblack",
            description="OME-XML",
            metadata=None,
        )
        # The times, exposures and warnings are known only after the last frame.
        metadata = _describe_ome_planes(stack, bands)
        if is_colour:
            metadata["Channel"] = _RGB_CHANNELS
        elif first.cube is not None and first.wavelengths_nm is not None:
            metadata["Channel"] = {
                "Name": [f"{nm:.2f} nm" for nm in first.wavelengths_nm],
                "EmissionWavelength": first.wavelengths_nm.tolist(),
                "EmissionWavelengthUnit": ["nm"] * bands,
            }
        xml = tifffile.OmeXml()
        xml.addimage(
            "float32", shape, (stack.length * bands, 1, 1, rows, columns, 1), axes="TCYX", **metadata
        )
        file.overwrite_description(
            xml.tostring(declaration=True).encode("ascii", "xmlcharrefreplace").decode()
        )


def _describe_ome_planes(stack: Stack, bands: int) -> dict[str, Any]:
    times_s, exposures_ms = stack.series.columns["time_s"], stack.series.columns["exposure_ms"]
    planes = [
        {"DeltaT": time_s, "DeltaTUnit": "s"}
        | ({"ExposureTime": exposure_ms, "ExposureTimeUnit": "ms"} if exposure_ms else {})
        for time_s, exposure_ms in zip(times_s, exposures_ms, strict=True)
    ]
    metadata: dict[str, Any] = {
        "Description": json.dumps(stack.facts, ensure_ascii=False),
        "Plane": [plane for plane in planes for _ in range(bands)],
    }
    if stack.interval_s and np.allclose(np.diff(times_s), stack.interval_s, _EVEN_STEP_TOLERANCE):
        metadata |= {"TimeIncrement": stack.interval_s, "TimeIncrementUnit": "s"}
    return metadata


def envi(stack: Stack, path: Path) -> None:
    frame = stack.first
    cube = np.ascontiguousarray(np.atleast_3d(values(frame)), "<f4")
    fields: dict[str, Any] = {
        "description": [stack.facts["note"]],
        **dict(zip(("lines", "samples", "bands"), cube.shape, strict=True)),
        "header offset": 0,
        "file type": "ENVI Standard",
        "data type": 4,
        "interleave": "bip",
        "byte order": 0,
    }
    if frame.cube is not None:
        fields["bbl"] = (~frame.saturated).astype(int).tolist()
        if frame.wavelengths_nm is not None:
            fields |= {"wavelength units": "Nanometers", "wavelength": frame.wavelengths_nm.tolist()}
    fields |= {
        f"spcam {name.replace('_', ' ')}": fact for name, fact in stack.facts.items() if name != "note"
    }
    data_path, header_path = companions(path, (".img", ".hdr"))
    data_path.write_bytes(cube.data)
    lines = ["ENVI", *(f"{key} = {_envi_value(value)}" for key, value in fields.items()), ""]
    header_path.write_text("\n".join(lines), "utf-8", "replace", newline="\n")


def _envi_value(value: object) -> str:
    if not isinstance(value, list):
        return " ".join(str(value).translate(_ENVI_TEXT).split())
    # Ten to a line, because GDAL stops reading a header at a line of 10,000 characters.
    lines = (", ".join(map(_envi_value, value[start : start + 10])) for start in range(0, len(value), 10))
    return "{" + ",\n ".join(lines) + "}"


def spectra_csv(stack: Stack, path: Path) -> None:
    """A row for each wavelength, and a column for each region of each frame: its mean over pixels.

    After those, each frame with saturated wavelengths has a column that is 1 in their rows.
    """
    first = stack.first
    if first.cube is None and first.region_spectra is None:
        raise InputError("A CSV file holds spectra, and this frame has none. Take a cube, or mark a region.")
    regions = first.view.regions
    stack.check_fits_memory(path, 8 * first.setup.channels * max(len(regions), 1))
    headings, columns, saturated = [], [], {}
    for frame in stack.frames:
        for number, spectrum in enumerate(_spectra(frame), 1):
            region = f" region {number}" if len(regions) > 1 else ""
            heading = f"frame {frame.number}{region} ({frame.unit})"
            headings.append((heading, frame.setup.exposure_ms, frame.warning.replace(",", ";")))
            columns.append(spectrum)
        if frame.saturated.any():
            saturated[f"frame {frame.number} saturated"] = frame.saturated
    is_sweep = isinstance(stack.facts.get("exposure_ms"), list)
    names = ["channel" if first.wavelengths_nm is None else "wavelength_nm"]
    for heading, exposure_ms, warning in headings:
        exposure = f" [exposure {exposure_ms:g} ms]" if is_sweep and exposure_ms else ""
        names.append(heading + exposure + f" [warning: {warning}]" * bool(warning))
    flags = np.array([*saturated.values()], int).reshape(-1, first.setup.channels).T
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow([*names, *saturated])
        rows = zip(spectral.axis(first.setup), np.array(columns, np.float32).T, flags, strict=True)
        writer.writerows([position, *row, *row_flags] for position, row, row_flags in rows)


def _spectra(frame: Frame) -> Any:
    if frame.cube is None:
        return frame.region_spectra
    rows, columns, _ = frame.cube.shape
    regions = frame.view.regions or (Region(0, 0, rows, columns),)
    return average_regions(np.array([region.weights(rows, columns) for region in regions]), frame.cube)
