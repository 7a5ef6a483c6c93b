"""Recognises a file, and opens it with the reader that it needs."""

import logging
import re
from collections.abc import Sequence
from os import PathLike
from pathlib import Path

from msgspec.structs import replace

from spcam.errors import InputError
from spcam.files import arrays, calibration, onepix, plain, spas, spihim, variables
from spcam.files.failures import reading
from spcam.files.imported import ImportedRecording
from spcam.files.options import Basis, Direction, OrderSource, Pairing, ReadOptions
from spcam.files.recording import Recording
from spcam.noise import Noise

_log = logging.getLogger(__name__)
_READABLE = "spcam reads its own recordings, SPAS, SPIHIM and ONE-PIX acquisitions, and plain readings"
_PICTURES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".gif", ".mp4", ".hdr", ".img")


def open(
    path: str | PathLike[str],
    order: OrderSource | None = None,
    *,
    size: int | None = None,
    frame_patterns: int | None = None,
    patterns: int | None = None,
    basis: Basis | None = None,
    readings_in: Direction | None = None,
    variable: str | None = None,
    calibration: str | PathLike[str] | Noise | None = None,
    columns: str | Sequence[str] | None = None,
    pairing: Pairing | None = None,
    saturation: float | None = None,
    force: bool = False,
) -> Recording:
    """Open any file or folder that spcam reads. What is left out or assumed is logged.

    Plain readings need `order`: a name, a file or an array of Walsh indices. Errors ask for the rest:

    size: the image's width. frame_patterns: the pairs in each frame. patterns: the pairs that you will use;
    a file with just so many is not cut off, though its order is longer. basis: how Hadamard patterns are
    numbered. readings_in: whether each row or each column is a reading. variable: the array to read from a
    .mat or .npz file, or a spreadsheet's sheet. calibration: a `Noise` or a SPAS calibration file, for
    another program's readings. columns: the names, or numbers from 1, of a table's columns of light.
    pairing: how the halves are arranged. saturation: the value at which the detector clips. force: skip
    the plausibility check.
    """
    options = ReadOptions(
        order=order,
        size=size,
        frame_patterns=frame_patterns,
        patterns=patterns,
        basis=basis,
        readings_in=readings_in,
        variable=variable,
        calibration=calibration,
        columns=columns,
        pairing=pairing,
        saturation=saturation,
        force=force,
    )
    recording = read(Path(path), options)
    for message in recording.messages:
        _log.warning("%s: %s", recording.path.name, message)
    return recording


def read(path: Path, options: ReadOptions) -> Recording:
    """As `open`, for a caller that shows the messages itself."""
    path = path.expanduser()
    with reading(path):
        if not path.exists():
            raise InputError(f"There is no file or folder {path}. Check its name.")
        recording = _read_folder(path, options) if path.is_dir() else _read_file(path, options)
    if recording.format != plain.FORMAT and any(
        given is not None for given in (options.order, options.size, options.frame_patterns)
    ):
        recording.messages.append("It lists its own patterns, so the order and size given are not used.")
    if options.calibration is not None:
        if not isinstance(recording, ImportedRecording):
            raise InputError(
                f"{path} is spcam's own recording, which takes no other calibration. Leave it out."
            )
        first = recording.setup.description.get("start_pixel")
        noise = calibration.load(options.calibration, recording.setup.channels, int(first) if first else None)
        recording.setup = replace(recording.setup, noise=noise)
    return recording


def acquisition_name(path: Path) -> str:
    """The name without its extension, and the same for both files of a pair."""
    bare = re.sub(r"_spectraldata\.npz$|_metadata\.json$|_(pos|neg)_data\.mat$", "", path.name, flags=re.I)
    if bare != path.name or (path.is_dir() and path.suffix.lower() != ".zarr"):
        return bare
    return path.stem


def _read_folder(folder: Path, options: ReadOptions) -> Recording:
    names = sorted(entry.name for entry in folder.iterdir() if entry.name[:2] != "._")  # macOS's attributes
    if {".zmetadata", ".zgroup"} & set(names):
        from spcam.files.stored import StoredRecording  # its codec is slow to import

        return StoredRecording(folder)
    if onepix.is_raw_folder(folder):
        return onepix.read(folder, options)
    for endings in ((spas.DATA,), (spas.METADATA,), ("_raw.mat", "_pos_data.mat")):
        found = [name for name in names if name.lower().endswith(endings)]
        if len(found) > 1:
            raise InputError(f"{folder} holds {len(found)} acquisitions. Name one, such as {found[0]}.")
        if found:
            return _read_file(folder / found[0], options)
    if "zarr.json" in names:
        raise InputError(f"{folder} is a Zarr 3 store, and a recording is Zarr 2. Open the original.")
    if "counts" in names:
        raise InputError(
            f"{folder} lacks its file .zmetadata. Copy the recording again, hidden files included."
        )
    raise InputError(f"The folder {folder} holds no raw acquisition. {_READABLE}.")


def _read_file(path: Path, options: ReadOptions) -> Recording:
    name, suffix = path.name.lower(), path.suffix.lower()
    if name in (".zmetadata", ".zgroup", ".zattrs"):  # all that a dialog for files lets one pick
        return _read_folder(path.parent, options)
    if name.endswith((spas.DATA, spas.METADATA)):
        return spas.read(path, options)
    if name.startswith(onepix.PREFIXES) and onepix.is_raw_folder(path.parent):
        return onepix.read(path.parent, options)
    if suffix in (".pkl", ".pickle", ".pt"):
        raise InputError(f"{path} is a pickle, which spcam never loads. {_READABLE}.")
    if suffix in _PICTURES or name.endswith(("_had_reco.npz", "_nn_reco.npz")):
        raise InputError(f"{path} holds finished images, not readings. {_READABLE}.")
    if suffix == ".npz" and arrays.list_npz_shapes(path).keys() >= set(calibration.KEYS):
        raise InputError(f"{path} is a noise calibration. Give it as --calibration, beside the readings.")
    if suffix == ".json" and onepix.is_result_file(path):
        raise InputError(
            f"{path} is a result file of ONE-PIX 3, which spcam does not read. Save its `spectra` as .npy, "
            "and give --order. spcam reconstructs only split Hadamard patterns."
        )
    found = variables.list_variables(path) if suffix in variables.SUFFIXES else {}
    if suffix == ".mat" and (recording := spihim.read(path, found, options)):
        return recording
    return plain.read(path, found, options)
