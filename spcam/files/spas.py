"""Acquisitions of SPAS, which also made the SPIHIM collection from 2021 on."""

import json
import re
from pathlib import Path
from typing import Any

import numpy as np

from spcam.arrays import Array
from spcam.errors import InputError
from spcam.files import arrays, bases, limits
from spcam.files.failures import reading
from spcam.files.imported import ImportedRecording
from spcam.files.options import Basis, ReadOptions
from spcam.files.plausibility import describe_stored_order
from spcam.settings import Zoom
from spcam.stream import Setup

DATA, METADATA = "_spectraldata.npz", "_metadata.json"
CEILING_COUNTS = 65535.0
_OTHER_BASES = re.compile(r"raster|_inv|hadam1d|smatrix|black", re.IGNORECASE)
_DESCRIBED = ("experiment_name", "object", "light_source", "filter", "pattern_prefix", "date", "time")
_MAX_BOX_MIRRORS = 4096


def read(path: Path, options: ReadOptions) -> ImportedRecording:
    """`path` is either file of the pair."""
    name = path.name[: -len(DATA if path.name.lower().endswith(DATA) else METADATA)]
    data_path, metadata_path = (_sibling(path, name + ending) for ending in (DATA, METADATA))
    with reading(metadata_path):
        limits.check_loaded(metadata_path, metadata_path.stat().st_size)
        parts = _parts(metadata_path)
        about, dmd = parts.get("Metadata", {}), parts.get("DMD parameters", {})
        spectrometer, acquisition = parts.get("Spectrometer parameters", {}), parts["Acquisition parameters"]
        messages: list[str] = []
        numbers = _numbers(acquisition["patterns"]).astype(np.int64)
        from_one = len(numbers) > 0 and bases.are_pattern_numbers(numbers - 1)
        basis = _basis(path, str(about.get("pattern_prefix") or ""), from_one, options.basis, messages)
        side = int(acquisition["pattern_dimension_x"])
        if acquisition.get("pattern_dimension_y", side) != side:
            raise InputError(f"{path} has patterns that are not square, which spcam does not reconstruct.")
        indices = bases.coefficients(path, numbers - from_one)
        order, size = bases.walsh_order(path, indices, side, basis, messages)
        mask = _mask(path, acquisition, side, size, messages)
        wavelengths = _numbers(acquisition.get("wavelengths"))
    with reading(data_path):
        shapes = arrays.list_npz_shapes(data_path)
        key = "arr_0" if "arr_0" in shapes and "spectral_data" not in shapes else "spectral_data"
        rows, channels = shapes[key]
        limits.check_table(data_path, rows, channels)
        limits.check_frame(data_path, len(numbers), channels)
        table = arrays.MappedTable(arrays.Unpacked(data_path, key).map)
    if len(wavelengths) not in (0, channels):
        raise InputError(
            f"{data_path} has {channels} wavelengths, and {metadata_path.name} lists "
            f"{len(wavelengths)}. The two files are not of the same acquisition."
        )
    if not len(wavelengths):
        messages.append("It lists no wavelengths, so channels are numbered from 0.")
    if (acquired := acquisition.get("acquired_spectra")) and acquired < len(numbers):
        messages.append(f"SPAS acquired only {acquired} of a repetition's {len(numbers)} spectra.")
    period_ms = _positive(float(dmd.get("picture_time_us") or 0) / 1000)
    described = about | {key: spectrometer.get(key) for key in ("detector", "start_pixel")}
    setup = Setup(
        size=size,
        order=order,
        patterns=len(order),
        channels=channels,
        wavelengths_nm=wavelengths if len(wavelengths) else None,
        saturation_counts=CEILING_COUNTS,
        exposure_ms=_positive(float(spectrometer.get("integration_time_ms") or 0)),
        period_ms=period_ms,
        zoom=_zoom(acquisition, dmd, f"{about.get('experiment_name')} {name}", messages),
        mask=mask,
        description={
            key: str(described[key])
            for key in (*_DESCRIBED, "detector", "start_pixel")
            if described.get(key) not in (None, "", "--/--/----")
        }
        | {"orientation": "DMD coordinates; SPAS displays the image turned by 180 degrees"},
    )
    return ImportedRecording(
        data_path,
        "SPAS acquisition",
        setup,
        table,
        options,
        dark_offset=True,
        messages=messages,
        times_s=_times_s(acquisition, len(numbers), rows),
        note=str(about.get("description") or ""),
        interpretation=describe_stored_order(indices, side, options) if mask is None else None,
    )


def _sibling(path: Path, name: str) -> Path:
    for sibling in path.parent.iterdir():
        if sibling.name.lower() == name.lower():
            return sibling
    raise InputError(f"{path} is one half of a SPAS acquisition. Put {name} in the same folder.")


def _parts(path: Path) -> dict[str, dict[str, Any]]:
    objects = json.loads(path.read_text(encoding="utf-8-sig", errors="replace"))
    return {part.get("class_description", ""): part for part in objects if isinstance(part, dict)}


def _positive(value: float) -> float | None:
    return value if 0 < value < np.inf else None


def _numbers(listed: object) -> Array:
    """A list that was saved as Python printed it, such as "[np.int32(0), np.int32(1)]"."""
    bare = re.sub(r"np\.\w+\(|[\[\](),]|None", " ", str(listed))
    return np.array(bare.split(), float)


def _basis(path: Path, prefix: str, from_one: bool, given: Basis | None, messages: list[str]) -> Basis:
    if _OTHER_BASES.search(prefix):
        raise bases.unsupported(path, prefix)
    if given:
        return given
    if from_one and re.match(r"hadamard|walsh", prefix, re.IGNORECASE):
        messages.append("Its patterns are numbered from 1, so they are those of the MATLAB bank.")
        return "matlab"
    if re.match(r"walsh", prefix, re.IGNORECASE):
        return "walsh"
    raise InputError(
        f"{path} has patterns named {prefix!r}, which does not tell their basis. If they are 2D Hadamard "
        "patterns, give --basis sylvester (the fht bank of April 2021) or --basis walsh."
    )


def _zoom(acquisition: dict[str, Any], dmd: dict[str, Any], names: str, messages: list[str]) -> Zoom:
    if not acquisition.get("zoom"):
        factor = int(named[1]) if (named := re.search(r"zoom_?x([1-9]\d*)", names, re.IGNORECASE)) else 1
        if factor > 1:
            messages.append(f"Its zoom of {factor} is taken from its name, which does not tell the position.")
        return Zoom(factor)
    height, width = dmd.get("display_height") or 768, dmd.get("display_width") or 1024
    margin = (width - height) / 2
    top, left = acquisition.get("yh_offset") or 0, acquisition.get("xw_offset")
    return Zoom(round(acquisition["zoom"]), top / height, 0.0 if left is None else (left - margin) / height)


def _mask(path: Path, acquisition: dict[str, Any], side: int, size: int, messages: list[str]) -> Array | None:
    positions = _numbers(acquisition.get("mask_index")).astype(np.int64)
    if not len(positions):
        return None
    height, width = (int(np.diff(_numbers(acquisition[f"{axis}_mask_coord"]))[0]) for axis in "yx")
    fits = 0 < height <= _MAX_BOX_MIRRORS and 0 < width <= _MAX_BOX_MIRRORS and len(positions) <= side * side
    if not fits or positions.min() < 0 or positions.max() >= height * width:
        raise InputError(f"{path}: its mask of {len(positions)} pixels does not fit its box or its patterns.")
    rows, columns = np.divmod(np.arange(len(positions)), side)
    mask = np.full(height * width, -1)
    mask[positions] = (rows * size + columns) * (size // side)
    messages.append(
        f"It has a freehand mask, so its image is a box of {height} x {width}, made by the direct inverse."
    )
    return mask.reshape(height, width)


def _times_s(acquisition: dict[str, Any], frame_rows: int, rows: int) -> Array | None:
    """From the intervals between spectra, which may count the side camera's turns too."""
    intervals_ms, repetitions = _numbers(acquisition.get("timestamps")), -(-rows // frame_rows)
    with_camera = _numbers(acquisition.get("patterns_wp"))
    for is_pattern in (np.ones(frame_rows, bool), ~np.isin(with_camera, (-1, 2**16 - 1))):
        if is_pattern.sum() == frame_rows and len(intervals_ms) == repetitions * (len(is_pattern) - 1):
            if not (usable := intervals_ms[intervals_ms > 0]).size:
                return None
            typical_ms = np.median(usable)  # also stands for the pause between repetitions, which is not kept
            steps_ms = np.insert(intervals_ms.reshape(repetitions, -1), 0, 0, axis=1)
            times_ms = np.cumsum(np.where(steps_ms > 0, steps_ms, typical_ms)) - typical_ms
            return np.asarray(times_ms[np.tile(is_pattern, repetitions)] / 1000)
    return None
