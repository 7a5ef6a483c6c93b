"""Saves frames in the format that a file's extension names, whole or not at all."""

import errno
import os
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any, Literal, NamedTuple

from spcam.errors import InputError, SpcamError
from spcam.files import data_writers, picture_writers
from spcam.files.data_writers import Stack
from spcam.files.provenance import provenance, values
from spcam.imaging.frame import Frame


class Format(NamedTuple):
    writer: Callable[[Stack, Path], None]
    holds: Literal["images", "cubes", "either", "spectra"]
    file_per_frame: bool = False
    suffixes: tuple[str, ...] = ()  # if it is several files
    has_sidecar: bool = False  # a JSON file beside it, which the writer makes only where it is needed
    holds_colour: bool = False


_ENVI = Format(data_writers.envi, "cubes", file_per_frame=True, suffixes=(".img", ".hdr"))
_OME_TIFF = Format(data_writers.ome_tiff, "either", holds_colour=True)
FORMATS = {
    ".npy": Format(data_writers.npy, "either", has_sidecar=True),
    ".mat": Format(data_writers.mat, "either", holds_colour=True),
    ".tif": _OME_TIFF,
    ".tiff": _OME_TIFF,
    ".hdr": _ENVI,
    ".img": _ENVI,
    ".csv": Format(data_writers.spectra_csv, "spectra"),
    ".png": Format(picture_writers.png, "images", file_per_frame=True, holds_colour=True),
    ".gif": Format(picture_writers.gif, "images", holds_colour=True),
    ".mp4": Format(picture_writers.mp4, "images", holds_colour=True),
}


@dataclass
class Frames:
    """Frames that may be costly to compute, and what is known of them beforehand."""

    source: Iterable[Frame]
    numbers: Sequence[int]
    interval_s: float | None = None
    facts: dict[str, Any] = field(default_factory=dict)
    on_frame: Callable[[Frame], object] | None = None

    def __iter__(self) -> Iterator[Frame]:
        for frame in self.source:
            yield frame
            if self.on_frame:
                self.on_frame(frame)


def save(
    frames: Frame | Sequence[Frame], path: str | PathLike[str], *, note: str = "", overwrite: bool = False
) -> list[Path]:
    """Write each frame's cube, or its image if it has none or the format holds none. Returns the files."""
    frames = [frames] if isinstance(frames, Frame) else frames
    if len({(values(frame).shape, frame.unit) for frame in frames}) != 1:
        raise InputError("One file takes one or more frames, all of the same shape and unit.")
    interval_s = (frames[-1].time_s - frames[0].time_s) / (len(frames) - 1) if len(frames) > 1 else None
    return write(Frames(frames, range(len(frames)), interval_s), Path(path), note, overwrite)


def format_of(path: Path) -> Format:
    if path.suffix.lower() not in FORMATS:
        raise InputError(f"{path} does not name a format. End it in one of: {', '.join(FORMATS)}.")
    return FORMATS[path.suffix.lower()]


def write(frames: Frames, path: Path, note: str, overwrite: bool) -> list[Path]:
    path, format, count = path.expanduser(), format_of(path), len(frames.numbers)
    names = [path]
    if format.file_per_frame and count > 1:
        digits = max(4, len(str(frames.numbers[-1])))
        names = [path.with_stem(f"{path.stem}_{number:0{digits}}") for number in frames.numbers]
    targets = [part for name in names for part in data_writers.companions(name, format.suffixes)]
    sidecars = [data_writers.get_sidecar_path(path)] * format.has_sidecar
    _check_free(targets + sidecars, overwrite)
    staging = path.with_name(f".{uuid.uuid4().hex[:8]}.partial")
    try:
        staging.mkdir(parents=True)
        remaining = iter(frames)
        for name, first in zip(names, remaining, strict=True):
            rest, length = ((), 1) if len(names) > 1 else (remaining, count)
            facts = provenance(first, note) | frames.facts
            format.writer(Stack(first, rest, length, frames.interval_s, facts), staging / name.name)
        _check_free(targets + sidecars, overwrite)
        for sidecar in sidecars:
            if (staging / sidecar.name).exists():
                targets.append(sidecar)
            else:
                sidecar.unlink(missing_ok=True)  # it described the file that is being replaced
        for target in targets:
            (staging / target.name).replace(target)
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        remedy = "Free some space" if full else "Close it in other programs, or choose another folder"
        raise SpcamError(f"Cannot write {path}: {error.strerror or error}. {remedy}.") from error
    finally:
        shutil.rmtree(staging, ignore_errors=True)
    return targets


def _check_free(targets: list[Path], overwrite: bool) -> None:
    for target in targets:
        if target.is_dir():
            raise InputError(f"{target} is a folder. Choose another name.")
        if not overwrite and os.path.lexists(target):
            raise InputError(f"{target} already exists. Choose another name, or give --overwrite.")
