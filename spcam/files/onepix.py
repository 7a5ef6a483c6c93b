"""Raw acquisition folders of ONE-PIX."""

import re
from pathlib import Path

import numpy as np

from spcam.errors import InputError
from spcam.files import arrays, bases, limits
from spcam.files.imported import ImportedRecording
from spcam.files.options import Basis, ReadOptions
from spcam.files.plausibility import describe_stored_order
from spcam.stream import Setup

PREFIXES = ("spectra_", "wavelengths_", "patterns_order_", "raw_acquisition_parameters_")
_BASES: dict[str, Basis] = {"hadamardwalshsplit": "walsh", "spyrit": "walsh", "hadamardsplit": "sylvester"}
_LABEL = re.compile(r"H(pos|neg)\((\d+),\s*(\d+)\)")
_FLOAT = re.compile(r"\d+(\.\d+)?")


def is_raw_folder(folder: Path) -> bool:
    return any(folder.glob("spectra_*.npy")) and any(folder.glob("patterns_order_*.npy"))


def is_result_file(path: Path) -> bool:
    with path.open("rb") as file:
        return b'"imaging_method_name"' in file.read(4096)


def read(folder: Path, options: ReadOptions) -> ImportedRecording:
    header = _header(folder)
    method = header.get("imaging method", "")
    if method and method.lower() not in _BASES:
        raise bases.unsupported(folder, method)
    labels = arrays.map_npy(_only(folder, "patterns_order_*.npy")).ravel()
    limits.check_frame(folder, len(labels), 1)
    parsed = [match for label in labels.astype(str) if (match := _LABEL.fullmatch(label))]
    if len(parsed) != len(labels) or not parsed:
        raise bases.unsupported(folder, method or f"of labels such as {labels[:1].tolist()}")
    basis = options.basis or _BASES.get(method.lower())
    if basis is None:
        raise InputError(
            f"{folder} does not name its imaging method, and both Hadamard bases use the same labels. "
            "Restore its raw_acquisition_parameters file, or give --basis walsh or --basis sylvester."
        )
    negative, u, v = np.array([(match[1] == "neg", int(match[2]), int(match[3])) for match in parsed]).T
    side = 1 << int(max(u.max(), v.max())).bit_length()
    messages: list[str] = []
    indices = bases.coefficients(folder, 2 * (u * side + v) + negative)
    order, size = bases.walsh_order(folder, indices, side, basis, messages)

    spectra_path = _only(folder, "spectra_*.npy")
    shape = arrays.map_npy(spectra_path).shape
    wavelengths = np.array(arrays.map_npy(_only(folder, "wavelengths_*.npy")), float).ravel()
    if shape[1:] != wavelengths.shape:
        raise InputError(f"{folder}: spectra of shape {shape} do not fit its {len(wavelengths)} wavelengths.")
    limits.check_table(folder, *shape)
    exposure = _FLOAT.search(header.get("integration time", ""))
    setup = Setup(
        size=size,
        order=order,
        patterns=len(order),
        channels=len(wavelengths),
        wavelengths_nm=wavelengths,
        exposure_ms=float(exposure[0]) or None if exposure else None,
        description={key.replace(" ", "_"): value for key, value in header.items()}
        | {"readings": "counts, or counts per ms since September 2024; the files do not say which"},
    )
    table = arrays.MappedTable(lambda: arrays.map_npy(spectra_path))
    return ImportedRecording(
        folder,
        "ONE-PIX acquisition",
        setup,
        table,
        options,
        dark_offset=False,
        messages=messages,
        interpretation=describe_stored_order(indices, side, options),
    )


def _only(folder: Path, pattern: str) -> Path:
    found = list(folder.glob(pattern))
    if len(found) != 1:
        raise InputError(f"A ONE-PIX folder holds one file named {pattern}, and {folder} has {len(found)}.")
    return found[0]


def _header(folder: Path) -> dict[str, str]:
    pattern = "raw_acquisition_parameters_*.txt"
    if not any(folder.glob(pattern)):
        return {}
    path = _only(folder, pattern)
    limits.check_loaded(path, path.stat().st_size)
    fields = (line.partition(":") for line in path.read_text("utf-8-sig", "replace").splitlines())
    return {key.strip().lower(): value.strip() for key, _, value in fields if value.strip()}
