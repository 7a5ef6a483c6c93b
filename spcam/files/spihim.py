"""The MATLAB files of the SPIHIM collection of 2020."""

import re
from pathlib import Path

import numpy as np

from spcam import orders
from spcam.arrays import Array
from spcam.errors import InputError
from spcam.files import bases, limits
from spcam.files.imported import ImportedRecording
from spcam.files.options import Basis, ReadOptions
from spcam.files.plausibility import describe_stored_order
from spcam.files.spas import CEILING_COUNTS
from spcam.files.variables import Variable, list_variables
from spcam.stream import Setup

_RAW_SIDE = 64
_COEFFICIENTS = "F_WT_lambda"
_OTHER_BASES = re.compile(r"fourier|wavelet|raster|dct|haar|abs.?wp", re.IGNORECASE)


def read(path: Path, variables: dict[str, Variable], options: ReadOptions) -> ImportedRecording | None:
    """None if the .mat file is not one of these."""
    if "M" in variables and any(name.startswith("par.") for name in variables):
        return _read_raw(path, variables, options)
    if any(name.startswith(_COEFFICIENTS) for name in variables):
        return _read_preprocessed(path, variables, options)
    return None


def _read_raw(path: Path, variables: dict[str, Variable], options: ReadOptions) -> ImportedRecording:
    kind = str(variables["opt.type"].load()) if "opt.type" in variables else ""
    if _OTHER_BASES.search(kind):
        raise bases.unsupported(path, kind)
    parameters = {name[4:]: found.load() for name, found in variables.items() if name.startswith("par.")}
    numbers = np.ravel(parameters["pattern_indices"]).astype(np.int64) - 1
    counts = variables["M"].load()
    counts = counts.reshape(len(counts), -1)
    limits.check_table(path, *counts.shape)
    messages: list[str] = []
    if len(numbers) > len(counts) == parameters.get("number_patterns"):
        numbers = numbers[: len(counts)]  # a partial acquisition that lists the whole order
    indices = bases.coefficients(path, numbers)
    order, size = bases.walsh_order(path, indices, _RAW_SIDE, options.basis or "matlab", messages)
    setup = Setup(
        size=size,
        order=order,
        patterns=len(order),
        channels=counts.shape[1],
        wavelengths_nm=_wavelengths(variables, counts.shape[1], messages),
        saturation_counts=CEILING_COUNTS,
        exposure_ms=1000 * float(parameters["CT"]) if "CT" in parameters else None,
        description={"acquisition_type": kind} if kind else {},
    )
    return ImportedRecording(
        path,
        "SPIHIM 2020, raw",
        setup,
        counts,
        options,
        dark_offset=True,
        messages=messages,
        interpretation=describe_stored_order(indices, _RAW_SIDE, options),
    )


def _read_preprocessed(path: Path, variables: dict[str, Variable], options: ReadOptions) -> ImportedRecording:
    messages = ["It does not keep the order of display, so its patterns are put in spcam's variance order."]
    if _COEFFICIENTS in variables:
        differences = _by_position(path, _COEFFICIENTS)
        positive, negative = (differences[0] + differences) / 2, (differences[0] - differences) / 2
        measured: Array = np.any(differences, axis=1)
        messages.append("It holds only coefficients, so the two halves of each pair are computed from them.")
    else:
        positive, negative = (
            _by_position(_half(path, variables, half), f"{_COEFFICIENTS}_{half}") for half in ("pos", "neg")
        )
        if positive.shape != negative.shape:
            raise InputError(f"{path}: its pos and neg files differ in shape, so they are not a pair.")
        measured = np.any((positive != 0) | (negative != 0), axis=1)
    if not measured.any():
        raise InputError(f"{path} holds no usable pair: its readings are all zero.")
    # Rows and columns are u and v already: only MATLAB's linear indices run by columns.
    basis: Basis = "sylvester" if options.basis == "sylvester" else "walsh"
    side = round(len(measured) ** 0.5)
    positions = np.flatnonzero(measured)
    indices, size = bases.walsh_order(path, positions, side, basis, messages)
    ranked = np.argsort(np.argsort(orders.named_order("variance", size))[indices])
    counts = np.stack([half[positions[ranked]] for half in (positive, negative)], axis=1, dtype=np.float32)
    channels = counts.shape[-1]
    setup = Setup(
        size=size,
        order=indices[ranked],
        patterns=len(indices),
        channels=channels,
        wavelengths_nm=_wavelengths(variables, channels, messages),
        saturation_counts=None if _COEFFICIENTS in variables else CEILING_COUNTS,
    )
    table = counts.reshape(-1, channels)
    return ImportedRecording(
        path,
        "SPIHIM 2020, preprocessed",
        setup,
        table,
        options,
        dark_offset=False,
        messages=messages,
        interpretation=describe_stored_order(positions[ranked], side, options),
    )


def _half(path: Path, variables: dict[str, Variable], half: str) -> Path:
    if f"{_COEFFICIENTS}_{half}" in variables:
        return path
    other = path.with_name(re.sub(r"(pos|neg)(?=_data\.mat$)", half, path.name))
    if other == path or not other.is_file():
        raise InputError(
            f"{path} holds one half of each pair. Put the matching {half}_data.mat file beside it."
        )
    return other


def _by_position(path: Path, name: str) -> Array:
    """(side * side, channels), row-major."""
    values = np.atleast_3d(list_variables(path)[name].load())
    if values.ndim != 3 or values.shape[0] != values.shape[1]:
        raise InputError(f"{path}: {name} has shape {values.shape}, not (size, size, wavelengths).")
    return np.ascontiguousarray(values, np.float32).reshape(-1, values.shape[2])


def _wavelengths(variables: dict[str, Variable], channels: int, messages: list[str]) -> Array | None:
    for name in sorted(variables, key=lambda name: name != "spec.lambda_vec"):
        if name.startswith("spec.") and variables[name].is_numeric and variables[name].size == channels:
            return variables[name].load().ravel().astype(float)
    messages.append("It lists no wavelengths that fit its spectra, so channels are numbered from 0.")
    return None
